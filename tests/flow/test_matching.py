"""Descriptor matching, and its effect on `ldof` and `epic`."""

import cv2
import numpy as np
import pytest
import torch

from movseg.benchmarks.flow import estimate_deepflow
from movseg.flow.backends import load_backend
from movseg.flow.epic import interpolate_matches
from movseg.flow.matching import Matches, match_images
from movseg.flow.ops import make_coordinate_grid, warp_image
from tests.clips import make_texture

SIZE = (256, 192)
OBJECT_SLICES = np.s_[80:104, 101:125]


def make_large_displacement_pair(displacement):
    """A 24-pixel object moves by `displacement` over a background that moves one pixel to the right."""
    first = make_texture(SIZE, grain=6)
    second = np.roll(first, 1, axis=1)
    first[OBJECT_SLICES] = make_texture((24, 24), 1, grain=4)
    second[80 + displacement[1] :, 101 + displacement[0] :][:24, :24] = first[OBJECT_SLICES]
    return first, second


def compute_inlier_fraction(flow, displacement):
    return np.mean(np.linalg.norm(flow - displacement, axis=2) < 1)


@pytest.mark.parametrize("displacement", [(60, 0), (-36, 48), (11, -59)])
def test_matching_recovers_small_fast_object_that_coarse_to_fine_misses(displacement):
    first, second = make_large_displacement_pair(displacement)
    for name in ("ldof", "epic"):
        (flow,) = load_backend(name)(first, second)
        assert compute_inlier_fraction(flow[OBJECT_SLICES], displacement) > 0.8
        assert compute_inlier_fraction(flow, (1, 0)) > 0.95
    for estimator in (load_backend("dis"), estimate_deepflow):
        (flow,) = estimator(first, second, False)
        assert compute_inlier_fraction(flow[OBJECT_SLICES], displacement) == 0


@pytest.mark.parametrize("name", ["ldof", "epic"])
def test_similarity_transform_is_recovered_to_subpixel_accuracy_under_brightness_change(name):
    second = make_texture(SIZE, grain=6)
    coordinates = make_coordinate_grid(*SIZE[::-1])
    ground_truth = cv2.transform(coordinates, cv2.getRotationMatrix2D((100, 90), 3, 1.04)) - coordinates
    (flow,) = load_backend(name)(warp_image(second, ground_truth), second + 15)
    assert np.linalg.norm(flow - ground_truth, axis=2)[20:-20, 20:-20].mean() < 0.1


def test_match_images_rejects_almost_all_matches_between_unrelated_images():
    forward, backward = match_images(make_texture(SIZE, 1, grain=4), make_texture(SIZE, 2, grain=4))
    assert max(forward.valid_mask.mean(), backward.valid_mask.mean()) < 0.03


def test_interpolate_matches_preserves_uniform_displacement():
    matches = Matches(np.full((32, 43, 2), 20, np.float32), np.ones((32, 43), bool))
    np.testing.assert_allclose(interpolate_matches(make_texture(SIZE), matches), 10, atol=0.3)


def test_interpolate_matches_subsamples_above_opencv_limit():
    displacements = np.random.default_rng(0).uniform(7, 9, (150, 250, 2)).astype(np.float32)
    matches = Matches(displacements, np.ones((150, 250), bool))
    flow = interpolate_matches(np.zeros((900, 1500, 3), np.uint8), matches)
    assert flow.mean() == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_ldof_on_gpu_matches_cpu(device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"{device} is not available")
    images = make_large_displacement_pair((60, 0))
    gpu_flows, cpu_flows = (load_backend("ldof", name)(*images, True) for name in (device, "cpu"))
    assert np.abs(np.subtract(gpu_flows, cpu_flows)).mean() < 0.05
