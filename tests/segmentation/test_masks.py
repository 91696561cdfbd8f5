import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from movseg.segmentation.base import FramePrediction
from movseg.segmentation.masks import (
    LOGIT_ZERO_POINT,
    apply_threshold,
    logits_to_mask,
    probabilities_to_logits,
    quantize_logits,
)
from movseg.video.arrays import frames_from_arrays

FRAMES = list(frames_from_arrays(np.zeros((2, 20, 50, 3), np.uint8)))


@given(percentage=st.integers(1, 99))
def test_apply_threshold_selects_pixels_by_probability(percentage):
    probabilities = np.linspace(0.0005, 0.9995, 1000, dtype=np.float32).reshape(20, 50)
    prediction = FramePrediction(FRAMES[0], probabilities_to_logits(probabilities))
    (result,) = apply_threshold(percentage / 100, [prediction])
    np.testing.assert_array_equal(result.mask, probabilities >= percentage / 100)


@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([(48, 36), (90, 45), (96, 72), (24, 18), (30, 20), (97, 71), (1, 1)]),
)
def test_logits_to_mask_matches_upsampling_the_whole_frame(seed, size):
    rng = np.random.default_rng(seed)
    logits = rng.uniform(-8, -0.01, (36, 48)).astype(np.float32)
    x, y, width, height = rng.integers(0, (48, 36, 20, 20))
    logits[y : y + height, x : x + width] += 7
    upsampled = cv2.resize(quantize_logits(logits), size).astype(int)
    # The interpolation weights of a crop can differ in their last bit.
    differences = logits_to_mask(logits, size) != (upsampled >= LOGIT_ZERO_POINT)
    assert (abs(upsampled[differences] + 0.5 - LOGIT_ZERO_POINT) < 1).all()
    assert differences.sum() <= 1


def test_apply_threshold_copies_mask_for_duplicate():
    logits = np.ones((7, 9), np.float32)
    group = [FramePrediction(FRAMES[0], logits), FramePrediction(FRAMES[1], logits, is_duplicate=True)]
    first, duplicate = apply_threshold(0.5, group)
    first.mask[:] = False
    assert (duplicate.index, duplicate.is_duplicate, duplicate.moving_share) == (1, True, 1)
