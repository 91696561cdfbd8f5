import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.detection.postprocessing import (
    NMS_IOU,
    ScoredBoxes,
    apply_class_nms,
    compute_context_features,
    rescore_with_context,
    select_top_candidates,
)
from movseg.image.boxes import compute_box_iou
from tests.detection.test_boxes import sample_boxes_xyxy

TWO_BOXES = ScoredBoxes(np.zeros((2, 4)), np.array([0, 1]), np.array([[0.5, -0.25], [1.0, -2.0]]))


@given(st.integers(0, 1000))
def test_apply_class_nms_removes_exactly_the_boxes_that_overlap_a_better_kept_box_of_their_class(seed):
    rng = np.random.default_rng(seed)
    candidates = select_top_candidates(sample_boxes_xyxy(rng, 30), rng.normal(size=(30, 3)))
    kept = apply_class_nms(candidates)
    is_same_class = candidates.class_ids[:, None] == kept.class_ids
    has_lower_score = candidates.class_scores[:, None] < kept.class_scores
    overlaps = compute_box_iou(candidates.boxes_xyxy, kept.boxes_xyxy) > NMS_IOU
    is_suppressed = (is_same_class & has_lower_score & overlaps).any(1)
    assert len(candidates.class_ids) == 90
    assert sorted(candidates.class_scores[~is_suppressed]) == sorted(kept.class_scores)


def test_compute_context_features_keeps_the_column_order_of_stored_weights():
    assert compute_context_features(TWO_BOXES).tolist() == [
        [0.5, 1.5, 0.75, 1.5, 1, 1.5, 0],
        [-2, 0, 2, 0, 1, 1.5, 0],
    ]


def test_rescore_with_context_applies_the_sigmoid_with_each_class_weights():
    context_weights = np.zeros((2, 7))
    context_weights[:, 0] = 2, 1000
    assert rescore_with_context(TWO_BOXES, context_weights) == pytest.approx([1 / (1 + np.exp(-1)), 0])
