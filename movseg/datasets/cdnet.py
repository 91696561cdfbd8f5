"""CDnet 2014 (Wang et al., CVPR Workshops 2014): change detection, mostly with fixed cameras."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from movseg.datasets.base import read_mask, read_text_file
from movseg.errors import InputError
from movseg.image.io import read_raw_image

MOVING_LABEL, SHADOW_LABEL = 255, 50
"""0 is static. 85 (outside the region of interest) and 170 (unknown, at object boundaries) are not scored."""
TEMPORAL_ROI_FILE, SPATIAL_ROI_FILE = "temporalROI.txt", "ROI.bmp"


@dataclass(frozen=True)
class CdnetSequence:
    """An `AnnotatedSequence`. File names count frames from 1, and indices from 0."""

    directory: Path
    name: str
    """`category/video`, such as `baseline/highway`."""
    frame_paths: list[Path]
    annotated_indices: list[int]
    """The temporal region of interest."""

    def get_label_path(self, index: int) -> Path:
        return self.directory / "groundtruth" / f"gt{index + 1:06d}.png"

    def read_ground_truth(self, index: int) -> np.ndarray:
        return self.read_scored_pixels(index)[0]

    def read_scored_pixels(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (H, W) bool masks of the moving and the static pixels inside the region of interest."""
        labels = read_raw_image(self.get_label_path(index), cv2.IMREAD_GRAYSCALE)
        is_scored = np.ones(labels.shape, bool)
        if self._spatial_roi is not None:
            # The dataset has a ROI.bmp whose size differs from its frames, so align the top-left corners.
            height, width = np.minimum(labels.shape, self._spatial_roi.shape)
            is_scored[:height, :width] = self._spatial_roi[:height, :width]
        return is_scored & (labels == MOVING_LABEL), is_scored & (labels <= SHADOW_LABEL)

    @cached_property
    def _spatial_roi(self) -> np.ndarray | None:
        path = self.directory / SPATIAL_ROI_FILE
        return read_mask(path) if path.exists() else None


def read_cdnet(root: Path) -> list[CdnetSequence]:
    """Return the sequences, sorted by name.

    Args:
        root: Directory of one video, of one category or of the dataset, or the dataset's parent.
    """
    for prefix in ("", "*/", "*/*/", "dataset/*/*/"):
        if roi_paths := list(root.glob(prefix + TEMPORAL_ROI_FILE)):
            # Matching `input` too makes a video without a temporal ROI an error instead of an omission.
            directories = {path.parent for path in (*roi_paths, *root.glob(prefix + "input"))}
            return [_read_sequence(directory) for directory in sorted(directories)]
    raise InputError(f"not a CDnet dataset, category or video: no {TEMPORAL_ROI_FILE} found", path=root)


def _read_sequence(directory: Path) -> CdnetSequence:
    frame_paths = sorted((directory / "input").glob("in[0-9]*.jpg"))
    for frame_number, path in enumerate(frame_paths, 1):
        if path.stem != f"in{frame_number:06d}":
            raise InputError(f"in{frame_number:06d}.jpg is missing", path=path.parent)
    name = "/".join([directory.resolve().parent.name, directory.resolve().name])
    indices = _read_temporal_roi(directory / TEMPORAL_ROI_FILE, len(frame_paths))
    sequence = CdnetSequence(directory, name, frame_paths, indices)
    if missing_paths := [path for path in map(sequence.get_label_path, indices) if not path.is_file()]:
        raise InputError(
            f"annotation not found ({len(missing_paths)} missing in total)", path=missing_paths[0]
        )
    return sequence


def _read_temporal_roi(path: Path, frame_count: int) -> list[int]:
    try:
        first_number, last_number = map(int, read_text_file(path).split())
    except ValueError as error:
        raise InputError("expected the numbers of the first and last scored frames", path=path) from error
    if not 1 <= first_number <= last_number <= frame_count:
        reason = f"selects frames {first_number} to {last_number}, but the input directory has {frame_count}"
        raise InputError(reason, path=path)
    return list(range(first_number - 1, last_number))
