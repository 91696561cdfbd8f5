"""Detects shot boundaries from flow failures, and distinguishes them from fast motion."""

import cv2
import numpy as np

from movseg.flow.ops import warp_image
from movseg.image.transforms import downsample_2x
from movseg.segmentation.deduplication import FrameGroup, FrameGroupPair
from movseg.segmentation.motion import PairwiseFlow
from movseg.segmentation.preprocessing import SATURATION_LEVEL, match_exposure

MAX_CONSISTENT_ERROR_PIXELS = 1
MIN_CONSISTENT_FRACTION = 0.4
"""The fraction of pixels whose flow is consistent within a shot. Across a boundary it is at most 0.35."""
MIN_CORRELATION = 0.65
"""The correlation of high frequencies after warping within a shot. Across a boundary it is at most 0.6."""
MIN_MEAN_DIFFERENCE = 5
"""In gray levels. A smaller difference after warping is noise."""
HIGH_PASS_KERNEL_SIZE = (9, 9)
MAX_STATIC_DIFFERENCE = 6
"""In gray levels."""
MIN_STATIC_FRACTION = 0.5
BLACK_LEVEL = 16


def is_flow_discontinuity(forward: PairwiseFlow, forward_backward_error: np.ndarray) -> bool:
    """Return True if the flow is inconsistent and the warped target does not match the source.

    Args:
        forward: Flow from the first frame to the second.
        forward_backward_error: Magnitude of the composed forward and backward flow, in the flow's size and
            pixels.
    """
    if np.mean(forward_backward_error < MAX_CONSISTENT_ERROR_PIXELS) >= MIN_CONSISTENT_FRACTION:
        return False
    if find_static_pixels(forward) is not None:  # Stills of a large, fast object on a textureless background.
        return False
    source = downsample_2x(forward.source)
    warped_target = warp_image(downsample_2x(forward.target), forward.flow)
    if cv2.absdiff(source, warped_target).mean() < MIN_MEAN_DIFFERENCE:
        return False
    correlation = cv2.matchTemplate(
        _apply_high_pass(source), _apply_high_pass(warped_target), cv2.TM_CCORR_NORMED
    )
    return bool(correlation[0, 0] < MIN_CORRELATION)


def find_static_pixels(forward: PairwiseFlow) -> np.ndarray | None:
    """Return the (4h, 4w) bool mask of the pixels that match without warping, or None if the camera moves.

    The camera is static if most pixels match, not counting black bars and clipped highlights.
    """
    source, target = map(
        downsample_2x, match_exposure(forward.source, forward.target, forward.exposure_ratio)
    )
    is_informative = (np.maximum(source, target) > BLACK_LEVEL) & (
        np.minimum(source, target) < SATURATION_LEVEL
    )
    is_static = cv2.blur(cv2.absdiff(source, target), (3, 3)) <= MAX_STATIC_DIFFERENCE
    is_camera_static = (is_static & is_informative).sum() > MIN_STATIC_FRACTION * is_informative.sum()
    return is_static if is_camera_static else None


def split_at_shot_boundary(pair: FrameGroupPair) -> FrameGroup:
    """Remove the flows between two groups of different shots, and return the first. Call it in frame order.

    A discontinuity directly after another is not a boundary: it is motion too fast for the flow, where the
    temporal model is needed most.
    """
    first, second = pair
    if second and second.follows_discontinuity and not first.follows_discontinuity:
        first.forward_flow = second.backward_flow = None
    return first


def _apply_high_pass(image: np.ndarray) -> np.ndarray:
    return cv2.subtract(image, cv2.blur(image, HIGH_PASS_KERNEL_SIZE), dtype=cv2.CV_32F)
