"""Segmentation metrics. Masks are (H, W) bool arrays, and scores are in [0, 1]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import cv2
import numpy as np

BOUNDARY_TOLERANCE_RATIO = 0.008
"""Maximum distance between matching boundary pixels, relative to the image diagonal."""
DAVIS_RECALL_THRESHOLD = 0.5
EXTRACTED_REGION_F_THRESHOLD = 0.75
"""FBMS counts a region as extracted if its F-measure exceeds this."""


def compute_iou(mask: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the intersection over union, DAVIS's J. Two empty masks score 1."""
    union = int(np.count_nonzero(mask | ground_truth))
    return int(np.count_nonzero(mask & ground_truth)) / union if union else 1.0


def compute_f_measure(precision: float, recall: float) -> float:
    """Return the harmonic mean, or 0 if both arguments are 0."""
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def compute_boundary_f_measure(mask: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return DAVIS's contour accuracy F (Perazzi et al., CVPR 2016). Two empty masks score 1."""
    radius = math.ceil(BOUNDARY_TOLERANCE_RATIO * math.hypot(*ground_truth.shape))
    x, y, width, height = cv2.boundingRect((mask | ground_truth).astype(np.uint8))
    crop = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
    predicted_boundary = _extract_boundary(mask[crop])
    true_boundary = _extract_boundary(ground_truth[crop])
    if not (predicted_boundary.any() and true_boundary.any()):
        return float(predicted_boundary.any() == true_boundary.any())
    precision = _compute_matched_fraction(predicted_boundary, true_boundary, radius)
    recall = _compute_matched_fraction(true_boundary, predicted_boundary, radius)
    return compute_f_measure(precision, recall)


def compute_davis_statistics(frame_scores: Sequence[float]) -> dict[str, float]:
    """Return the `mean`, `recall` and `decay` of one sequence's per-frame scores."""
    scores = np.array(frame_scores)
    # Quartile boundaries are rounded half up, and each quartile includes both of its boundaries.
    first_quartile_end = int(0.25 * (len(scores) - 1) + 0.5)
    last_quartile_start = int(0.75 * (len(scores) - 1) + 0.5)
    return {
        "mean": float(scores.mean()),
        "recall": float((scores > DAVIS_RECALL_THRESHOLD).mean()),
        "decay": float(scores[: first_quartile_end + 1].mean() - scores[last_quartile_start:].mean()),
    }


@dataclass(frozen=True)
class RegionScores:
    """FBMS scores (Ochs, Malik and Brox, TPAMI 2014). The means include the background; the counts do not."""

    precision: float
    recall: float
    extracted_object_count: int
    visible_object_count: int


def compute_region_overlaps(
    mask: np.ndarray, region_ids: np.ndarray, weights: np.ndarray, region_count: int
) -> np.ndarray:
    """Return the (region_count, 2) sums of the (H, W) `weights` outside and inside `mask`, per region."""
    bin_indices = 2 * region_ids + mask
    return np.bincount(bin_indices.ravel(), weights.ravel(), 2 * region_count).reshape(region_count, 2)


def score_regions(overlaps: np.ndarray) -> RegionScores:
    """Assign the predicted background and foreground to distinct regions, maximizing the total F-measure.

    An unassigned region has precision 1 and recall 0. Empty regions and empty clusters are ignored.

    Args:
        overlaps: Sum of `compute_region_overlaps` over a sequence.
    """
    overlaps = overlaps[overlaps.any(1)][:, overlaps.any(0)]
    region_count, cluster_count = overlaps.shape
    cluster_areas, region_areas = overlaps.sum(0), overlaps.sum(1, keepdims=True)
    precision, recall = overlaps / cluster_areas, overlaps / region_areas
    f_measure = 2 * overlaps / (cluster_areas + region_areas)
    match_count = min(region_count, cluster_count)
    assignments = [
        (list(regions), list(clusters))
        for regions in permutations(range(region_count), match_count)
        for clusters in permutations(range(cluster_count), match_count)
    ]
    best_assignment = max(assignments, key=lambda assignment: f_measure[assignment].sum())
    extracted_region_count = int((f_measure[best_assignment] > EXTRACTED_REGION_F_THRESHOLD).sum())
    return RegionScores(
        precision=float(precision[best_assignment].sum() + region_count - match_count) / max(region_count, 1),
        recall=float(recall[best_assignment].sum()) / max(region_count, 1),
        extracted_object_count=max(extracted_region_count - 1, 0),
        visible_object_count=max(region_count - 1, 0),
    )


def _extract_boundary(mask: np.ndarray) -> np.ndarray:
    """Select the pixels that differ from their right, lower or lower-right neighbor."""
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return (mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:])


def _compute_matched_fraction(boundary: np.ndarray, reference_boundary: np.ndarray, radius: int) -> float:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disk = (x * x + y * y <= radius * radius).astype(np.uint8)
    return float(cv2.dilate(reference_boundary.astype(np.uint8), disk)[boundary].mean())
