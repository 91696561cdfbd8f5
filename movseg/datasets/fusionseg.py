"""FusionSeg's masks (Jain, Xiong and Grauman, CVPR 2017) for some frames of the ImageNet VID snippets."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from movseg.datasets.base import read_mask
from movseg.errors import InputError
from movseg.image.io import read_image_size
from movseg.image.listing import list_image_files

MASK_NAME_PATTERN = re.compile(r"(ILSVRC\d{4}_train_\d{8})\D+(\d+)_gt\.png$")
"""The snippet name and the frame number, with any separator."""


@dataclass(frozen=True)
class FusionSegSequence:
    """An `AnnotatedSequence`. Masks are resized to their frames."""

    name: str
    frame_paths: list[Path]
    mask_paths: dict[int, Path]
    """Keyed by index into `frame_paths`."""

    @property
    def annotated_indices(self) -> list[int]:
        return sorted(self.mask_paths)

    def read_ground_truth(self, index: int) -> np.ndarray:
        mask = read_mask(self.mask_paths[index])
        frame_size = read_image_size(self.frame_paths[index])
        return cv2.resize(mask.view(np.uint8), frame_size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def read_fusionseg(root: Path) -> list[FusionSegSequence]:
    """Return the snippets that have at least one mask, sorted by name.

    Args:
        root: Directory that contains `ground_truth` and `ILSVRC2015`.
    """
    masks_by_snippet: dict[str, dict[int, Path]] = {}
    for path in (root / "ground_truth").rglob("[!.]*_gt.png"):
        match = MASK_NAME_PATTERN.search(path.as_posix())
        if not match:
            raise InputError(
                "expected an ImageNet VID snippet name and a frame number in the name", path=path
            )
        masks_by_snippet.setdefault(match[1], {})[int(match[2])] = path
    if not masks_by_snippet:
        raise InputError("not a FusionSeg directory: expected ground_truth/*_gt.png", path=root)
    video_root = root / "ILSVRC2015" / "Data" / "VID" / "train"
    directories = {directory.name: directory for directory in video_root.glob("*/ILSVRC*")}
    if missing_names := masks_by_snippet.keys() - directories.keys():
        reason = f"snippet {min(missing_names)} not found ({len(missing_names)} missing in total)"
        raise InputError(reason, path=video_root)
    return [_read_sequence(directories[name], masks_by_snippet[name]) for name in sorted(masks_by_snippet)]


def _read_sequence(directory: Path, masks_by_number: dict[int, Path]) -> FusionSegSequence:
    frame_paths = [path for path in list_image_files(directory) if path.stem.isdecimal()]
    indices_by_number = {int(path.stem): index for index, path in enumerate(frame_paths)}
    if missing_numbers := masks_by_number.keys() - indices_by_number.keys():
        raise InputError(f"frame {min(missing_numbers):06d} has a mask but no image", path=directory)
    mask_paths = {indices_by_number[number]: path for number, path in masks_by_number.items()}
    return FusionSegSequence(directory.name, frame_paths, mask_paths)
