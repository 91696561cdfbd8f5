"""Replaces SAM between two segmented frames by warping both of their masks with optical flow."""

from collections.abc import Generator
from dataclasses import dataclass

import cv2
import numpy as np

from movseg.flow.dis import estimate_dis_flow
from movseg.flow.ops import MIN_SIDE_LENGTH, resize_flow, warp_image
from movseg.image.transforms import resize_image

FLOW_PIXEL_COUNT = 192 * 192
"""Every crop is resized to this area for the flow."""
ERROR_KERNEL_SIZE = (5, 5)
NOISE_LEVEL = 2
"""The photometric error of a correct flow, in gray levels."""
MIN_WARPED_IOU = 0.88
"""If the two warped masks agree less, the flow has failed or the object has changed."""


@dataclass(frozen=True, slots=True)
class SegmentedCrop:
    """An (h, w, 3) uint8 RGB `image` of an object, and its (h, w) float32 `logits`."""

    image: np.ndarray
    logits: np.ndarray


def interpolate_logits(image: np.ndarray, first: SegmentedCrop, second: SegmentedCrop) -> np.ndarray | None:
    """Return the logits of a crop from equally sized crops of an earlier and a later frame.

    Returns:
        (h, w) float32 logits, or None if the warped masks disagree.
    """
    (first_logits, first_weights), (second_logits, second_weights) = (
        warp_logits(neighbor, image) for neighbor in (first, second)
    )
    intersection = np.count_nonzero(np.minimum(first_logits, second_logits) > 0)
    union = np.count_nonzero(np.maximum(first_logits, second_logits) > 0)
    if intersection <= MIN_WARPED_IOU * union:
        return None
    return cv2.blendLinear(first_logits, second_logits, first_weights, second_weights)


def warp_logits(source: SegmentedCrop, target_image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Align the logits of `source` with `target_image`, which has the same size.

    Returns:
        The (h, w) float32 logits, and weights that are low where the warped image does not match, as at
        pixels that are occluded in `source`.
    """
    height, width = source.logits.shape
    scale = (FLOW_PIXEL_COUNT / (height * width)) ** 0.5
    flow_width, flow_height = (max(MIN_SIDE_LENGTH, round(scale * length)) for length in (width, height))
    target_gray, source_gray = (
        resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (flow_width, flow_height))
        for image in (target_image, source.image)
    )
    flow = resize_flow(estimate_dis_flow(target_gray, source_gray), (width, height))
    errors = cv2.cvtColor(cv2.absdiff(warp_image(source.image, flow), target_image), cv2.COLOR_RGB2GRAY)
    errors = cv2.boxFilter(errors, cv2.CV_32F, ERROR_KERNEL_SIZE)
    return warp_image(source.logits, flow), (255 / (errors + NOISE_LEVEL)) ** 2


def iter_bisections(first_index: int, last_index: int) -> Generator[tuple[int, int, int]]:
    """Yield each index strictly between the arguments as (before, index, after), after those two."""
    if last_index - first_index > 1:
        middle_index = (first_index + last_index) // 2
        yield first_index, middle_index, last_index
        yield from iter_bisections(first_index, middle_index)
        yield from iter_bisections(middle_index, last_index)
