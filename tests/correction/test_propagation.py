import numpy as np
import pytest

from movseg.correction.propagation import select_candidate
from movseg.segmentation.sam_refiner.predictor import SamPrediction


@pytest.mark.parametrize(
    ("action", "predicted_ious", "expected_area"),
    [
        ("include", (0.9, 0.8, 0.1), 20),
        ("exclude", (0.9, 0.8, 0.1), 20),
        ("include", (0.2, 0.5, 0.1), 20),
        ("exclude", (0.2, 0.5, 0.1), 5),
    ],
)
def test_select_candidate_takes_largest_plausible_mask_unless_exclusion_is_ambiguous(
    action, predicted_ious, expected_area
):
    candidates = [
        SamPrediction((area - np.arange(100.0)) / 50, np.zeros(1), predicted_iou)
        for area, predicted_iou in zip((5, 20, 90), predicted_ious, strict=True)
    ]
    assert np.count_nonzero(select_candidate(candidates, action).logits > 0) == expected_area


@pytest.mark.parametrize("action", ["include", "exclude"])
@pytest.mark.parametrize(("person_iou", "expected_area"), [(0.35, 60), (0.1, 20)])
def test_select_candidate_prefers_stable_whole_object_to_confident_part(action, person_iou, expected_area):
    shirt = SamPrediction(20 - np.arange(100.0), np.zeros(1), 0.9)
    person = SamPrediction(60 - np.arange(100.0), np.zeros(1), person_iou)
    assert np.count_nonzero(select_candidate([shirt, person], action).logits > 0) == expected_area
