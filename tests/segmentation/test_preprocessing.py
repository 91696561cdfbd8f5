import cv2
import numpy as np
import pytest

from movseg.concurrency import CpuLimiter
from movseg.segmentation.motion import PairwiseFlow
from movseg.segmentation.preprocessing import (
    FramePyramid,
    estimate_exposure_ratio,
    match_exposure,
    preprocess_frames,
)
from movseg.video.arrays import frames_from_arrays
from tests.scenes import make_background

RAMP = np.broadcast_to(np.linspace(0, 1, 512)[:, None], (288, 512, 3))


@pytest.mark.parametrize(("max_level", "expected"), [(255, 255), (180, 180), (80, 172), (30, 90), (0, 0)])
def test_pyramid_amplifies_only_dark_images_up_to_max_gain(max_level, expected):
    image = (max_level * RAMP).astype(np.uint8)
    pyramid = FramePyramid.from_image(image, (32, 18))
    assert int(pyramid.decoder_image.max()) == pytest.approx(expected, abs=4)
    assert pyramid.get_backbone_input(image).max() == pyramid.decoder_image.max()


@pytest.mark.parametrize("gain", [0.3, 0.7, 1.3, 1.8])
def test_compensated_exposure_change_gives_zero_flow(gain):
    source = make_background((256, 144))[..., 1]
    target = cv2.convertScaleAbs(source, alpha=gain)
    exposure_ratio = estimate_exposure_ratio(source, target)
    assert exposure_ratio == pytest.approx(1 / gain, rel=0.03)
    assert np.abs(PairwiseFlow.estimate(source, target, exposure_ratio).flow).mean() < 0.05


@pytest.mark.parametrize("offset", [-90, 110])
def test_match_exposure_compensates_an_offset_that_clips(offset):
    image = make_background((256, 144))[..., 1]
    shifted = np.clip(image.astype(int) + offset, 0, 255).astype(np.uint8)
    for pair in ((image, shifted), (shifted, image)):
        for matched in match_exposure(*pair, estimate_exposure_ratio(*pair)):
            np.testing.assert_array_equal(matched, shifted)


def test_estimate_exposure_ratio_ignores_new_bright_object():
    source = make_background((256, 144))[..., 1]
    target = source.copy()
    target[:, :100] = 230
    assert estimate_exposure_ratio(source, target) == 1


@pytest.mark.parametrize(
    ("size", "expected_grid_size"),
    [((854, 480), (32, 18)), ((1080, 1920), (18, 32)), ((500, 500), (24, 24)), ((4000, 10), (96, 6))],
)
def test_preprocess_frames_matches_grid_to_aspect_ratio(size, expected_grid_size):
    frames = frames_from_arrays([np.zeros((*size[::-1], 3), np.uint8)])
    ((_, pyramid),) = preprocess_frames(frames, 576, CpuLimiter(1))
    assert pyramid.grid_size == expected_grid_size
