"""The background image: the temporal median of nearby frames, which a fixed camera makes meaningful.

The decoders compare each frame with it, which finds slow and small objects that flow misses. Where the
camera or the background moves, the deviation is large and the decoders ignore the comparison.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from movseg.segmentation.order_statistics import select_evenly
from movseg.segmentation.preprocessing import estimate_exposure_ratio, is_exposure_jump

MIN_IMAGE_COUNT = 3
MAX_IMAGE_COUNT = 9
UNKNOWN_DEVIATION = 255


def estimate_background(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the per-pixel median of up to MAX_IMAGE_COUNT of `images`, and their median deviation from it.

    Args:
        images: One or more (H, W, 3) uint8 RGB images, in temporal order.

    Returns:
        (H, W, 4) uint8: RGB, and the deviation in gray levels, which is UNKNOWN_DEVIATION for too few images.
    """
    images = select_evenly(images, MAX_IMAGE_COUNT)
    median = _compute_median(images)
    background = cv2.cvtColor(median, cv2.COLOR_RGB2RGBA)
    background[..., 3] = UNKNOWN_DEVIATION
    if len(images) >= MIN_IMAGE_COUNT:
        deviations = [cv2.cvtColor(cv2.absdiff(image, median), cv2.COLOR_RGB2GRAY) for image in images]
        background[..., 3] = _compute_median(deviations)
    return background


def validate_background(background: np.ndarray, gray_image: np.ndarray) -> np.ndarray:
    """Return `background`, with UNKNOWN_DEVIATION if the (H, W) uint8 `gray_image` has other lighting."""
    if is_exposure_jump(estimate_exposure_ratio(cv2.cvtColor(background, cv2.COLOR_RGBA2GRAY), gray_image)):
        background = background.copy()
        background[..., 3] = UNKNOWN_DEVIATION
    return background


def _compute_median(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the upper median by a partial bubble sort of whole images, which is faster than np.median."""
    planes = list(images)
    median_index = len(planes) // 2
    for end in range(len(planes) - 1, median_index - 1, -1):
        for index in range(end):
            first, second = planes[index : index + 2]
            planes[index : index + 2] = np.minimum(first, second), np.maximum(first, second)
    return planes[median_index]
