"""PASCAL VOC evaluation: matching detections to ground truth, and average precision."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from movseg.detection.postprocessing import ScoredBoxes
from movseg.image.boxes import compute_box_iou

MATCH_IOU = 0.5
POSITIVE, IGNORED, NEGATIVE = 1, 0, -1
"""Labels of evaluated detections and of training windows. The values are also the SVMs' targets."""


@dataclass(frozen=True)
class GroundTruth:
    """The annotated objects of one image.

    Attributes:
        class_names: (N,) str.
        boxes_xyxy: (N, 4) in zero-based pixels.
        is_difficult: (N,) bool. Difficult objects are excluded from training and from evaluation.
    """

    class_names: np.ndarray
    boxes_xyxy: np.ndarray
    is_difficult: np.ndarray

    def exclude_difficult(self) -> "GroundTruth":
        """Return the objects that are not marked difficult."""
        is_kept = ~self.is_difficult
        return GroundTruth(self.class_names[is_kept], self.boxes_xyxy[is_kept], self.is_difficult[is_kept])


class AveragePrecision(NamedTuple):
    """Average precision, in percent.

    Attributes:
        ap_2007: Mean interpolated precision at 11 recall levels, as in VOC 2007.
        ap_2010: Area under the interpolated precision-recall curve, as in VOC 2010.
    """

    ap_2007: float
    ap_2010: float


def match_detections(
    ground_truth: GroundTruth, class_names: Sequence[str], scored_boxes: ScoredBoxes, scores: np.ndarray
) -> np.ndarray:
    """Match the detections of one image to its objects by the VOC rule.

    A detection is assigned to the object of its class with the highest IoU, if that is at least `MATCH_IOU`.
    Only an object's highest-scoring detection is a true positive.

    Args:
        class_names: Names for `scored_boxes.class_ids`.
        scored_boxes: N detections.
        scores: (N,) values that rank the detections.

    Returns:
        (N,) `POSITIVE`, `NEGATIVE`, or `IGNORED` for a detection of a difficult object.
    """
    is_same_class = np.array(class_names)[scored_boxes.class_ids, None] == ground_truth.class_names
    iou_matrix = compute_box_iou(scored_boxes.boxes_xyxy, ground_truth.boxes_xyxy) * is_same_class
    match_labels = np.full(len(scores), NEGATIVE)
    is_matched = np.zeros(len(ground_truth.boxes_xyxy), bool)
    for box_index in np.argsort(-scores, kind="stable"):
        if iou_matrix[box_index].max(initial=0) < MATCH_IOU:
            continue
        object_index = iou_matrix[box_index].argmax()
        if ground_truth.is_difficult[object_index]:
            match_labels[box_index] = IGNORED
        elif not is_matched[object_index]:
            match_labels[box_index] = POSITIVE
            is_matched[object_index] = True
    return match_labels


def compute_average_precision(is_true_positive: np.ndarray, object_count: int) -> AveragePrecision:
    """Return one class's AP, given (N,) bool for its detections by descending score."""
    true_positives = np.cumsum(is_true_positive)
    precisions = true_positives / np.arange(1, len(true_positives) + 1)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    # Recall is compared in integers, because 3 / 10 < 3 * 0.1 in floating point.
    sampled_precisions = [
        interpolated_precisions[10 * true_positives >= recall_tenths * object_count].max(initial=0)
        for recall_tenths in range(11)
    ]
    precision_sum = float(interpolated_precisions[is_true_positive].sum())
    return AveragePrecision(100 * fmean(sampled_precisions), 100 * precision_sum / object_count)


def evaluate_detections(
    ground_truths: Sequence[GroundTruth],
    class_names: Sequence[str],
    boxes_per_image: Sequence[ScoredBoxes],
    scores_per_image: Sequence[np.ndarray],
) -> dict[str, AveragePrecision]:
    """Return the AP of each of `class_names` that has a non-difficult object in `ground_truths`."""
    object_counts: Counter[str] = Counter()
    labels_per_image = []
    for ground_truth, boxes, scores in zip(ground_truths, boxes_per_image, scores_per_image, strict=True):
        object_counts.update(ground_truth.exclude_difficult().class_names)
        labels_per_image.append(match_detections(ground_truth, class_names, boxes, scores))
    order = np.argsort(-np.concatenate(scores_per_image), kind="stable")
    match_labels = np.concatenate(labels_per_image)[order]
    class_ids = np.concatenate([boxes.class_ids for boxes in boxes_per_image])[order]

    ap_per_class = {}
    for class_id, class_name in enumerate(class_names):
        if object_counts[class_name]:
            class_labels = match_labels[(class_ids == class_id) & (match_labels != IGNORED)]
            is_true_positive = class_labels == POSITIVE
            ap_per_class[class_name] = compute_average_precision(is_true_positive, object_counts[class_name])
    return ap_per_class


def compute_mean_ap(ap_per_class: Mapping[str, AveragePrecision]) -> AveragePrecision:
    """Return the unweighted mean over classes."""
    return AveragePrecision(
        fmean(ap.ap_2007 for ap in ap_per_class.values()), fmean(ap.ap_2010 for ap in ap_per_class.values())
    )
