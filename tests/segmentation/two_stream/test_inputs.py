from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.networks.two_stream_config import MOTION_INPUT_CHANNELS, MotionInputName
from movseg.segmentation.two_stream.inputs import build_motion_input, resize_short_side

IMAGE = np.zeros((480, 854, 3), np.uint8)


@pytest.mark.parametrize(
    ("vector", "angle"),
    [((5, 0), 0), ((0, 5), np.pi / 2), ((0, -5), np.pi / 2), ((-5, 0), np.pi), ((-0.9, 0), 0)],
)
def test_angle_field_matches_published_encoding(vector, angle):
    field = build_motion_input(["angle"], IMAGE, IMAGE, np.full((480, 854, 2), vector, np.float32))
    assert field[0, 0] == pytest.approx([angle, np.hypot(*vector) / (np.hypot(480, 854) / 6)], rel=1e-5)


@given(st.lists(st.sampled_from(get_args(MotionInputName)), min_size=1, unique=True))
def test_motion_input_stacks_any_combination_of_inputs(input_names):
    stacked = build_motion_input(input_names, IMAGE[:8, :8], IMAGE[:8, :8], np.zeros((8, 8, 2), np.float32))
    assert stacked.shape == (8, 8, sum(MOTION_INPUT_CHANNELS[name] for name in input_names))
    assert stacked.dtype == np.float32 and np.isfinite(stacked).all()


@pytest.mark.parametrize(
    ("shape", "short_side", "expected"),
    [
        ((540, 960), 270, (272, 480)),
        ((854, 480), 480, (856, 480)),
        ((96, 130), 480, (96, 128)),
        ((2, 2), 270, (48, 48)),
    ],
)
def test_resize_short_side_rounds_to_multiples_of_stride(shape, short_side, expected):
    assert resize_short_side(np.zeros(shape, np.uint8), short_side).shape == expected
