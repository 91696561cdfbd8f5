import numpy as np
import pytest

from movseg.benchmarks.matting.metrics import compute_matte_errors


def test_constant_error_counts_in_sad_but_not_in_dtssd():
    true_alphas = [np.full((20, 50), level, np.uint8) for level in (51, 102, 255)]
    assert compute_matte_errors((alpha - 51, alpha) for alpha in true_alphas) == pytest.approx((0.2, 0))


def test_flicker_counts_in_dtssd():
    true_alpha = np.zeros((10, 10), np.uint8)
    alphas = [true_alpha, true_alpha + 255, true_alpha, true_alpha + 255]
    assert compute_matte_errors((alpha, true_alpha) for alpha in alphas) == pytest.approx((0.05, 10))
