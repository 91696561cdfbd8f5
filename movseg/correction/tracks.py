"""Stores the masks of clicked objects on disk, and applies them to segmentation results."""

import shutil
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from movseg.correction.clicks import ClickAction
from movseg.errors import OutputError, translate_os_errors
from movseg.image.encoding import encode_png
from movseg.image.io import read_raw_image
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.masks import LOGIT_ZERO_POINT, quantize_logits
from movseg.segmentation.sam_refiner.regions import select_seeded_components
from movseg.storage.output_file import PARTIAL_SUFFIX

MAX_STORED_LOGIT = 4
"""Larger magnitudes do not affect an upsampled boundary, and compress badly."""
FRINGE_WIDTH_RATIO = 0.06
"""How far a predicted mask may exceed SAM's outline, relative to the square root of the object's area."""
MIN_FRINGE_WIDTH_RATIO = 0.008
"""Relative to the square root of the frame's area."""


@dataclass(frozen=True)
class ObjectTrack:
    """The logits of one object, as one PNG file in `directory` for each frame in which it is visible."""

    directory: Path

    @contextmanager
    def write_atomically(self) -> Generator["ObjectTrack"]:
        """Yield an empty track that becomes this one if the block succeeds."""
        partial_directory = self.directory.with_suffix(PARTIAL_SUFFIX)
        with translate_os_errors(OutputError, partial_directory):
            shutil.rmtree(partial_directory, ignore_errors=True)
            partial_directory.mkdir(parents=True)
            yield ObjectTrack(partial_directory)
            partial_directory.rename(self.directory)

    def write_logits(self, frame_index: int, logits: np.ndarray) -> None:
        if logits.max() > 0:
            quantized_logits = quantize_logits(logits.clip(-MAX_STORED_LOGIT, MAX_STORED_LOGIT))
            self._get_path(frame_index).write_bytes(encode_png(quantized_logits))

    def read_mask(self, frame_index: int, size: tuple[int, int]) -> np.ndarray | None:
        """Return the bool mask at `size` (width, height), or None if the object is not visible."""
        path = self._get_path(frame_index)
        if not path.exists():
            return None
        return cv2.resize(read_raw_image(path, cv2.IMREAD_GRAYSCALE), size) >= LOGIT_ZERO_POINT

    def _get_path(self, frame_index: int) -> Path:
        return self.directory / f"{frame_index}.png"


@dataclass(frozen=True)
class Correction:
    """A tracked object to add or remove. `area` is its number of pixels in the clicked frame."""

    action: ClickAction
    track: ObjectTrack
    area: int


class CorrectionSet:
    """Applies `corrections`. Where two objects overlap, the smaller one decides; of equal ones, `exclude`."""

    def __init__(self, corrections: Iterable[Correction]) -> None:
        self._corrections = sorted(corrections, key=lambda item: (-item.area, item.action == "exclude"))

    def correct_result(self, result: SegmentationResult) -> SegmentationResult:
        """Return `result` itself if no pixel changes, or else a copy with a new mask and without logits."""
        mask = result.mask
        for correction in self._corrections:
            object_mask = correction.track.read_mask(result.index, result.frame.size)
            if object_mask is not None:
                mask = (
                    mask | object_mask if correction.action == "include" else remove_object(mask, object_mask)
                )
        if mask is result.mask or np.array_equal(mask, result.mask):
            return result
        return replace(result, mask=mask, logits=None)


def remove_object(mask: np.ndarray, object_mask: np.ndarray) -> np.ndarray:
    """Return `mask` without `object_mask` and without the fringe that this would leave around it.

    Pixels near the object stay if they are also near a part of `mask` that is farther from it, unless
    that part is only a few pixels just beyond the fringe.
    """
    if not (mask & object_mask).any():
        return mask
    width = max(
        FRINGE_WIDTH_RATIO * np.count_nonzero(mask & object_mask) ** 0.5,
        MIN_FRINGE_WIDTH_RATIO * mask.size**0.5,
    )
    remaining_mask = mask & ~object_mask
    distances = _compute_distances(object_mask)
    core_mask = remaining_mask & (distances > width)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(core_mask.view(np.uint8))
    is_large = statistics[:, cv2.CC_STAT_AREA][np.asarray(labels, int)] > width**2
    core_mask = select_seeded_components(core_mask, is_large | (distances > 2 * width))
    kept_mask = remaining_mask & (_compute_distances(core_mask) <= 2 * width)
    is_touching = select_seeded_components(mask, object_mask)
    return select_seeded_components(kept_mask, core_mask) | (mask & ~is_touching)


def _compute_distances(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's approximate Euclidean distance to the nearest True pixel."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
