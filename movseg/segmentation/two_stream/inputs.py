"""Input preprocessing for the two streams."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from movseg.image.transforms import resize_image
from movseg.networks.two_stream_config import FEATURE_STRIDE, MIN_SIDE_LENGTH, MotionInputName

FLOW_UNITS_PER_DIAGONAL = 6
"""MP-Net reads flow in units of a sixth of the frame diagonal."""
MIN_FLOW_MAGNITUDE = 1 / math.hypot(854, 480)
"""In diagonals. The angle of shorter flow is set to 0. This is the paper's 1 px on a DAVIS frame."""


def resize_short_side(image: np.ndarray, short_side: int) -> np.ndarray:
    """Downsample an (H, W) or (H, W, C) image until its short side is at most about `short_side` pixels.

    Both sides of the result are multiples of `FEATURE_STRIDE`, and at least `MIN_SIDE_LENGTH`.
    """
    height, width = image.shape[:2]
    scale = min(1, short_side / min(height, width))

    def scale_length(length: int) -> int:
        return max(MIN_SIDE_LENGTH, FEATURE_STRIDE * round(scale * length / FEATURE_STRIDE))

    return resize_image(image, (scale_length(width), scale_length(height)))


def build_motion_input(
    input_names: Sequence[MotionInputName], image: np.ndarray, next_image: np.ndarray, flow: np.ndarray
) -> np.ndarray:
    """Stack MP-Net's input channels.

    Args:
        input_names: The channel groups, in order.
        image: (H, W, 3) uint8 RGB.
        next_image: (H, W, 3) uint8 RGB.
        flow: (H, W, 2) float32 flow from `image` to `next_image`, in pixels.

    Returns:
        (H, W, C) float32.
    """
    normalized_flow = flow * np.float32(FLOW_UNITS_PER_DIAGONAL / math.hypot(*flow.shape[:2]))
    builders = {
        "frame": lambda: image / np.float32(255),
        "pair": lambda: np.dstack([image, next_image]) / np.float32(255),
        "vectors": lambda: normalized_flow,
        "angle": lambda: _compute_angle_field(normalized_flow),
    }
    return np.dstack([builders[name]() for name in input_names])


def _compute_angle_field(normalized_flow: np.ndarray) -> np.ndarray:
    """Return two channels: the angle to the x axis in [0, π], and the magnitude."""
    flow_x, flow_y = cv2.split(normalized_flow)
    magnitude = cv2.magnitude(flow_x, flow_y)
    has_angle = magnitude > FLOW_UNITS_PER_DIAGONAL * MIN_FLOW_MAGNITUDE
    angle = np.arctan2(np.abs(flow_y), flow_x) * has_angle
    return np.dstack([angle, magnitude])
