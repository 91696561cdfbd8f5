import numpy as np
import pytest

from movseg.matting.color_model import NOISE_VARIANCE, ColorModel, compute_color_terms


@pytest.mark.parametrize("seed", range(5))
def test_color_model_equals_fisher_discriminant_of_samples(seed):
    rng = np.random.default_rng(seed)
    mixed = rng.uniform(60, 200, (2, 1, 3)) + rng.normal(0, 10, (2, 500, 3)) @ rng.normal(size=(3, 3))
    samples = mixed.clip(0, 255).astype(np.uint8)
    model = ColorModel.from_moments(
        *(compute_color_terms(row[None]).sum(2, keepdims=True) for row in samples)
    )

    difference = samples[0].mean(0) - samples[1].mean(0)
    covariance = np.mean([np.cov(row.T, bias=True) for row in samples], 0) + NOISE_VARIANCE * np.eye(3)
    expected_axis = np.linalg.solve(covariance, difference)
    assert model.discriminant[1:, 0, 0] == pytest.approx(expected_axis, rel=0.01, abs=1e-3)
    assert model.separation[0, 0] == pytest.approx(expected_axis @ difference, rel=0.01)
