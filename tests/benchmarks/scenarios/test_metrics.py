import numpy as np
import pytest

from movseg.benchmarks.scenarios import metrics
from movseg.benchmarks.scenarios.clips import STOPPED_FRAME_INDICES
from movseg.benchmarks.scenarios.rendering import STATIC_OBJECT_LABEL

LABELS = np.zeros((100, 100), np.int8)
LABELS[20:30, 20:30], LABELS[60:70, 60:70], LABELS[90:, :10] = 1, 2, STATIC_OBJECT_LABEL
EXACT, HALF, EMPTY, FULL = (
    (mask, LABELS) for mask in (LABELS > 0, LABELS == 1, LABELS > 2, np.ones(LABELS.shape, bool))
)


@pytest.mark.parametrize(
    ("metric", "predictions", "expected_score"),
    [
        (metrics.compute_false_positive_rate, [EXACT, EMPTY], 1),
        (metrics.compute_distractor_error_rate, [EXACT, EXACT, EXACT, FULL], 25),
        (metrics.compute_object_recall, [EXACT, HALF, HALF], 50),
        (metrics.compute_object_recall, [FULL], 0),
        (metrics.compute_frame_recall, [HALF, HALF, EMPTY, FULL], 50),
        (
            metrics.compute_stopped_iou,
            [HALF if index in STOPPED_FRAME_INDICES else EMPTY for index in range(80)],
            50,
        ),
        (metrics.compute_max_iou_change, [EXACT, EXACT, HALF, EXACT], 50),
        (metrics.compute_max_iou_change, [EMPTY, EMPTY], 100),
    ],
)
def test_metric_returns_expected_score(metric, predictions, expected_score):
    assert metric(predictions) == pytest.approx(expected_score)


def test_shot_independence_is_0_if_joining_changes_one_mask():
    assert metrics.compute_shot_independence([HALF, EXACT, EXACT], [HALF], [EXACT, EXACT]) == 100
    assert metrics.compute_shot_independence([HALF, HALF, EXACT], [HALF], [EXACT, EXACT]) == 0


def test_iou_drop_is_signed_and_iou_difference_is_absolute():
    assert metrics.compute_iou_drop([EXACT], [EXACT, HALF]) == 25
    assert metrics.compute_iou_drop([EXACT, HALF], [EXACT]) == -25
    assert metrics.compute_absolute_iou_difference([EXACT, HALF], [EXACT]) == 25
