"""SegTrack v2 (Li et al., ICCV 2013): short sequences with a mask of each object in every frame."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from movseg.datasets.base import list_subdirectories
from movseg.errors import InputError, translate_os_errors
from movseg.image.io import read_raw_image
from movseg.image.listing import list_image_files

MIN_FOREGROUND_LEVEL = 128
"""Some masks have antialiased edges."""


@dataclass(frozen=True)
class SegTrackSequence:
    """An `AnnotatedSequence` whose ground truth is the union of its objects."""

    name: str
    frame_paths: list[Path]
    mask_paths: list[list[Path]]
    """Indexed by object, then by frame."""

    @property
    def annotated_indices(self) -> list[int]:
        return list(range(len(self.frame_paths)))

    def read_ground_truth(self, index: int) -> np.ndarray:
        paths = [object_paths[index] for object_paths in self.mask_paths]
        masks = [read_raw_image(path, cv2.IMREAD_GRAYSCALE) >= MIN_FOREGROUND_LEVEL for path in paths]
        for path, mask in zip(paths, masks, strict=True):
            if mask.shape != masks[0].shape:
                raise InputError(f"size differs from that of {paths[0]}", path=path)
        return np.logical_or.reduce(masks)


def read_segtrack(root: Path) -> list[SegTrackSequence]:
    """Return the sequences, sorted by name.

    Args:
        root: Directory that contains `JPEGImages` (PNG and BMP files) and `GroundTruth`.
    """
    frame_directories = list_subdirectories(root / "JPEGImages")
    if not (frame_directories and (root / "GroundTruth").is_dir()):
        reason = "not a SegTrack v2 directory: expected JPEGImages/SEQUENCE and GroundTruth/SEQUENCE"
        raise InputError(reason, path=root)
    return [
        _read_sequence(directory, root / "GroundTruth" / directory.name) for directory in frame_directories
    ]


def _read_sequence(frame_directory: Path, mask_directory: Path) -> SegTrackSequence:
    with translate_os_errors(InputError, frame_directory):
        frame_paths = list_image_files(frame_directory)
    if not 0 < len(frame_paths) == len({path.stem for path in frame_paths}):
        raise InputError("expected frames with unique stems", path=frame_directory)
    object_directories = list_subdirectories(mask_directory) or [mask_directory]
    mask_paths = [_match_masks(frame_paths, directory) for directory in object_directories]
    return SegTrackSequence(frame_directory.name, frame_paths, mask_paths)


def _match_masks(frame_paths: list[Path], mask_directory: Path) -> list[Path]:
    """Match masks to frames by stem or, if no stem matches (as in SegTrack v1), by order."""
    with translate_os_errors(InputError, mask_directory):
        masks_by_stem = {path.stem: path for path in list_image_files(mask_directory)}
    unmatched_stems = [path.stem for path in frame_paths if path.stem not in masks_by_stem]
    if not unmatched_stems:
        return [masks_by_stem[path.stem] for path in frame_paths]
    if len(unmatched_stems) == len(frame_paths) == len(masks_by_stem):
        return list(masks_by_stem.values())
    raise InputError(f"no mask for frame {unmatched_stems[0]}", path=mask_directory)
