import numpy as np

from movseg.detection.evaluation import NEGATIVE, GroundTruth
from movseg.training.detector.sampling import compute_targets, mine_hard_negatives, sample_windows

CLASS_NAMES = ("cat", "dog")
OBJECTS_XYXY = np.array([[0, 0, 10, 10], [20, 0, 30, 10]], np.float32)
GROUND_TRUTH = GroundTruth(np.array(CLASS_NAMES), OBJECTS_XYXY, is_difficult=np.array([False, True]))
WINDOWS_XYXY = np.array(
    [[0, 0, 10, 8], [0, 0, 10, 5.5], [0, 0, 10, 3], OBJECTS_XYXY[1], [0, 0, 10, 3.1]], np.float32
)


def test_compute_targets_labels_object_parts_negative_and_ignores_difficult_objects():
    targets = compute_targets(GROUND_TRUTH, CLASS_NAMES, WINDOWS_XYXY[:4])
    assert targets.labels.tolist() == [[1, -1], [0, -1], [-1, -1], [-1, 0]]
    assert targets.target_class_ids.tolist() == [0, 0, -1, -1]
    assert targets.box_deltas[0].tolist() == [0, 0, 0, 0.25]


def test_mine_hard_negatives_returns_only_distinct_false_positives():
    margins = np.array([[2, -2], [2, -2], [1, -2], [-2, 2], [0.5, -2]])
    hard_negatives_xyxy = mine_hard_negatives(GROUND_TRUTH, CLASS_NAMES, WINDOWS_XYXY, margins)
    assert hard_negatives_xyxy.tolist() == [WINDOWS_XYXY[2].tolist()]


def test_sample_windows_returns_negatives_for_an_image_without_objects():
    ground_truth = GroundTruth(np.array([], str), OBJECTS_XYXY[:0], np.array([], bool))
    windows_xyxy = sample_windows(ground_truth, WINDOWS_XYXY, np.random.default_rng(0))
    labels = compute_targets(ground_truth, CLASS_NAMES, windows_xyxy).labels
    assert labels.size
    assert (labels == NEGATIVE).all()
