"""A fake detector for track classification."""

from types import SimpleNamespace

import numpy as np

CLASS_NAMES = ("bus", "car", "person")


class FakeDetector:
    model = SimpleNamespace(class_names=CLASS_NAMES)

    def __init__(self, *_):
        pass


def install_fake_detector(monkeypatch):
    """From frame 6, classify a blob that is wider than tall as a car, and any other as background.

    Returns:
        A list that receives the frame index of each evaluation.
    """
    frame_indices = []

    def classify_blob(detector, frame, blob):
        frame_indices.append(frame.index)
        _, _, width, height = blob.box_xywh
        is_car = frame.index >= 6 and width > height
        return np.where(np.array(CLASS_NAMES) == "car", 1.5 * is_car - 1, -1)

    monkeypatch.setattr("movseg.tracking.classifier.classify_blob", classify_blob)
    monkeypatch.setattr("movseg.detection.detector.Detector", FakeDetector)
    return frame_indices
