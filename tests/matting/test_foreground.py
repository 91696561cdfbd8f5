import numpy as np
import pytest

from movseg.matting.estimator import MatteEstimator
from movseg.matting.foreground import render_cutout
from tests.matting.composites import composite_layers, compute_depth, make_disk_alpha


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_cutout_keeps_opaque_colors_and_removes_background_elsewhere(dtype, scale):
    coverage = make_disk_alpha((853, 481), (800, 440), 80, edge_width=4)
    image, foreground = composite_layers(coverage)
    matte = MatteEstimator().estimate_matte(image, coverage > 0.5)
    deep_image = (image.astype(int) * scale + scale // 3).astype(dtype)
    rgba = render_cutout(deep_image, matte)

    assert rgba.dtype == dtype
    assert np.array_equal(rgba[..., 3], matte.alpha.astype(int) * scale)
    assert np.array_equal(rgba[matte.alpha == 255, :3], deep_image[matte.alpha == 255])
    edge_mask = (matte.alpha > 0) & (matte.alpha < 255)
    errors = np.abs(rgba[..., :3] / scale - foreground)[edge_mask]
    assert errors.mean() < 0.3 * np.abs(image - foreground)[edge_mask].mean()
    assert not rgba[compute_depth(matte.alpha == 0) > 6].any()


def test_cutout_of_empty_mask_is_transparent_black():
    image = np.full((48, 64, 3), 200, np.uint8)
    rgba = render_cutout(image, MatteEstimator().estimate_matte(image, np.zeros((48, 64), bool)))
    assert np.array_equal(rgba, np.zeros((48, 64, 4)))


def test_cutout_of_full_mask_is_opaque_image():
    image = np.full((48, 64, 3), 200, np.uint8)
    rgba = render_cutout(image, MatteEstimator().estimate_matte(image, np.ones((48, 64), bool)))
    assert (rgba == (200, 200, 200, 255)).all()
