"""PASCAL VOC (Everingham et al., IJCV 2010), and any dataset in its layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from movseg.datasets.base import read_text_file
from movseg.detection.evaluation import GroundTruth
from movseg.errors import InputError, translate_os_errors
from movseg.image.listing import list_image_files

SPLIT_DIRECTORY = "ImageSets/Main"
BOX_EDGE_TAGS = ("xmin", "ymin", "xmax", "ymax")
VOC_BOX_OFFSET = np.array([1, 1, 0, 0], np.float32)
"""VOC's coordinates are one-based and inclusive. Subtracting this gives zero-based edges."""


@dataclass(frozen=True)
class VocSample:
    """An image file and its annotated objects."""

    image_path: Path
    ground_truth: GroundTruth

    @property
    def segmentation_path(self) -> Path:
        """Location of the instance segmentation, which most images do not have."""
        return self.image_path.parent.with_name("SegmentationObject") / f"{self.image_path.stem}.png"

    def read_segmentation(self) -> np.ndarray:
        """Return (H, W) uint8 instance labels: 0 is background, and object i has the label i + 1."""
        try:
            with Image.open(self.segmentation_path) as image:
                return np.array(image)
        except OSError as error:
            raise InputError("not a readable image", path=self.segmentation_path) from error


def load_voc_split(root: Path, split: str, max_image_count: int | None = None) -> list[VocSample]:
    """Read the annotations of a split.

    Args:
        root: The directory that contains Annotations/, or its parent, such as VOCdevkit.
        split: Stem of a list in ImageSets/Main.
        max_image_count: Read only this many images from the start of the list.

    Raises:
        InputError: If the list, an image or an annotation is missing or malformed.
    """
    list_path = _find_split_list(root, split)
    dataset_directory = list_path.parents[2]
    image_directory = dataset_directory / "JPEGImages"
    lines = read_text_file(list_path).splitlines()
    with translate_os_errors(InputError, image_directory):
        image_paths = {path.stem: path for path in list_image_files(image_directory)}
    stems = list(dict.fromkeys(line.strip() for line in lines if line.strip()))[:max_image_count]
    if not stems:
        raise InputError("the split lists no images", path=list_path)
    if missing_stems := [stem for stem in stems if stem not in image_paths]:
        reason = f"image {missing_stems[0]} of {list_path.name} not found ({len(missing_stems)} missing)"
        raise InputError(reason, path=image_directory)
    return [
        VocSample(image_paths[stem], _read_annotation(dataset_directory / "Annotations" / f"{stem}.xml"))
        for stem in stems
    ]


def list_class_names(samples: Sequence[VocSample]) -> tuple[str, ...]:
    """Return the classes that have a non-difficult object, in alphabetical order."""
    names = {str(name) for sample in samples for name in sample.ground_truth.exclude_difficult().class_names}
    return tuple(sorted(names))


def _find_split_list(root: Path, split: str) -> Path:
    relative_path = f"{SPLIT_DIRECTORY}/{split}.txt"
    list_paths = sorted([*root.glob(relative_path), *root.glob(f"*/{relative_path}")])
    if not list_paths:
        raise InputError(f"{relative_path} not found; expected a VOC dataset with split {split!r}", path=root)
    if len(list_paths) > 1:
        reason = f"contains {len(list_paths)} datasets; pass one of them, such as {list_paths[0].parents[2]}"
        raise InputError(reason, path=root)
    return list_paths[0]


def _read_annotation(path: Path) -> GroundTruth:
    try:
        with translate_os_errors(InputError, path):
            objects = ElementTree.parse(path).findall("object")
        edges = [[float(node.findtext(f"bndbox/{tag}", "")) for tag in BOX_EDGE_TAGS] for node in objects]
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"not a valid VOC annotation ({error})", path=path) from error
    class_names = [node.findtext("name", "").strip() for node in objects]
    if not all(class_names):
        raise InputError(f"object {class_names.index('') + 1} has no <name>", path=path)
    boxes_xyxy = np.array(edges, np.float32).reshape(-1, 4) - VOC_BOX_OFFSET
    is_valid = np.isfinite(boxes_xyxy).all(1) & (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all(1)
    if not is_valid.all():
        index = is_valid.argmin()
        raise InputError(f"object {index + 1} has an empty or non-finite <bndbox>: {edges[index]}", path=path)
    is_difficult = [node.findtext("difficult", "").strip() == "1" for node in objects]
    return GroundTruth(np.array(class_names, str), boxes_xyxy, np.array(is_difficult, bool))
