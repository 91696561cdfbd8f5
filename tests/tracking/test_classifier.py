import numpy as np
import pytest

from movseg.detection.detector import Detector
from movseg.tracking.blobs import Blob
from movseg.tracking.classifier import (
    FRAMES_PER_EVALUATION,
    MAX_EVALUATION_BURST,
    MIN_MARGIN,
    TrackClassifier,
    classify_blob,
)
from movseg.video.frame import Frame
from tests.tracking.fakes import FakeDetector, install_fake_detector
from tests.tracking.scenes import make_object

IMAGE = np.zeros((8, 8, 3), np.uint8)
WIDE_BLOB = Blob(1, 1, np.ones((20, 40), bool))


@pytest.mark.parametrize(
    ("category", "margins", "expected"),
    [
        ("other", (0, -1, -2), "bus"),
        ("other", (0, -0.1, -2), "unknown"),
        ("other", (-0.7, -2, -2), "unknown"),
        ("vehicle", (-0.7, -2, 1), "bus"),
        ("animal", (1, -2, -2), "unknown"),
        ("person", (1, -2, -2), "person"),
    ],
)
def test_label_requires_min_margin_and_min_top2_margin_within_category(
    monkeypatch, category, margins, expected
):
    monkeypatch.setattr("movseg.tracking.classifier.classify_blob", lambda *_: np.array(margins))
    classifier = TrackClassifier(FakeDetector())
    classifier.update_scores(Frame(0, "", 0, (8, 8), IMAGE), [make_object(1, WIDE_BLOB, category)])
    assert classifier.get_labels() == {1: expected}


def test_evaluation_count_is_bounded_in_crowded_scene(monkeypatch):
    evaluations = install_fake_detector(monkeypatch)
    classifier = TrackClassifier(FakeDetector())
    objects = [make_object(track_id, WIDE_BLOB) for track_id in range(100)]
    for index in range(120):
        classifier.update_scores(Frame(index, "", index, (8, 8), IMAGE), objects)
    assert MAX_EVALUATION_BURST < len(evaluations) <= MAX_EVALUATION_BURST + 120 / FRAMES_PER_EVALUATION
    assert classifier.get_label(99) == "unknown"
    assert "car" in classifier.get_labels().values()


def test_classify_blob_depends_on_mask_and_rejects_noise_with_default_detector():
    detector = Detector(None, "cpu", None)
    image = np.random.default_rng(0).integers(0, 256, (72, 128, 3), np.uint8)
    frame = Frame(0, "", 0, (256, 144), image)
    square_mask = np.ones((80, 80), bool)
    ring_mask = np.pad(np.zeros((60, 60), bool), 10, constant_values=True)
    masks = square_mask, ring_mask, np.ones((1, 1), bool)
    margins = [classify_blob(detector, frame, Blob(175, 63, mask)) for mask in masks]
    assert np.max(margins) < MIN_MARGIN
    assert not np.allclose(margins[0], margins[1], atol=0.005)
