"""Per-clip scenario metrics, in percent or in percentage points of IoU."""

from collections.abc import Sequence
from statistics import fmean

import cv2
import numpy as np

from movseg.benchmarks.metrics import compute_iou
from movseg.benchmarks.scenarios.clips import STOPPED_FRAME_INDICES
from movseg.benchmarks.scenarios.rendering import STATIC_OBJECT_LABEL

ClipPredictions = Sequence[tuple[np.ndarray, np.ndarray]]
"""Each frame's predicted (H, W) bool mask and its (H, W) int8 ground-truth labels."""

MIN_IDENTICAL_MASK_IOU = 0.99
"""Below 1, because GPU results depend slightly on the other items of a batch."""
MIN_DETECTED_FRAME_FRACTION = 0.5
MIN_DETECTION_COVERAGE, MIN_DETECTION_IOU = 0.5, 0.25
MIN_STEADY_MEAN_IOU_PERCENT = 50


def compute_false_positive_rate(predictions: ClipPredictions) -> float:
    """Return the percentage of foreground pixels, for a clip without moving objects."""
    return 100 * fmean(np.count_nonzero(mask) / mask.size for mask, _ in predictions)


def compute_distractor_error_rate(predictions: ClipPredictions) -> float:
    """Return the percentage of the static objects' pixels that are predicted as foreground."""
    return 100 * float(
        np.concatenate([mask[labels == STATIC_OBJECT_LABEL] for mask, labels in predictions]).mean()
    )


def compute_object_recall(predictions: ClipPredictions) -> float:
    """Return the percentage of moving objects that are detected in at least half of the frames."""
    object_labels = range(1, predictions[0][1].max() + 1)
    fractions = [_compute_detected_fraction(predictions, label) for label in object_labels]
    return 100 * fmean(fraction >= MIN_DETECTED_FRAME_FRACTION for fraction in fractions)


def compute_frame_recall(predictions: ClipPredictions) -> float:
    """Return the percentage of frames in which the only moving object is detected."""
    return 100 * _compute_detected_fraction(predictions, 1)


def compute_stopped_iou(predictions: ClipPredictions) -> float:
    return compute_mean_iou([predictions[index] for index in STOPPED_FRAME_INDICES])


def compute_max_iou_change(predictions: ClipPredictions) -> float:
    """Return the largest change between consecutive frames, or 100 if the object is mostly missed."""
    ious = _compute_frame_ious(predictions)
    return float(np.abs(np.diff(ious)).max()) if ious.mean() >= MIN_STEADY_MEAN_IOU_PERCENT else 100.0


def compute_shot_independence(
    joined: ClipPredictions, first_shot: ClipPredictions, second_shot: ClipPredictions
) -> float:
    """Return 100 if joining two shots changes none of their masks, and 0 otherwise."""
    pairs = zip(joined, [*first_shot, *second_shot], strict=True)
    ious = [compute_iou(joined_mask, separate_mask) for (joined_mask, _), (separate_mask, _) in pairs]
    return 100.0 * (min(ious) >= MIN_IDENTICAL_MASK_IOU)


def compute_mean_iou(predictions: ClipPredictions) -> float:
    return float(_compute_frame_ious(predictions).mean())


def compute_iou_drop(reference: ClipPredictions, variant: ClipPredictions) -> float:
    return compute_mean_iou(reference) - compute_mean_iou(variant)


def compute_absolute_iou_difference(reference: ClipPredictions, variant: ClipPredictions) -> float:
    return abs(compute_iou_drop(reference, variant))


def _compute_frame_ious(predictions: ClipPredictions) -> np.ndarray:
    return 100 * np.array([compute_iou(mask, labels > 0) for mask, labels in predictions])


def _compute_detected_fraction(predictions: ClipPredictions, label: int) -> float:
    return fmean(_is_detected(mask, labels, label) for mask, labels in predictions)


def _is_detected(mask: np.ndarray, labels: np.ndarray, label: int) -> bool:
    """The IoU, within a box of three times the object's size, rejects a mask that covers everything."""
    x, y, width, height = cv2.boundingRect((labels == label).view(np.uint8))
    box = np.s_[max(0, y - height) : y + 2 * height, max(0, x - width) : x + 2 * width]
    ground_truth = labels[box] == label
    local_mask = mask[box] & (ground_truth | (labels[box] <= 0))
    coverage = local_mask[ground_truth].mean()
    return bool(
        coverage >= MIN_DETECTION_COVERAGE and compute_iou(local_mask, ground_truth) >= MIN_DETECTION_IOU
    )
