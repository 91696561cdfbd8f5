import math
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from movseg.benchmarks.metrics import (
    compute_boundary_f_measure,
    compute_davis_statistics,
    compute_iou,
    compute_region_overlaps,
    score_regions,
)


def make_box_mask(top, left, height, width, shape=(480, 854)):
    mask = np.zeros(shape, bool)
    mask[top : top + height, left : left + width] = True
    return mask


def test_compute_iou_divides_intersection_by_union():
    assert compute_iou(make_box_mask(0, 0, 10, 20), make_box_mask(0, 10, 10, 20)) == pytest.approx(1 / 3)


@pytest.mark.parametrize("metric", [compute_iou, compute_boundary_f_measure])
def test_metric_is_1_for_two_empty_masks_and_0_for_one(metric):
    empty, square = make_box_mask(0, 0, 0, 0), make_box_mask(5, 5, 9, 9)
    assert [metric(empty, empty), metric(empty, square), metric(square, empty)] == [1, 0, 0]


def test_boundary_tolerance_is_8_pixels_at_480p():
    ground_truth = make_box_mask(0, 0, 480, 400)
    assert compute_boundary_f_measure(make_box_mask(0, 0, 480, 408), ground_truth) == 1
    assert compute_boundary_f_measure(make_box_mask(0, 0, 480, 409), ground_truth) == 0


def compute_reference_f_measure(mask, ground_truth):
    """Implement the definition with point distances, without cropping or dilation."""

    def list_boundary_points(image):
        points = []
        for y, x in np.ndindex(image.shape):
            if (image[y : y + 2, x : x + 2] != image[y, x]).any():
                points.append((y, x))
        return np.array(points)

    predicted_points, true_points = list_boundary_points(mask), list_boundary_points(ground_truth)
    if not (len(predicted_points) and len(true_points)):
        return float(len(predicted_points) == len(true_points))
    is_match = np.linalg.norm(predicted_points[:, None] - true_points, axis=2) <= math.ceil(
        0.008 * math.hypot(*mask.shape)
    )
    precision, recall = is_match.any(axis=1).mean(), is_match.any(axis=0).mean()
    return 2 * precision * recall / (precision + recall or 1)


SHAPE = (6, 130)
boxes = st.tuples(st.integers(0, 5), st.integers(0, 129), st.integers(0, 6), st.integers(0, 130))
masks = st.lists(boxes, min_size=1, max_size=3).map(
    lambda boxes: np.any([make_box_mask(*box, SHAPE) for box in boxes], 0)
)


@given(masks, masks)
def test_boundary_f_measure_matches_reference_implementation(mask, ground_truth):
    assert compute_boundary_f_measure(mask, ground_truth) == pytest.approx(
        compute_reference_f_measure(mask, ground_truth)
    )


def test_davis_recall_counts_scores_above_one_half():
    assert compute_davis_statistics([0.5, 0.51, 0.1, 1])["recall"] == 0.5


@pytest.mark.parametrize(
    ("scores", "expected_decay"),
    [([70], 0), ([90, 80, 70, 60, 50], 85 - 55), ([90, 80, 40, 0, 0, 30, 10], 70 - 20)],
)
def test_davis_decay_is_first_quartile_minus_last_quartile(scores, expected_decay):
    assert compute_davis_statistics(scores)["decay"] == pytest.approx(expected_decay)


def test_compute_region_overlaps_sums_weights_outside_and_inside_mask():
    mask, region_ids = np.array([[0, 1, 1, 1]], bool), np.array([[0, 0, 2, 2]])
    overlaps = compute_region_overlaps(mask, region_ids, np.array([[1, 0.5, 1, 0.25]]), 4)
    assert overlaps.tolist() == [[1, 0.5], [0, 0], [0, 1.25], [0, 0]]


@pytest.mark.parametrize(
    ("overlaps", "expected_scores"),
    [
        pytest.param([[90, 0], [0, 10]], (1, 1, 1, 1), id="exact"),
        pytest.param([[90, 0], [0, 0], [0, 10]], (1, 1, 1, 1), id="invisible region"),
        pytest.param([[90, 0], [10, 0]], ((0.9 + 1) / 2, 0.5, 0, 1), id="empty masks"),
        pytest.param([[60, 0], [0, 30], [0, 10]], (2.75 / 3, 2 / 3, 1, 2), id="merged objects"),
        pytest.param([[80, 10], [5, 5]], ((80 / 85 + 1 / 3) / 2, (8 / 9 + 0.5) / 2, 0, 1), id="imprecise"),
        pytest.param([[70, 30]], (1, 0.7, 0, 0), id="no object"),
        pytest.param([[0, 0]], (0, 0, 0, 0), id="zero weight"),
    ],
)
def test_score_regions_averages_over_regions(overlaps, expected_scores):
    assert astuple(score_regions(np.array(overlaps, float))) == pytest.approx(expected_scores)


@given(st.integers(0, 10**6), arrays(bool, st.tuples(st.integers(1, 5), st.just(2))))
def test_score_regions_is_invariant_to_permutations(seed, has_overlap):
    rng = np.random.default_rng(seed)
    overlaps = rng.uniform(1, 100, has_overlap.shape) * has_overlap
    scores = score_regions(overlaps)
    assert 0 <= scores.precision <= 1 and 0 <= scores.recall <= 1
    assert scores.extracted_object_count <= scores.visible_object_count
    assert astuple(score_regions(rng.permutation(overlaps)[:, ::-1])) == pytest.approx(astuple(scores))
