import numpy as np
import pytest

from movseg.detection.descriptors import extract_dense_color, extract_dense_sift

FLAT_IMAGE = np.full((60, 80, 3), (255, 51, 0), np.uint8)


@pytest.mark.parametrize(("quarter_turns", "orientation_bin"), [(0, 0), (1, 6), (2, 4), (3, 2)])
def test_extract_dense_sift_bins_a_ramp_by_orientation(quarter_turns, orientation_bin):
    ramp = np.tile(np.arange(0, 256, 2, np.uint8)[:, None], (128, 1, 3))
    descriptors = extract_dense_sift(np.ascontiguousarray(np.rot90(ramp, quarter_turns)), (8, 8))
    assert descriptors.shape == (8, 8, 16, 128)
    energy = (descriptors[4, 4].reshape(-1, 8) ** 2).sum(0)
    assert energy[orientation_bin] > 0.98 * energy.sum()


def test_extract_dense_sift_is_zero_for_a_flat_image():
    assert not extract_dense_sift(FLAT_IMAGE, (8, 6)).any()


def test_extract_dense_color_returns_the_color_and_zero_deviation_for_a_flat_image():
    moments = extract_dense_color(FLAT_IMAGE, (8, 6)).reshape(6, 8, 16, 16, 6)
    assert np.allclose(moments, [1, 0.2, 0, 0, 0, 0], atol=1e-3)
