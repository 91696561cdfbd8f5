"""Segments the object at a point with SAM, and propagates its mask to the other frames."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from movseg.concurrency import iter_batches
from movseg.correction.clicks import ClickAction
from movseg.networks.runtime.base import DeviceArray, Runtime
from movseg.networks.sam2.config import SAM_MEMORY_COUNT
from movseg.segmentation.sam_refiner.interpolation import (
    SegmentedCrop,
    interpolate_logits,
    iter_bisections,
    warp_logits,
)
from movseg.segmentation.sam_refiner.predictor import SamCropPredictor, SamPrediction
from movseg.segmentation.sam_refiner.regions import (
    BACKGROUND_LOGIT,
    BoxXywh,
    compute_stability_score,
    find_truncated_sides,
    fit_crop_to_frame,
    get_crop_slices,
)
from movseg.video.frame import Frame

KEYFRAME_INTERVAL = 4
"""SAM tracks every frame at this distance. It segments those in between only where interpolation fails."""
MAX_PREDICTED_IOU_GAP = 0.2
"""A click selects the largest of SAM's candidates whose predicted IoU is this close to the best."""
MIN_CONFIDENT_IOU = 0.6
"""If no candidate reaches this, the point is on no distinct object: on a shadow or a reflection, say."""
MIN_STABILITY_SCORE = 0.5
MIN_STABLE_IOU = 0.2
"""SAM predicts a low IoU for a whole person from one point, so a stable candidate is plausible from this."""
CROP_MARGIN_RATIO = 0.3
"""Relative to the longer side of the object's box."""
MIN_CROP_MARGIN_RATIO = 0.05
"""Relative to the longer side of the frame."""


@dataclass(frozen=True, slots=True)
class ObjectState:
    """The tracked object in one frame.

    Attributes:
        frame: The frame.
        logits: float32 log-odds at the size of `frame.image`.
        memories: SAM's memories of the latest keyframes in which the object is visible, the latest first.
    """

    frame: Frame
    logits: np.ndarray
    memories: tuple[DeviceArray, ...] = ()

    @property
    def is_visible(self) -> bool:
        return bool(self.logits.max() > 0)


@dataclass(frozen=True, slots=True)
class TrackedInterval:
    """Two consecutive keyframes and the frames between them, in the direction of propagation."""

    first: ObjectState
    intermediate_frames: Sequence[Frame]
    last: ObjectState


class MaskPropagator:
    """Tracks the object at `point`, an (x, y) pixel of `frame.image`. Its methods are thread-safe.

    Attributes:
        initial_state: The object in `frame`.
    """

    def __init__(self, runtime: Runtime, frame: Frame, point: tuple[int, int], action: ClickAction) -> None:
        self._runtime = runtime
        height, width = frame.image.shape[:2]
        self._frame_box = 0, 0, width, height
        predictor = SamCropPredictor(runtime, frame.image, self._frame_box)
        prediction = select_candidate(predictor.predict_from_point(*point), action)
        # One memory serves to search the whole frame, and the other to segment a crop.
        self._prompted_memories = [predictor.encode_memory(prediction.logits, prediction.output_token)]
        if prediction.logits.max() > 0:
            predictor = SamCropPredictor(runtime, frame.image, self._compute_crop(prediction.logits))
            prediction = predictor.predict_from_mask(prediction.logits[get_crop_slices(predictor.box_xywh)])
            self._prompted_memories.append(
                predictor.encode_memory(prediction.logits, prediction.output_token)
            )
        self.initial_state = ObjectState(frame, self._paste_logits(prediction.logits, predictor.box_xywh))

    def track_keyframes(self, frames: Iterable[Frame]) -> Generator[TrackedInterval]:
        """Yield the intervals of `frames`, which lead away from the clicked frame in either direction."""
        state = self.initial_state
        for *intermediate_frames, frame in iter_batches(frames, KEYFRAME_INTERVAL):
            expected_logits = state.logits
            if state.is_visible:
                warped_logits, _ = warp_logits(SegmentedCrop(state.frame.image, state.logits), frame.image)
                expected_logits = np.maximum(state.logits, warped_logits)
            predictor, prediction = self._find_object(frame, expected_logits, state.memories)
            memories = state.memories
            if prediction.is_visible:
                memory = predictor.encode_memory(prediction.logits, prediction.output_token)
                memories = (memory, *memories)[: SAM_MEMORY_COUNT - len(self._prompted_memories)]
            next_state = ObjectState(frame, self._get_frame_logits(predictor, prediction), memories)
            yield TrackedInterval(state, intermediate_frames, next_state)
            state = next_state

    def fill_interval(self, interval: TrackedInterval) -> list[ObjectState]:
        """Return the states of the interval's frames after its first keyframe."""
        last_index = len(interval.intermediate_frames) + 1
        states = {0: interval.first, last_index: interval.last}
        for before, index, after in iter_bisections(0, last_index):
            frame = interval.intermediate_frames[index - 1]
            logits = self._segment_between(frame, states[before], states[after], interval.last.memories)
            states[index] = ObjectState(frame, logits)
        return [states[index] for index in range(1, last_index + 1)]

    def _segment_between(
        self, frame: Frame, before: ObjectState, after: ObjectState, memories: Sequence[DeviceArray]
    ) -> np.ndarray:
        expected_logits = np.maximum(before.logits, after.logits)
        if not (before.is_visible or after.is_visible):
            return expected_logits
        box_xywh = self._compute_crop(expected_logits)
        crop = get_crop_slices(box_xywh)
        neighbors = (SegmentedCrop(state.frame.image[crop], state.logits[crop]) for state in (before, after))
        if (logits := interpolate_logits(frame.image[crop], *neighbors)) is not None:
            return self._paste_logits(logits, box_xywh)
        return self._get_frame_logits(*self._find_object(frame, expected_logits, memories))

    def _find_object(
        self, frame: Frame, expected_logits: np.ndarray, memories: Sequence[DeviceArray]
    ) -> tuple[SamCropPredictor, SamPrediction]:
        """Segment a crop around `expected_logits`, and the whole frame if the object is not inside it."""
        box_xywh = self._compute_crop(expected_logits)
        while True:
            predictor = SamCropPredictor(self._runtime, frame.image, box_xywh)
            prediction = predictor.predict_from_memory(self._prompted_memories, memories)
            is_truncated = any(find_truncated_sides(prediction.logits, box_xywh, expected_logits.shape))
            if box_xywh == self._frame_box or (prediction.is_visible and not is_truncated):
                return predictor, prediction
            box_xywh = self._frame_box

    def _compute_crop(self, logits: np.ndarray) -> BoxXywh:
        """Return the foreground's box with a margin, or the whole frame if there is no foreground."""
        x, y, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
        if not width:
            return self._frame_box
        margin = round(max(CROP_MARGIN_RATIO * max(width, height), MIN_CROP_MARGIN_RATIO * max(logits.shape)))
        return fit_crop_to_frame(
            (x - margin, y - margin, width + 2 * margin, height + 2 * margin), logits.shape
        )

    def _get_frame_logits(self, predictor: SamCropPredictor, prediction: SamPrediction) -> np.ndarray:
        return self._paste_logits(
            prediction.logits if prediction.is_visible else BACKGROUND_LOGIT, predictor.box_xywh
        )

    def _paste_logits(self, crop_logits: np.ndarray | float, box_xywh: BoxXywh) -> np.ndarray:
        *_, width, height = self._frame_box
        logits = np.full((height, width), BACKGROUND_LOGIT, np.float32)
        logits[get_crop_slices(box_xywh)] = crop_logits
        return logits


def select_candidate(candidates: Sequence[SamPrediction], action: ClickAction) -> SamPrediction:
    """Return the largest plausible candidate: a click on a shirt means the person.

    An ambiguous exclusion takes the smallest instead, because the larger ones contain the adjacent subject.
    """
    by_area = sorted(candidates, key=lambda candidate: np.count_nonzero(candidate.logits > 0))
    max_iou = max(candidate.predicted_iou for candidate in candidates)
    is_confident = action == "include" or max_iou >= MIN_CONFIDENT_IOU
    for candidate in reversed(by_area):
        if is_confident and candidate.predicted_iou >= max_iou - MAX_PREDICTED_IOU_GAP:
            return candidate
        is_stable = compute_stability_score(candidate.logits) >= MIN_STABILITY_SCORE
        if is_stable and candidate.predicted_iou >= MIN_STABLE_IOU:
            return candidate
    return next((candidate for candidate in by_area if candidate.logits.max() > 0), by_area[0])
