"""Selection of an image's training windows, and their classification and regression targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from movseg.detection.boxes import apply_nms, encode_box_deltas
from movseg.detection.evaluation import IGNORED, NEGATIVE, POSITIVE, GroundTruth
from movseg.image.boxes import compute_box_iou

POSITIVE_IOU = 0.65
"""A window is a positive of a class from this IoU with one of its objects."""
NEGATIVE_IOU = 0.5
"""A window is a negative of a class below this IoU with all of its objects."""
REGRESSION_IOU = 0.4
"""A window trains the box regressor from this IoU with an object."""
NO_TARGET_CLASS = -1

HARD_NEGATIVE_MIN_MARGIN = -0.8
HARD_NEGATIVE_NMS_IOU = 0.6
MAX_HARD_NEGATIVES = 16
MAX_HARD_NEGATIVE_CANDIDATES = 160


class SamplingBin(NamedTuple):
    """Up to `window_count` windows are sampled from those with an IoU in (min_iou, max_iou]."""

    min_iou: float
    max_iou: float
    window_count: int


OBJECT_SAMPLING_BINS = (
    SamplingBin(POSITIVE_IOU, 1, 2),
    SamplingBin(NEGATIVE_IOU, POSITIVE_IOU, 1),
    SamplingBin(REGRESSION_IOU, NEGATIVE_IOU, 2),
)
"""Sampled once per object."""
BACKGROUND_SAMPLING_BINS = (
    SamplingBin(0.15, REGRESSION_IOU, 10),
    SamplingBin(0, 0.15, 5),
    SamplingBin(-1, 0, 4),
)
"""Sampled once per image. Negatives that partly overlap an object train localization, so they dominate."""


class WindowTargets(NamedTuple):
    """The training targets of N windows.

    Attributes:
        labels: (N, classes) int8 `POSITIVE`, `NEGATIVE` or `IGNORED`.
        target_class_ids: (N,) class of the object to which a window is regressed, or `NO_TARGET_CLASS`.
        box_deltas: (N, 4) float32 regression targets.
    """

    labels: np.ndarray
    target_class_ids: np.ndarray
    box_deltas: np.ndarray


def sample_windows(
    ground_truth: GroundTruth, windows_xyxy: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (M, 4) xyxy training windows: the objects' boxes, and proposals stratified by IoU with them."""
    objects_xyxy = ground_truth.exclude_difficult().boxes_xyxy
    iou_matrix = compute_box_iou(objects_xyxy, windows_xyxy)
    strata = [
        (object_ious, sampling_bin) for object_ious in iou_matrix for sampling_bin in OBJECT_SAMPLING_BINS
    ]
    strata += [(iou_matrix.max(0, initial=0), sampling_bin) for sampling_bin in BACKGROUND_SAMPLING_BINS]
    sampled_xyxy = [objects_xyxy]
    for ious, (min_iou, max_iou, window_count) in strata:
        eligible_xyxy = windows_xyxy[(ious > min_iou) & (ious <= max_iou)]
        sampled_xyxy.append(rng.permutation(eligible_xyxy)[:window_count])
    return np.concatenate(sampled_xyxy)


def mine_hard_negatives(
    ground_truth: GroundTruth, class_names: Sequence[str], windows_xyxy: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return the (M, 4) windows with the highest margin for a class of which they are negatives.

    `margins` is (N, classes). Near-duplicate windows are suppressed.
    """
    is_negative = assign_labels(ground_truth, class_names, windows_xyxy) == NEGATIVE
    negative_margins = np.where(is_negative, margins, -np.inf).max(1)
    candidate_indices = np.argsort(-negative_margins)[:MAX_HARD_NEGATIVE_CANDIDATES]
    candidate_indices = candidate_indices[negative_margins[candidate_indices] > HARD_NEGATIVE_MIN_MARGIN]
    candidates_xyxy = windows_xyxy[candidate_indices]
    iou_matrix = compute_box_iou(candidates_xyxy, candidates_xyxy)
    kept_indices = apply_nms(iou_matrix, negative_margins[candidate_indices], HARD_NEGATIVE_NMS_IOU)
    return candidates_xyxy[kept_indices[:MAX_HARD_NEGATIVES]]


def assign_labels(
    ground_truth: GroundTruth, class_names: Sequence[str], windows_xyxy: np.ndarray
) -> np.ndarray:
    """Return (N, classes) int8 labels. A window on a difficult object is neither positive nor negative."""
    is_object_class = ground_truth.class_names[:, None] == np.array(class_names)
    ious = compute_box_iou(windows_xyxy, ground_truth.boxes_xyxy)[..., None] * is_object_class
    is_positive = ious[:, ~ground_truth.is_difficult].max(1, initial=0) >= POSITIVE_IOU
    is_negative = ious.max(1, initial=0) < NEGATIVE_IOU
    return np.select([is_positive, is_negative], [POSITIVE, NEGATIVE], IGNORED).astype(np.int8)


def compute_targets(
    ground_truth: GroundTruth, class_names: Sequence[str], windows_xyxy: np.ndarray
) -> WindowTargets:
    """Return the targets of (N, 4) windows. A window is regressed to the object that it overlaps most."""
    labels = assign_labels(ground_truth, class_names, windows_xyxy)
    objects = ground_truth.exclude_difficult()
    if not len(objects.boxes_xyxy):
        window_count = len(windows_xyxy)
        zero_deltas = np.zeros((window_count, 4), np.float32)
        return WindowTargets(labels, np.full(window_count, NO_TARGET_CLASS), zero_deltas)
    iou_matrix = compute_box_iou(windows_xyxy, objects.boxes_xyxy)
    object_indices = iou_matrix.argmax(1)
    object_class_ids = np.array([class_names.index(name) for name in objects.class_names])
    has_target = iou_matrix.max(1) >= REGRESSION_IOU
    target_class_ids = np.where(has_target, object_class_ids[object_indices], NO_TARGET_CLASS)
    box_deltas = encode_box_deltas(windows_xyxy, objects.boxes_xyxy[object_indices])
    return WindowTargets(labels, target_class_ids, box_deltas)
