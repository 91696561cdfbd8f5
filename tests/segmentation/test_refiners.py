import cv2
import numpy as np
import pytest

from movseg.benchmarks.metrics import compute_iou
from movseg.errors import SetupError
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.masks import apply_threshold
from movseg.segmentation.refiners import load_refiner
from movseg.video.arrays import frames_from_arrays

GROUND_TRUTH = np.pad(np.ones((80, 100), bool), [(80, 80), (100, 120)])
IMAGE = np.where(GROUND_TRUTH[..., None], (220, 40, 40), (30, 90, 60)).astype(np.uint8)
SHIFTED_LOGITS = cv2.GaussianBlur(np.roll(GROUND_TRUTH, 2, (0, 1)) * np.float32(8) - 4, (0, 0), 4)


@pytest.fixture(params=["guided", "crf"])
def refiner(request):
    if request.param == "crf":
        pytest.importorskip("pydensecrf")
    return load_refiner(request.param)


def refine_and_threshold(refiner, logits, threshold):
    (frame,) = frames_from_arrays([IMAGE])
    (result,) = apply_threshold(threshold, [FramePrediction(frame, refiner.refine_frame(logits, IMAGE))])
    return result


def test_refiner_aligns_mask_with_image_edges(refiner):
    coarse_iou = compute_iou(SHIFTED_LOGITS > 0, GROUND_TRUTH)
    refined_iou = compute_iou(refiner.refine_frame(SHIFTED_LOGITS, IMAGE) > 0, GROUND_TRUTH)
    assert refined_iou > coarse_iou + 0.02


def test_refiner_adds_no_foreground_to_empty_frame(refiner):
    rng = np.random.default_rng(0)
    logits = rng.uniform(-9, -1, (36, 64)).astype(np.float32)
    assert refiner.refine_frame(logits, rng.integers(256, size=(72, 128, 3), dtype=np.uint8)).max() < 0


@pytest.mark.parametrize(("probability", "expected_fraction"), [(0.02, 0), (0.19, 0), (0.21, 1)])
def test_low_threshold_applies_to_true_probability_in_empty_frame(refiner, probability, expected_fraction):
    logits = np.full((36, 64), np.log(probability / (1 - probability)), np.float32)
    assert refine_and_threshold(refiner, logits, threshold=0.2).moving_share == expected_fraction


def test_refined_logits_are_uncertain_only_near_boundary(refiner):
    logits = refine_and_threshold(refiner, SHIFTED_LOGITS, threshold=0.5).logits
    boundary_band = cv2.morphologyEx(GROUND_TRUTH.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((17, 17))) > 0
    assert np.where(GROUND_TRUTH, logits, -logits)[~boundary_band].min() >= 1.9


def test_load_refiner_names_missing_extra(monkeypatch):
    monkeypatch.setattr("movseg.extras.find_spec", lambda name: None)
    with pytest.raises(SetupError, match="needs the extra `crf`"):
        load_refiner("crf")
