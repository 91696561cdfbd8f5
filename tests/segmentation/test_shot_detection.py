from itertools import pairwise

import cv2
import numpy as np
import pytest

from movseg.segmentation.deduplication import FrameGroup
from movseg.segmentation.flow_estimation import estimate_bidirectional_flow
from movseg.segmentation.motion import PairwiseFlow
from movseg.segmentation.preprocessing import FramePyramid
from movseg.segmentation.shot_detection import find_static_pixels, split_at_shot_boundary
from tests.scenes import make_background


def detect_boundaries(*images):
    groups = [FrameGroup([], FramePyramid.from_image(image, (32, 18))) for image in images]
    pairs = (estimate_bidirectional_flow(None, pair) for pair in pairwise(groups))
    return [split_at_shot_boundary(pair).forward_flow is None for pair in pairs]


@pytest.mark.parametrize("seed", range(4))
def test_shot_detection_splits_unrelated_images(seed):
    first, second = make_background((480, 270), seed), make_background((480, 270), seed + 10)
    assert detect_boundaries(first, first, second, second, first) == [False, True, False, True]


def make_burst_still(x, y, seed):
    """Return a noisy, textureless road with a large textured object."""
    image = np.random.default_rng(seed).normal(100, 3, (270, 480, 3)).astype(np.uint8)
    image[y : y + 130, x : x + 100] = 2 * (make_background((100, 130), seed) // 2) ^ 128
    return image


def test_stills_of_a_fixed_camera_are_one_shot_with_zero_background_flow():
    images = [make_burst_still(60, 10, 0), make_burst_still(190, 130, 1)]
    assert detect_boundaries(*images) == [False]
    first, second = (FrameGroup([], FramePyramid.from_image(image, (32, 18))) for image in images)
    estimate_bidirectional_flow(None, (first, second))
    assert second.follows_failed_flow
    assert not first.forward_flow.flow[:, 85:].any()


def test_find_static_pixels_does_not_count_black_bars():
    images = [np.pad(make_background((200, 270), seed), [(0, 0), (140, 140), (0, 0)]) for seed in (0, 10)]
    first, second = (FramePyramid.from_image(image, (32, 18)).gray_image for image in images)
    assert find_static_pixels(PairwiseFlow.estimate(first, second)) is None


def test_shot_detection_ignores_fast_pan_flash_and_dark_noise():
    panorama = make_background((540, 270))
    assert detect_boundaries(panorama[:, :480], panorama[:, 30:510]) == [False]
    assert detect_boundaries(panorama, cv2.add(panorama, (50, 50, 50))) == [False]
    assert detect_boundaries(*np.random.default_rng(0).integers(0, 25, (2, 270, 480, 3), np.uint8)) == [False]


def test_shot_detection_splits_at_most_once_when_pan_exceeds_flow_range():
    panorama = make_background((1000, 270))
    assert sum(detect_boundaries(*(panorama[:, x : x + 480] for x in range(0, 480, 80)))) <= 1
