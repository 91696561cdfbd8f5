"""From window scores to detections: box regression, non-maximum suppression, voting and context rescoring."""

from dataclasses import dataclass, replace

import numpy as np

from movseg.detection.boxes import apply_nms, decode_box_deltas
from movseg.detection.fisher import FisherFeatureMap, LinearModel
from movseg.image.boxes import compute_box_iou

MAX_CANDIDATES = 300
MAX_CANDIDATES_PER_CLASS = 100
NMS_IOU = 0.3
VOTING_IOU = 0.5
VOTING_INVERSE_TEMPERATURE = 3.0
BACKGROUND_MARGIN = -1.0
"""The SVMs' target for negatives. A lower margin carries no further information."""
SHARED_FEATURE_COUNT = 4
"""Number of leading context features that also have a weight shared by all classes."""


@dataclass(frozen=True)
class ScoredBoxes:
    """The class-labeled boxes of one image.

    Attributes:
        boxes_xyxy: (N, 4) in image pixels.
        class_ids: (N,) indices into the detector's class names.
        margins: (N, classes) output of every SVM for each box.
    """

    boxes_xyxy: np.ndarray
    class_ids: np.ndarray
    margins: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes_xyxy[indices], self.class_ids[indices], self.margins[indices])

    @property
    def class_scores(self) -> np.ndarray:
        """(N,) margin of each box for its own class."""
        return self.margins[np.arange(len(self.class_ids)), self.class_ids]


def detect_boxes(
    feature_map: FisherFeatureMap, windows_xyxy: np.ndarray, classifier: LinearModel, regressor: LinearModel
) -> ScoredBoxes:
    """Score (N, 4) proposals, refine the best by two regression steps, and keep one box per object."""
    (margins,) = feature_map.score_windows([classifier], windows_xyxy)
    candidates = select_top_candidates(windows_xyxy, margins)

    (box_deltas,) = feature_map.score_windows([regressor], candidates.boxes_xyxy)
    candidates = _apply_box_deltas(candidates, box_deltas, feature_map.image_size)

    margins, box_deltas = feature_map.score_windows([classifier, regressor], candidates.boxes_xyxy)
    candidates = _apply_box_deltas(replace(candidates, margins=margins), box_deltas, feature_map.image_size)
    return _apply_box_voting(apply_class_nms(candidates), candidates)


def select_top_candidates(windows_xyxy: np.ndarray, margins: np.ndarray) -> ScoredBoxes:
    """Return the highest-scoring (window, class) pairs, given (N, 4) windows and (N, classes) margins."""
    top_indices_per_class = np.argsort(-margins, 0)[:MAX_CANDIDATES_PER_CLASS]
    top_margins = np.take_along_axis(margins, top_indices_per_class, 0)
    flat_indices = np.argsort(-top_margins, None)[:MAX_CANDIDATES]
    window_indices = top_indices_per_class.ravel()[flat_indices]
    class_ids = flat_indices % margins.shape[1]
    return ScoredBoxes(windows_xyxy[window_indices], class_ids, margins[window_indices])


def apply_class_nms(candidates: ScoredBoxes) -> ScoredBoxes:
    """Apply non-maximum suppression within each class. The result is sorted by descending score."""
    iou_matrix = _compute_same_class_iou(candidates, candidates)
    return candidates[apply_nms(iou_matrix, candidates.class_scores, NMS_IOU)]


def compute_context_features(scored_boxes: ScoredBoxes) -> np.ndarray:
    """Return the inputs of the context model for all boxes of one image.

    "Evidence" is the part of a margin above `BACKGROUND_MARGIN`.

    Returns:
        (N, SHARED_FEATURE_COUNT + 1 + classes): the box's margin, its evidence, the highest evidence for
        another class on the same box, the highest evidence for its class in the image, a constant 1, and
        the highest evidence for each class in the image.
    """
    class_scores = scored_boxes.class_scores
    is_box_class = scored_boxes.class_ids[:, None] == np.arange(scored_boxes.margins.shape[1])
    evidence = (scored_boxes.margins - BACKGROUND_MARGIN).clip(0)
    max_evidence_per_class = (evidence * is_box_class).max(0)
    return np.column_stack(
        [
            class_scores,
            (class_scores - BACKGROUND_MARGIN).clip(0),
            (evidence * ~is_box_class).max(1),
            max_evidence_per_class[scored_boxes.class_ids],
            np.ones_like(class_scores),
            np.tile(max_evidence_per_class, (len(class_scores), 1)),
        ]
    )


def rescore_with_context(scored_boxes: ScoredBoxes, context_weights: np.ndarray) -> np.ndarray:
    """Return each box's probability of being a true positive, given (classes, context features) weights."""
    logits = np.vecdot(compute_context_features(scored_boxes), context_weights[scored_boxes.class_ids])
    return (1 + np.tanh(logits / 2)) / 2  # The sigmoid, in a form that cannot overflow.


def _apply_box_deltas(
    candidates: ScoredBoxes, box_deltas: np.ndarray, image_size: tuple[int, int]
) -> ScoredBoxes:
    """Move each box by its own class's part of the (N, 4 × classes) regressor output."""
    box_count = len(box_deltas)
    class_deltas = box_deltas.reshape(box_count, -1, 4)[np.arange(box_count), candidates.class_ids]
    return replace(candidates, boxes_xyxy=decode_box_deltas(candidates.boxes_xyxy, class_deltas, image_size))


def _apply_box_voting(kept: ScoredBoxes, candidates: ScoredBoxes) -> ScoredBoxes:
    """Replace each kept box by the softmax-weighted mean of the candidates of its class that overlap it."""
    is_voter = _compute_same_class_iou(kept, candidates) >= VOTING_IOU
    weights = is_voter * np.exp(VOTING_INVERSE_TEMPERATURE * candidates.class_scores)
    return replace(kept, boxes_xyxy=weights @ candidates.boxes_xyxy / weights.sum(1, keepdims=True))


def _compute_same_class_iou(boxes1: ScoredBoxes, boxes2: ScoredBoxes) -> np.ndarray:
    is_same_class = boxes1.class_ids[:, None] == boxes2.class_ids
    return compute_box_iou(boxes1.boxes_xyxy, boxes2.boxes_xyxy) * is_same_class
