"""Classifies tracks with the detector on a few of their frames, using the motion mask as the object mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from movseg.categories import CategoryName
from movseg.detection.postprocessing import BACKGROUND_MARGIN
from movseg.tracking.base import TrackedObject
from movseg.tracking.blobs import Blob
from movseg.video.frame import Frame

if TYPE_CHECKING:
    from movseg.detection.detector import Detector

UNKNOWN_LABEL = "unknown"
MIN_MARGIN = -0.5
MIN_TOP2_MARGIN = 0.3
"""A label requires a mean SVM margin of `MIN_MARGIN` that exceeds the second class's by this much."""
MIN_MARGIN_IN_CATEGORY = -0.8
"""Replaces `MIN_MARGIN` for an animal or a vehicle, which is known not to be background."""
MIN_MARGIN_OVER_BACKGROUND = 0.01

CONTEXT_PADDING_RATIO = 0.3
"""Padding of the crop on each side, relative to the box size."""
CROP_CELL_COUNT = 100

CLASSES_BY_CATEGORY = {
    "person": {"person"},
    "animal": {"bird", "cat", "cow", "dog", "horse", "sheep"},
    "vehicle": {"aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"},
}
"""The detector's classes that a track of each category can have. One of category `other` can have any."""

MIN_CATEGORY_CONFIDENCE = 0.7
"""A less confident category does not restrict the label."""

MAX_EVALUATIONS_IF_LABELED = 1
MAX_EVALUATIONS_IF_UNKNOWN = 4
REEVALUATION_AREA_RATIO = 2
"""Beyond those counts, a track is evaluated again only when its area has grown by this factor."""
MIN_EVALUATION_INTERVAL_FRAMES = 6
MIN_CLEAR_SIDE_LENGTH = 40
MAX_WAIT_FRAMES = 12
"""A new track is first evaluated once it is clear of the border and this large, or after this many frames."""

FRAMES_PER_EVALUATION = 48
MAX_EVALUATION_BURST = 3
"""Rate and capacity of the token bucket that bounds the cost in crowded scenes."""
_MAX_TOKEN_COUNT = FRAMES_PER_EVALUATION * MAX_EVALUATION_BURST


@dataclass
class _ScoreAccumulator:
    weighted_margins: np.ndarray
    first_frame_index: int
    category: CategoryName = "other"
    total_weight: float = 0
    max_area: int = 0
    evaluation_count: int = 0
    last_frame_index: int = -MIN_EVALUATION_INTERVAL_FRAMES

    def add_margins(self, margins: np.ndarray, area: int, frame_index: int) -> None:
        """Add one evaluation. Its weight is low if no class scores high, as for a truncated object."""
        weight = max(MIN_MARGIN_OVER_BACKGROUND, float(margins.max()) - BACKGROUND_MARGIN) ** 2
        self.weighted_margins = self.weighted_margins + weight * margins
        self.total_weight += weight
        self.max_area = max(self.max_area, area)
        self.evaluation_count += 1
        self.last_frame_index = frame_index


class TrackClassifier:
    """Accumulates class scores for the tracks of one video.

    Attributes:
        class_names: The detector's classes, followed by `UNKNOWN_LABEL`.
    """

    def __init__(self, detector: "Detector") -> None:
        self.class_names = (*detector.model.class_names, UNKNOWN_LABEL)
        self._detector = detector
        self._scores_by_track: dict[int, _ScoreAccumulator] = {}
        self._token_count = _MAX_TOKEN_COUNT

    def update_scores(self, frame: Frame, objects: Sequence[TrackedObject]) -> None:
        """Process the next frame. Tracks with the fewest evaluations have priority, then the largest."""
        self._token_count = min(self._token_count + 1, _MAX_TOKEN_COUNT)
        class_count = len(self._detector.model.class_names)
        for tracked_object in objects:
            initial_scores = _ScoreAccumulator(np.zeros(class_count), frame.index)
            scores = self._scores_by_track.setdefault(tracked_object.id, initial_scores)
            is_confident = tracked_object.confidence >= MIN_CATEGORY_CONFIDENCE
            scores.category = tracked_object.category if is_confident else "other"
        for tracked_object in sorted(objects, key=self._get_priority):
            if self._token_count >= FRAMES_PER_EVALUATION and self._needs_evaluation(tracked_object, frame):
                self._token_count -= FRAMES_PER_EVALUATION
                margins = classify_blob(self._detector, frame, tracked_object.blob)
                scores = self._scores_by_track[tracked_object.id]
                scores.add_margins(margins, tracked_object.blob.area, frame.index)

    def get_label(self, track_id: int) -> str:
        """Return the track's class by its category and the evaluations so far, or `UNKNOWN_LABEL`."""
        scores = self._scores_by_track[track_id]
        if scores.category == "person":
            return "person"
        if not scores.evaluation_count:
            return UNKNOWN_LABEL
        class_names = self._detector.model.class_names
        is_allowed = np.isin(class_names, list(CLASSES_BY_CATEGORY.get(scores.category, class_names)))
        margins = np.where(is_allowed, scores.weighted_margins / scores.total_weight, -np.inf)
        *_, second_margin, best_margin = np.sort(margins)
        min_margin = MIN_MARGIN if scores.category == "other" else MIN_MARGIN_IN_CATEGORY
        if best_margin >= min_margin and best_margin - second_margin >= MIN_TOP2_MARGIN:
            return self.class_names[margins.argmax()]
        return UNKNOWN_LABEL

    def get_labels(self) -> dict[int, str]:
        """Return the label of every track by id."""
        return {track_id: self.get_label(track_id) for track_id in self._scores_by_track}

    def _get_priority(self, tracked_object: TrackedObject) -> tuple[int, int]:
        return self._scores_by_track[tracked_object.id].evaluation_count, -tracked_object.blob.area

    def _needs_evaluation(self, tracked_object: TrackedObject, frame: Frame) -> bool:
        scores = self._scores_by_track[tracked_object.id]
        if (
            scores.category == "person"
            or frame.index < scores.last_frame_index + MIN_EVALUATION_INTERVAL_FRAMES
        ):
            return False
        if frame.index < scores.first_frame_index + MAX_WAIT_FRAMES and not _is_clear_view(tracked_object):
            return False
        is_unknown = self.get_label(tracked_object.id) == UNKNOWN_LABEL
        max_evaluations = MAX_EVALUATIONS_IF_UNKNOWN if is_unknown else MAX_EVALUATIONS_IF_LABELED
        has_grown = tracked_object.blob.area >= REEVALUATION_AREA_RATIO * scores.max_area
        return scores.evaluation_count < max_evaluations or has_grown


def _is_clear_view(tracked_object: TrackedObject) -> bool:
    x, y, width, height = tracked_object.blob.box_xywh
    frame_width, frame_height = tracked_object.frame_size
    border_distance = min(x, y, frame_width - x - width, frame_height - y - height)
    return border_distance > 0 and max(width, height) >= MIN_CLEAR_SIDE_LENGTH


def classify_blob(detector: "Detector", frame: Frame, blob: Blob) -> np.ndarray:
    """Return the (class_count,) SVM margins of the blob's bounding box."""
    image_size = np.array(frame.image.shape[1::-1])
    corners = blob.box_xyxy.reshape(2, 2) * image_size / frame.size
    padding = CONTEXT_PADDING_RATIO * np.ptp(corners, axis=0)
    crop_start = np.floor(corners[0] - padding).clip(0)
    crop_end = np.ceil(corners[1] + padding).clip(max=image_size)
    crop = frame.image[int(crop_start[1]) : int(crop_end[1]), int(crop_start[0]) : int(crop_end[0])]
    window_xyxy = (corners - crop_start).reshape(1, 4).astype(np.float32)

    def compute_masks(_: np.ndarray, grid_size: tuple[int, int]) -> np.ndarray:
        left, top, right, bottom = window_xyxy[0].round().astype(int).tolist()
        weights = np.zeros(crop.shape[:2], np.float32)
        window_weights = weights[top:bottom, left:right]
        if window_weights.size:
            window_weights[:] = cv2.resize(blob.mask.astype(np.float32), window_weights.shape[::-1])
        return cv2.resize(weights, grid_size, interpolation=cv2.INTER_AREA)[None]

    feature_map = detector.encode_image(crop, compute_masks, CROP_CELL_COUNT)
    (margins,) = feature_map.score_windows([detector.model.classifier], window_xyxy)
    return margins[0]
