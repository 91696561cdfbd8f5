import numpy as np
import pytest

from movseg.detection.evaluation import GroundTruth, compute_average_precision, evaluate_detections
from movseg.detection.postprocessing import ScoredBoxes


@pytest.mark.parametrize(
    ("is_true_positive", "object_count", "expected"),
    [
        ([1, 1], 2, (1, 1)),
        ([], 2, (0, 0)),
        ([1, 0, 0, 1, 1], 4, ((3 + 5 * 0.6) / 11, (1 + 0.6 + 0.6) / 4)),
        ([1, 1, 1], 10, (4 / 11, 0.3)),
    ],
)
def test_compute_average_precision_matches_closed_form_values(is_true_positive, object_count, expected):
    actual = compute_average_precision(np.array(is_true_positive, bool), object_count)
    assert actual == pytest.approx(100 * np.array(expected))


def test_evaluate_detections_penalizes_duplicates_and_ignores_difficult_objects_and_other_classes():
    first, second, difficult = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]
    ground_truth = GroundTruth(
        np.array(["cat"] * 3), np.array([first, second, difficult]), np.array([False, False, True])
    )
    boxes_xyxy = np.array([second, difficult, first, first, second])
    boxes = ScoredBoxes(boxes_xyxy, np.array([1, 0, 0, 0, 0]), np.zeros((5, 2)))
    ap_per_class = evaluate_detections([ground_truth], ("cat", "dog"), [boxes], [np.array([5, 4, 3, 2, 1])])
    assert list(ap_per_class) == ["cat"]
    assert ap_per_class["cat"].ap_2010 == pytest.approx(100 * (1 + 2 / 3) / 2)
