import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.concurrency import CpuLimiter
from movseg.segmentation.deduplication import group_duplicate_frames, is_near_duplicate
from movseg.segmentation.preprocessing import FramePyramid, preprocess_frames
from movseg.video.arrays import frames_from_arrays
from tests.scenes import draw_object, make_background

SIZE = (854, 480)
BACKGROUND = make_background(SIZE)


def simulate_capture(image, seed, gain=1.0, shift=0.0):
    transform = np.float32([[1, 0, shift], [0, 1, 0]])
    shifted = cv2.warpAffine(image, transform, SIZE, borderMode=cv2.BORDER_REFLECT)
    noise = np.random.default_rng(seed).normal(0, 4, (*SIZE[::-1], 1))
    return FramePyramid.from_image(np.clip(gain * shifted + noise, 0, 255).astype(np.uint8), (32, 18))


@settings(max_examples=15)
@given(gain=st.floats(0.9, 1.1), shift=st.floats(-0.7, 0.7))
def test_is_near_duplicate_tolerates_noise_exposure_drift_and_jitter(gain, shift):
    assert is_near_duplicate(simulate_capture(BACKGROUND, 0), simulate_capture(BACKGROUND, 1, gain, shift))


@settings(max_examples=15)
@given(st.integers(0, 780), st.integers(0, 400), st.sampled_from([(16, 30), (16, -30), (64, 8), (64, -8)]))
def test_is_near_duplicate_detects_small_or_low_contrast_object(x, y, size_and_contrast):
    side_length, contrast = size_and_contrast
    image = BACKGROUND.astype(int)
    image[y : y + side_length, x : x + side_length] += contrast
    image = image.clip(0, 255).astype(np.uint8)
    assert not is_near_duplicate(simulate_capture(BACKGROUND, 0), simulate_capture(image, 1))


def test_near_duplicate_is_decoded_separately_when_group_has_foreground(segmenter):
    images = [BACKGROUND.copy() for _ in range(16)]
    x_positions = [*range(200, 289, 8), 288, 289, 290, 290]
    for image, x in zip(images, x_positions, strict=True):
        draw_object(image, (x, 240), 60, 0)
    images[13] = cv2.convertScaleAbs(images[12], alpha=1.1)
    limiter = CpuLimiter(1)
    groups = list(
        group_duplicate_frames(preprocess_frames(frames_from_arrays(images), 576, limiter), limiter)
    )
    assert [frame.index for frame in groups[11].frames[:3]] == [11, 12, 13]

    results = list(segmenter.run(frames_from_arrays(images)))
    assert [result.index for result in results] == list(range(16))
    assert [result.is_duplicate for result in results[11:14]] == [False, True, False]
    assert results[13].mask[240, 288]
    assert results[12].logits is results[11].logits
    assert not np.array_equal(results[13].logits, results[12].logits)
