"""The pixel gate: where a luma thumbnail changed, and whether the networks have rejected such a change.

The gate decides only when the networks run. It never decides that a change is an object.
"""

import math
from collections import deque
from collections.abc import Generator, Iterable, Sequence

import cv2
import numpy as np

from movseg.scanning.sampling import Sample
from movseg.segmentation.preprocessing import estimate_gain

MIN_OBJECT_PIXEL_COUNT = 14
"""The thumbnail is sized so that an object of the minimum area covers this many of its pixels."""
THUMBNAIL_PIXEL_RANGE = (160 * 90, 480 * 270)
MIN_CHANGED_FRACTION = 0.3
"""Of the minimum object area: a uniform object changes only the pixels along its edges."""
SAMPLE_LAGS = (1, 8)
"""Distances between the samples that are compared. The long one reveals slow objects."""
MIN_ARRIVAL_SECONDS = 0.45
"""Between samples this far apart, an object can arrive and stop, so a single step counts as change."""
NOISE_LEVEL = 6
"""In gray levels. The segmenter treats frames that differ by less as duplicates."""
JITTER_FRACTION = 0.1
"""Of the local contrast. It lets an edge move by about a tenth of a thumbnail pixel."""
MAX_EXPOSURE_RATIO = 2.5
TOLERANCE_FACTOR = 1.5
"""A change is novel where it exceeds the rejected one by this factor."""
TOLERANCE_HALF_LIFE_SECONDS = 3.0
"""Applies to the pixels where the rejected change does not recur."""
OBJECT_MARGIN_RATIO = 0.5
"""Of an object's size. Change this close to it, such as its shadow, is not recorded as rejected."""

_KERNEL_2X2 = np.ones((2, 2), np.uint8)
_KERNEL_3X3 = np.ones((3, 3), np.uint8)
_KERNEL_5X5 = np.ones((5, 5), np.uint8)


class ChangeGate:
    """Measures the change in one video, and keeps a map of the change that turned out to be no object.

    Args:
        frame_size: (width, height) of the video.
        min_area: Pixels of the smallest object, at `frame_size`.
        zone_mask: (H, W) bool mask of the pixels that count, or None for all.

    Attributes:
        thumbnail_size: (width, height) of the samples' thumbnails.
    """

    def __init__(self, frame_size: tuple[int, int], min_area: int, zone_mask: np.ndarray | None) -> None:
        frame_area = math.prod(frame_size)
        pixel_count = np.clip(MIN_OBJECT_PIXEL_COUNT * frame_area / min_area, *THUMBNAIL_PIXEL_RANGE)
        self._scale = min(1.0, math.sqrt(pixel_count / frame_area))
        width, height = (max(1, round(self._scale * length)) for length in frame_size)
        self.thumbnail_size = width, height
        # An object counts as soon as a part of it is in the zone, so a large `min_area` raises no limit.
        object_pixel_count = min(min_area * self._scale**2, MIN_OBJECT_PIXEL_COUNT)
        self._min_changed_count = math.ceil(MIN_CHANGED_FRACTION * object_pixel_count)
        self._zone_mask = None
        if zone_mask is not None:
            coverage = cv2.resize(zone_mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
            self._zone_mask = (coverage > 0).view(np.uint8)
        self._tolerance_map = np.zeros((height, width), np.float32)

    def measure_changes(self, samples: Iterable[Sample]) -> Generator[Sample]:
        """Yield `samples` with their `change_map` set, `max(SAMPLE_LAGS)` samples late."""
        max_lag = max(SAMPLE_LAGS)
        thumbnails: deque[np.ndarray] = deque(maxlen=2 * max_lag + 1)
        pending: deque[Sample] = deque()

        def finish_oldest_sample() -> Sample:
            index = len(thumbnails) - len(pending)
            sample = pending.popleft()
            difference_map = compute_difference_map(thumbnails, index)
            if index > 0 and max(sample.duration_seconds, sample.gap_seconds) >= MIN_ARRIVAL_SECONDS:
                step_map = compute_difference(thumbnails[index], thumbnails[index - 1])
                difference_map = cv2.max(difference_map, step_map)
            change_map = difference_map * (difference_map > _compute_threshold(sample.thumbnail))
            if self._zone_mask is not None:
                change_map *= self._zone_mask
            if cv2.countNonZero(change_map) >= self._min_changed_count:
                sample.change_map, sample.difference_map = change_map, difference_map
            return sample

        for sample in samples:
            thumbnails.append(sample.thumbnail)
            pending.append(sample)
            if len(pending) > max_lag:
                yield finish_oldest_sample()
        while pending:
            yield finish_oldest_sample()

    def is_novel(self, sample: Sample) -> bool:
        """Return True if enough of the sample's change exceeds what the networks have rejected."""
        if sample.change_map is None:
            return False
        novel_mask = sample.change_map > self._tolerance_map
        # Within rejected change, single pixels exceed the tolerance by chance, and blocks of them do not.
        block_mask = cv2.erode(novel_mask.view(np.uint8), _KERNEL_2X2).view(bool)
        novel_mask &= block_mask | (self._tolerance_map < NOISE_LEVEL)
        return int(np.count_nonzero(novel_mask)) >= self._min_changed_count

    def record_rejected_change(
        self, samples: Iterable[Sample], boxes_xywh: Iterable[Sequence[float]]
    ) -> None:
        """Tolerate the change in `samples`, except around the objects' boxes, in pixels of the frame."""
        rejected_map = np.zeros(self._tolerance_map.shape, np.uint8)
        for sample in samples:
            if sample.difference_map is not None:
                np.maximum(rejected_map, sample.difference_map, out=rejected_map)
        for box_xywh in boxes_xywh:
            origin, size = self._scale * np.reshape(box_xywh, (2, 2))
            margin = OBJECT_MARGIN_RATIO * size + len(_KERNEL_5X5)
            left, top = np.maximum(origin - margin, 0).astype(int)
            right, bottom = (origin + size + margin).astype(int)
            rejected_map[top:bottom, left:right] = 0
        self._tolerance_map = np.maximum(self._tolerance_map, _expand_change(rejected_map))

    def decay_tolerance(self, sample: Sample) -> None:
        """Advance by one sample: the tolerance decays, but not below the change that still occurs."""
        decay = 0.5 ** (sample.duration_seconds / TOLERANCE_HALF_LIFE_SECONDS)
        floor = 0 if sample.difference_map is None else _expand_change(sample.difference_map)
        tolerance_map = np.maximum(decay * self._tolerance_map, np.minimum(self._tolerance_map, floor))
        self._tolerance_map = tolerance_map * (tolerance_map >= 1)  # Denormal floats are slow.


def compute_difference_map(thumbnails: Sequence[np.ndarray], index: int) -> np.ndarray:
    """Return how much `thumbnails[index]` differs from both its past and its future.

    A step, such as a lamp that is switched on, differs from only one of them, and so does a frame just
    before or after an event. The first and the last thumbnail are compared in one direction.

    Returns:
        (h, w) uint8 gray levels.
    """
    thumbnail = thumbnails[index]
    difference_map = np.zeros_like(thumbnail)
    for lag in SAMPLE_LAGS:
        other_indices = {max(index - lag, 0), min(index + lag, len(thumbnails) - 1)} - {index}
        differences = [compute_difference(thumbnail, thumbnails[other]) for other in sorted(other_indices)]
        if differences:
            # A slow object differs from the past at its front and from the future at its back.
            difference = cv2.min(cv2.dilate(differences[0], _KERNEL_5X5), differences[-1])
            difference_map = cv2.max(difference_map, difference)
    return difference_map


def _compute_threshold(thumbnail: np.ndarray) -> np.ndarray:
    """Return the difference that noise and jitter explain at each pixel."""
    contrast = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, _KERNEL_3X3)
    return cv2.convertScaleAbs(contrast, alpha=JITTER_FRACTION, beta=NOISE_LEVEL / estimate_gain(thumbnail))


def compute_difference(thumbnail: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the absolute difference, with or without matched quartiles, whichever is less at each pixel."""
    difference = cv2.absdiff(thumbnail, other)
    (low, high), (other_low, other_high) = map(_compute_quartiles, (thumbnail, other))
    if (low, high) == (other_low, other_high):
        return difference
    gain = min(
        max((high - low + 1) / (other_high - other_low + 1), 1 / MAX_EXPOSURE_RATIO), MAX_EXPOSURE_RATIO
    )
    offset = (low + high - gain * (other_low + other_high)) / 2
    return cv2.min(difference, cv2.absdiff(thumbnail, cv2.addWeighted(other, gain, other, 0, offset)))


def _compute_quartiles(thumbnail: np.ndarray) -> tuple[int, int]:
    levels = np.sort(thumbnail[::4, ::4], axis=None, kind="stable")
    return int(levels[len(levels) // 4]), int(levels[3 * len(levels) // 4])


def _expand_change(change_map: np.ndarray) -> np.ndarray:
    return TOLERANCE_FACTOR * cv2.dilate(change_map, _KERNEL_5X5).astype(np.float32)
