import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.detection.boxes import apply_nms, decode_box_deltas, encode_box_deltas
from movseg.image.boxes import compute_box_iou


def sample_boxes_xyxy(rng, box_count):
    top_left = rng.uniform(0, 50, (box_count, 2))
    return np.hstack([top_left, top_left + rng.uniform(5, 50, (box_count, 2))])


def test_compute_box_iou_treats_coordinates_as_edges():
    others_xyxy = np.array([[0, 0, 10, 10], [5, 0, 15, 10], [10, 0, 20, 10], [20, 20, 30, 30]])
    assert compute_box_iou(others_xyxy[:1], others_xyxy)[0] == pytest.approx([1, 1 / 3, 0, 0])


def test_apply_nms_keeps_negative_scores_and_ignores_suppressed_boxes():
    chain_xyxy = np.array([[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10]])
    kept_indices = apply_nms(compute_box_iou(chain_xyxy, chain_xyxy), np.array([-3, -2, -1]), 0.3)
    assert kept_indices.tolist() == [2, 0]


@given(st.integers(0, 1000))
def test_decode_box_deltas_inverts_encode_box_deltas(seed):
    rng = np.random.default_rng(seed)
    windows_xyxy, targets_xyxy = sample_boxes_xyxy(rng, 5), sample_boxes_xyxy(rng, 5)
    box_deltas = encode_box_deltas(windows_xyxy, targets_xyxy)
    assert decode_box_deltas(windows_xyxy, box_deltas, (100, 100)) == pytest.approx(targets_xyxy, abs=1e-4)


@given(st.integers(0, 1000))
def test_decode_box_deltas_returns_nonempty_boxes_inside_the_image(seed):
    rng = np.random.default_rng(seed)
    boxes_xyxy = decode_box_deltas(sample_boxes_xyxy(rng, 5), rng.normal(0, 5, (5, 4)), (100, 80))
    assert (boxes_xyxy >= 0).all()
    assert (boxes_xyxy[:, 2:] <= (100, 80)).all()
    assert (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all()
