"""FBMS-59 (Ochs, Malik and Brox, TPAMI 2014): long sequences with region labels in a few frames."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from movseg.datasets import TrainTestSplit
from movseg.datasets.base import read_text_file
from movseg.errors import InputError
from movseg.image.io import read_raw_image
from movseg.image.listing import list_image_files

SPLIT_DIRECTORY_GLOBS = {"train": "Training[Ss]et", "test": "Test[Ss]et"}
REGION_VALUE_PATTERN = re.compile(r"^Scale of region \d+:\s+(\d+)", re.MULTILINE)
LABEL_FILE_PATTERN = re.compile(r"^Frame number:\s+(\d+)\s+File name:\s+(\S+\.p[gp]m)\s", re.MULTILINE)
COUNTS_PATTERN = re.compile(r"number of regions:\s+(\d+).*number of labeled frames[^:]*:\s+(\d+)", re.DOTALL)


@dataclass(frozen=True)
class FbmsSequence:
    """An `AnnotatedSequence` whose ground truth also distinguishes regions."""

    name: str
    frame_paths: list[Path]
    label_paths: dict[int, Path]
    """Keyed by index into `frame_paths`."""
    region_values: list[int]
    """Each region's gray level in a PGM file, or its 0xRRGGBB in a PPM file. Region 0 is the background."""

    @property
    def annotated_indices(self) -> list[int]:
        return sorted(self.label_paths)

    def read_ground_truth(self, index: int) -> np.ndarray:
        return self.read_regions(index)[0] > 0

    def read_regions(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W) int region ids and the (H, W) float pixel weights in [0, 1]."""
        path = self.label_paths[index]
        if path.suffix == ".pgm":
            pixel_values = read_raw_image(path, cv2.IMREAD_GRAYSCALE)
            weights = np.ones(pixel_values.shape)
        else:
            weight_path = path.with_suffix(".pgm")
            pixel_values = read_raw_image(path) @ np.array([1 << 16, 1 << 8, 1])
            weights = read_raw_image(weight_path, cv2.IMREAD_GRAYSCALE) / 255
            if weights.shape != pixel_values.shape:
                raise InputError(f"size differs from that of {path.name}", path=weight_path)
        # Some files have colors of no region. The publisher's evaluator assigns them to region 0.
        region_ids = np.zeros(pixel_values.shape, int)
        for region_id, value in enumerate(self.region_values):
            region_ids[pixel_values == value] = region_id
        return region_ids, weights


def read_fbms(root: Path, split: TrainTestSplit) -> list[FbmsSequence]:
    """Return the sequences of `split`, sorted by name.

    Args:
        root: Directory that contains `Trainingset` or `Testset`, with or without a `Data` subdirectory.
    """
    split_glob = SPLIT_DIRECTORY_GLOBS[split]
    frame_lists = [
        path for prefix in ("", "Data/") for path in root.glob(f"{split_glob}/{prefix}*/[!.]*.bmf")
    ]
    if not frame_lists:
        split_name = split_glob.replace("[Ss]", "s")
        raise InputError(f"not an FBMS-59 directory: expected {split_name}/SEQUENCE/SEQUENCE.bmf", path=root)
    # Matching `GroundTruth` too makes a sequence without a frame list an error instead of an omission.
    label_directories = frame_lists[0].parent.parent.glob("*/GroundTruth")
    directories = {path.parent for path in (*frame_lists, *label_directories)}
    return [_read_sequence(directory) for directory in sorted(directories)]


def _read_sequence(directory: Path) -> FbmsSequence:
    frame_paths = _read_frame_list(directory / f"{directory.name}.bmf")
    definition_path = directory / "GroundTruth" / f"{directory.name}Def.dat"
    region_values, label_paths = _read_definition(definition_path)
    if max(label_paths) >= len(frame_paths):
        reason = f"labels frame {max(label_paths)}, but the last frame is {len(frame_paths) - 1}"
        raise InputError(reason, path=definition_path)
    for label_path in label_paths.values():
        for path in (label_path, label_path.with_suffix(".pgm")):
            if not path.is_file():
                raise InputError("annotation not found", path=path)
    return FbmsSequence(directory.name, frame_paths, label_paths, region_values)


def _read_definition(path: Path) -> tuple[list[int], dict[int, Path]]:
    """Return the region values and the label paths, as many of each as the file declares."""
    text = read_text_file(path)
    counts = COUNTS_PATTERN.search(text)
    region_count, label_count = map(int, counts.groups()) if counts else (0, 0)
    region_values = [int(value) for value in REGION_VALUE_PATTERN.findall(text)]
    labels = LABEL_FILE_PATTERN.findall(text)
    if not (0 < region_count <= len(region_values) and 0 < label_count <= len(labels)):
        raise InputError("incomplete definition of regions and labeled frames", path=path)
    label_paths = {int(index): path.parent / name for index, name in labels[:label_count]}
    return region_values[:region_count], label_paths


def _read_frame_list(path: Path) -> list[Path]:
    """Parse a `.bmf` file: two counts, then the frame names, which may end in `.ppm` for JPEG files."""
    stems = [Path(name).stem for name in read_text_file(path).split()[2:]]
    paths_by_stem = {image_path.stem: image_path for image_path in list_image_files(path.parent)}
    if missing_stems := [stem for stem in stems if stem not in paths_by_stem]:
        raise InputError(f"frame {missing_stems[0]} is missing, but {path.name} lists it", path=path.parent)
    if not 0 < len(stems) == len(set(stems)):
        raise InputError("expected two counts followed by unique frame names", path=path)
    return [paths_by_stem[stem] for stem in stems]
