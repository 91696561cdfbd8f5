import numpy as np
import pytest

from movseg.detection.evaluation import GroundTruth
from movseg.detection.postprocessing import ScoredBoxes, rescore_with_context
from movseg.training.detector.sampling import WindowTargets

solvers = pytest.importorskip("movseg.training.detector.solvers")
svm = pytest.importorskip("sklearn.svm")


def make_batch_source(features, **targets):
    arrays = [targets.get(name, np.zeros(len(features))) for name in WindowTargets._fields]

    def iter_batches():
        for start in range(0, len(features), 50):
            rows = slice(start, start + 50)
            yield features[rows].copy(), WindowTargets(*(array[rows] for array in arrays))

    return iter_batches


def test_fit_svms_agrees_with_liblinear():
    rng = np.random.default_rng(0)
    features = rng.normal(1, 1, (400, 8)).astype(np.float32)
    labels = np.where(features[:, 0] - features[:, 1] + rng.normal(size=400) > 1, 1, -1)
    weights, bias = solvers.fit_svms(make_batch_source(features, labels=labels[:, None]), 1, 120, 0.1)
    class_weights = {1: solvers.POSITIVE_WEIGHT, -1: 1}
    reference = svm.LinearSVC(C=1 / (0.1 * 400), class_weight=class_weights, intercept_scaling=100)
    expected_margins = reference.fit(features, labels).decision_function(features)
    assert features @ weights[:, 0] + bias == pytest.approx(expected_margins, abs=0.1)


def test_fit_regressors_recovers_a_different_model_for_each_class():
    features = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
    class_ids = np.arange(400) % 2
    box_deltas = features * np.where(class_ids, 0.1, -0.05).astype(np.float32)[:, None]
    iter_batches = make_batch_source(features, target_class_ids=class_ids, box_deltas=box_deltas)
    weights, _ = solvers.fit_regressors(iter_batches, 2, 60)
    assert weights == pytest.approx(np.hstack([-0.05 * np.eye(4), 0.1 * np.eye(4)]), abs=0.01)


def test_fit_context_model_is_calibrated_on_its_training_boxes():
    box_xyxy = np.array([[0, 0, 10, 10]])
    is_difficult = np.array([False])
    ground_truths = [GroundTruth(np.array([name]), box_xyxy, is_difficult) for name in ["cat"] * 3 + ["dog"]]
    boxes = ScoredBoxes(box_xyxy, np.array([0]), np.array([[0.2, -1]]))
    weights = solvers.fit_context_model(ground_truths * 100, ("cat", "dog"), [boxes] * 400)
    assert rescore_with_context(boxes, weights) == pytest.approx([0.75], abs=0.02)
