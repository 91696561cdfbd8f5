import numpy as np
import pytest

from movseg.flow.visualization import compute_color_scale, compute_peak_magnitude, flow_to_image


@pytest.mark.parametrize(
    ("displacement", "expected_color"),
    [
        ((0, 0), (255, 255, 255)),
        ((4, 0), (255, 0, 0)),
        ((400, 0), (255, 0, 0)),
        ((2, 0), (255, 128, 128)),
        ((4, -0.001), (255, 0, 0)),
        ((0, 4), (255, 234, 0)),
        ((-4, 0), (0, 197, 255)),
        ((0, -4), (103, 0, 255)),
    ],
)
def test_flow_to_image_encodes_direction_as_hue_and_magnitude_as_saturation(displacement, expected_color):
    image = flow_to_image(np.full((1, 1, 2), displacement, np.float32), 4)
    assert image[0, 0].tolist() == pytest.approx(expected_color, abs=1)


def test_peak_magnitude_includes_small_object_but_not_outlier_pixel():
    flow = np.zeros((100, 100, 2), np.float32)
    flow[:10, :10] = 3, 4
    flow[50, 50] = 90, 90
    assert compute_peak_magnitude(flow) == 5


def test_color_scale_ignores_shot_boundary_and_noise():
    assert compute_color_scale([5, 5, 80, 5]) == 5
    assert compute_color_scale([0, 0.01]) == 1
