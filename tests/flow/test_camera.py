import cv2
import numpy as np
import pytest

from movseg.flow.camera import estimate_camera_flow, subtract_camera_flow
from movseg.flow.ops import make_coordinate_grid


@pytest.mark.parametrize("seed", range(8))
def test_estimate_camera_flow_ignores_object_that_covers_half_the_frame(seed):
    rng = np.random.default_rng(seed)
    homography = np.eye(3) + rng.normal(0, [[0.01, 0.01, 2], [0.01, 0.01, 2], [2e-5, 2e-5, 0]])
    coordinates = make_coordinate_grid(72, 128)
    expected = cv2.perspectiveTransform(coordinates, homography) - coordinates
    flow = expected + rng.normal(0, 0.03, expected.shape).astype(np.float32)
    flow[10:62, 20:108] += (3, -2)
    assert np.abs(estimate_camera_flow(flow) - expected).max() < 0.1


def test_estimate_camera_flow_is_bounded_for_random_flow():
    flow = np.random.default_rng(0).normal(0, 40, (72, 128, 2)).astype(np.float32)
    assert np.abs(estimate_camera_flow(flow)).max() < np.hypot(72, 128)


@pytest.mark.parametrize("shape", [(1, 1), (1, 16384), (5, 3)])
def test_subtract_camera_flow_removes_translation_at_any_size(shape):
    np.testing.assert_allclose(subtract_camera_flow(np.full((*shape, 2), 2, np.float32)), 0, atol=0.01)
