import numpy as np
import pytest

from movseg.image.transforms import composite_on_black, resize_image


@pytest.mark.parametrize("size", [(50, 40), (21, 13)])
def test_resize_image_averages_fine_pattern_without_aliasing(size):
    checkerboard = (np.indices((320, 400)).sum(axis=0) % 2 * 255).astype(np.uint8)
    resized = resize_image(checkerboard, size)
    assert resized.shape == size[::-1]
    assert np.abs(resized - 127.5).max() < 16


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_composite_on_black_scales_colors_by_alpha(dtype, scale):
    rgba = np.array([[[200, 100, 40, alpha] for alpha in (0, 51, 255)]], dtype) * scale
    assert (composite_on_black(rgba) / scale).tolist() == [[[0, 0, 0], [40, 20, 8], [200, 100, 40]]]
