import cv2
import numpy as np
import pytest

from movseg.segmentation.background import (
    MAX_IMAGE_COUNT,
    MIN_IMAGE_COUNT,
    UNKNOWN_DEVIATION,
    estimate_background,
    validate_background,
)
from tests.scenes import make_background


@pytest.mark.parametrize("image_count", range(MIN_IMAGE_COUNT, MAX_IMAGE_COUNT + 1))
def test_estimate_background_returns_upper_median_and_median_deviation(image_count):
    images = np.random.default_rng(image_count).integers(0, 256, (image_count, 5, 7, 3), np.uint8)
    original_images = images.copy()
    median = np.sort(images, 0)[image_count // 2]
    deviations = [cv2.cvtColor(cv2.absdiff(image, median), cv2.COLOR_RGB2GRAY) for image in images]
    expected = np.dstack([median, np.sort(deviations, 0)[image_count // 2]])
    np.testing.assert_array_equal(estimate_background(list(images)), expected, strict=True)
    np.testing.assert_array_equal(images, original_images)


def test_estimate_background_removes_a_passing_object():
    scene = make_background((64, 16))
    images = [scene.copy() for _ in range(14)]
    for index, image in enumerate(images):
        image[4:12, 4 * index : 4 * index + 8] = 255
    background = estimate_background(images)
    np.testing.assert_array_equal(background[..., :3], scene)
    assert not background[..., 3].any()


@pytest.mark.parametrize("image_count", range(1, MIN_IMAGE_COUNT))
def test_estimate_background_marks_deviation_unknown_for_too_few_images(image_count):
    assert (estimate_background([make_background((8, 8))] * image_count)[..., 3] == UNKNOWN_DEVIATION).all()


@pytest.mark.parametrize(("gain", "expected_deviation"), [(1, 0), (1.2, 0), (0.4, UNKNOWN_DEVIATION)])
def test_validate_background_rejects_other_lighting(gain, expected_deviation):
    scene = make_background((64, 32))
    background = estimate_background([scene] * MIN_IMAGE_COUNT)
    gray_image = cv2.convertScaleAbs(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY), alpha=gain)
    assert (validate_background(background, gray_image)[..., 3] == expected_deviation).all()
    assert not background[..., 3].any()
