from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.detection.feature_spec import FeatureSpec
from movseg.detection.fisher import FisherFeatureMap, LinearModel, Vocabulary, apply_power_normalization

MASK_SPEC = FeatureSpec("sift", "mask", 2)
SPECS = [
    FeatureSpec("sift", "window", 2),
    FeatureSpec("sift", "window", 3, "object"),
    MASK_SPEC,
    FeatureSpec("sift", "rings"),
    FeatureSpec("sift", "full_image"),
]
GRID_CELL_SIZE = 3


def compute_log_likelihood(vocabulary, descriptors):
    reduced = (descriptors.reshape(-1, 6) - vocabulary.pca_mean) @ vocabulary.pca_components
    z_scores = (reduced[:, None] - vocabulary.means) / vocabulary.standard_deviations
    densities = np.exp(-(z_scores**2) / 2) / (vocabulary.standard_deviations * np.sqrt(2 * np.pi))
    return np.log(densities.prod(2) @ vocabulary.mixture_weights).sum()


def make_random_masks(windows_xyxy, grid_size):
    rngs = [np.random.default_rng(int(window.sum())) for window in windows_xyxy]
    return np.stack([rng.random(grid_size[::-1], np.float32) for rng in rngs])


def encode_window_by_pixel(gradients, spec, window_xyxy):
    """A reference implementation that sums over pixels, for one window."""
    grid_height, grid_width, _ = gradients.shape
    if spec.region == "full_image":
        window_xyxy = GRID_CELL_SIZE * np.array([0, 0, grid_width, grid_height])
    if spec.region == "mask":
        gradients = gradients * make_random_masks([window_xyxy], (grid_width, grid_height))[0][..., None]
    pixel_gradients = gradients.repeat(GRID_CELL_SIZE, 0).repeat(GRID_CELL_SIZE, 1).astype(float)
    rows, columns = (np.arange(length) for length in pixel_gradients.shape[:2])
    origin, extent = np.tile(window_xyxy[:2], 2), np.tile(window_xyxy[2:] - window_xyxy[:2], 2)
    pooled = []
    for cell_xyxy in spec.cells_xyxy:
        left, top, right, bottom = origin + cell_xyxy * extent
        row_weights = (bottom - rows).clip(0, 1) - (top - rows).clip(0, 1)
        column_weights = (right - columns).clip(0, 1) - (left - columns).clip(0, 1)
        pooled.append(column_weights @ np.tensordot(row_weights, pixel_gradients, 1))
    roots = np.sign(pooled) * np.sqrt(np.abs(pooled))
    if spec.normalization == "object":
        return roots.ravel() * np.sqrt(len(roots)) / np.linalg.norm(roots)
    return (roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-9)).ravel()


@given(st.integers(0, 1000), st.sampled_from([1, 7]))
def test_compute_gradients_matches_finite_differences_of_the_log_likelihood(seed, descriptors_per_cell):
    rng = np.random.default_rng(seed)
    vocabulary = Vocabulary(
        mixture_weights=rng.dirichlet([9] * 3),
        means=rng.normal(size=(3, 4)),
        standard_deviations=rng.uniform(1, 2, (3, 4)),
        pca_mean=rng.normal(size=6),
        pca_components=rng.normal(size=(6, 4)) / 4,
    )
    descriptors = rng.normal(size=(2, 3, descriptors_per_cell, 6))

    expected = np.zeros((3, 2, 4))
    for gaussian, parameter_index, dimension in np.ndindex(expected.shape):
        name = ("means", "standard_deviations")[parameter_index]
        step = np.zeros((3, 4))
        step[gaussian, dimension] = 1e-5
        parameter = getattr(vocabulary, name)
        upper = compute_log_likelihood(replace(vocabulary, **{name: parameter + step}), descriptors)
        lower = compute_log_likelihood(replace(vocabulary, **{name: parameter - step}), descriptors)
        scale = (
            vocabulary.standard_deviations[gaussian, dimension] / vocabulary.mixture_weights[gaussian] ** 0.5
        )
        expected[gaussian, parameter_index, dimension] = scale * (upper - lower) / 2e-5

    assert vocabulary.compute_gradients(descriptors).sum((0, 1)) == pytest.approx(expected.ravel(), abs=0.01)
    mean_gradients = vocabulary.compute_gradients(descriptors, means_only=True).sum((0, 1))
    assert mean_gradients == pytest.approx(expected[:, 0].ravel(), abs=0.01)


def test_apply_power_normalization_preserves_signs_and_zeros():
    assert apply_power_normalization(np.array([-9.0, 0, 4])) == pytest.approx([-3, 0, 2])


@settings(max_examples=3)
@given(st.integers(0, 1000))
def test_batched_encoding_and_scoring_match_the_per_pixel_reference(seed):
    rng = np.random.default_rng(seed)
    gradients = rng.normal(size=(16, 20, 6)).astype(np.float32)
    feature_map = FisherFeatureMap((60, 48), {"sift": gradients}, make_random_masks)
    window_sizes = 12 * rng.integers(1, 5, (150, 2))
    top_left = rng.integers(0, np.array(feature_map.image_size) - window_sizes + 1)
    windows_xyxy = np.hstack([top_left, top_left + window_sizes]).astype(np.float32)
    weights = {spec: rng.normal(size=(6 * len(spec.cells_xyxy), 2)).astype(np.float32) for spec in SPECS}
    bias = np.array([1, -1], np.float32)
    models = [LinearModel(weights, bias), LinearModel({MASK_SPEC: weights[MASK_SPEC]}, bias)]

    full_scores, mask_scores = feature_map.score_windows(models, windows_xyxy)

    expected = {
        spec: np.stack([encode_window_by_pixel(gradients, spec, window) for window in windows_xyxy])
        for spec in SPECS
    }
    assert full_scores == pytest.approx(
        bias + sum(expected[spec] @ weights[spec] for spec in SPECS), abs=0.01
    )
    assert mask_scores == pytest.approx(bias + expected[MASK_SPEC] @ weights[MASK_SPEC], abs=0.01)
    for spec, features in feature_map.encode_windows(SPECS, windows_xyxy).items():
        assert np.allclose(features.reshape(len(windows_xyxy), -1), expected[spec], atol=0.005)


def test_encode_windows_returns_zeros_for_rings_outside_the_image():
    feature_map = FisherFeatureMap((30, 20), {"sift": np.ones((7, 9, 4), np.float32)}, make_random_masks)
    spec = FeatureSpec("sift", "rings")
    features = feature_map.encode_windows([spec], np.array([[0, 0, 30, 20]], np.float32))[spec]
    assert features.shape == (1, 8, 4)
    assert not features.any()
