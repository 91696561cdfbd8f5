"""Dense inverse search (Kroeger et al., ECCV 2016), using OpenCV's implementation."""

import math

import cv2
import numpy as np

from movseg.flow.base import FlowEstimator, list_directed_pairs
from movseg.flow.ops import MIN_SIDE_LENGTH, warp_image, wrap_with_resizing
from movseg.image.transforms import downsample_2x

DEFAULT_PATCH_STRIDE = 4
UNREFINED_DESCENT_ITERATIONS = 12

MAX_FULL_RESOLUTION_PIXEL_COUNT = 1280 * 720
"""The `dis` backend searches larger images at half resolution."""
SEARCH_REFINEMENT_ITERATIONS = 3
FINAL_REFINEMENT_ITERATIONS = 2
PROPAGATION_WINDOW = (5, 5)


def estimate_dis_flow(
    first: np.ndarray,
    second: np.ndarray,
    *,
    variational_refinement: bool = True,
    patch_stride: int = DEFAULT_PATCH_STRIDE,
) -> np.ndarray:
    """Estimate the flow from `first` to `second`.

    Args:
        first: (H, W) uint8 grayscale image.
        second: Image of the same shape and dtype.
        variational_refinement: Whether to smooth the flow. This doubles the run time and blurs motion
            boundaries.
        patch_stride: Distance between the 8×8 patches that are matched, in pixels.

    Returns:
        (H, W, 2) float32 flow, in pixels.
    """
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(0)
    dis.setPatchStride(patch_stride)
    if not variational_refinement:
        dis.setVariationalRefinementIterations(0)
        dis.setGradientDescentIterations(UNREFINED_DESCENT_ITERATIONS)
    return dis.calc(first, second, None)  # type: ignore[call-overload]


def load_estimator() -> FlowEstimator:
    """Return the `dis` backend."""
    return wrap_with_resizing(_estimate_flows, max_pixel_count=math.inf)


def _estimate_flows(first: np.ndarray, second: np.ndarray, bidirectional: bool = False) -> list[np.ndarray]:
    first_gray = cv2.cvtColor(first, cv2.COLOR_RGB2GRAY)
    second_gray = cv2.cvtColor(second, cv2.COLOR_RGB2GRAY)
    is_large = (
        first_gray.size > MAX_FULL_RESOLUTION_PIXEL_COUNT and min(first_gray.shape) >= 2 * MIN_SIDE_LENGTH
    )
    estimate_flow = _estimate_large_flow if is_large else estimate_dis_flow
    pairs = list_directed_pairs(first_gray, second_gray, bidirectional=bidirectional)
    return [estimate_flow(source, target) for source, target in pairs]


def _estimate_large_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Search at half resolution, and restore the motion boundaries, where that loses most accuracy."""
    height, width = first.shape
    first, second = (np.pad(image, ((0, height % 2), (0, width % 2)), "edge") for image in (first, second))
    half_first, half_second = downsample_2x(first), downsample_2x(second)

    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(0)
    dis.setVariationalRefinementIterations(SEARCH_REFINEMENT_ITERATIONS)
    flow = dis.calc(half_first, half_second, None)  # type: ignore[call-overload]
    flow = _propagate_flow(half_first, half_second, flow, distance=8, max_cost_ratio=1)
    refinement = cv2.VariationalRefinement.create()
    refinement.setFixedPointIterations(FINAL_REFINEMENT_ITERATIONS)
    flow = refinement.calc(half_first, half_second, flow)

    flow = cv2.resize(2 * flow, first.shape[::-1])
    return _propagate_flow(first, second, flow, distance=6, max_cost_ratio=0.7)[:height, :width]


def _propagate_flow(
    first: np.ndarray, second: np.ndarray, flow: np.ndarray, *, distance: int, max_cost_ratio: float
) -> np.ndarray:
    """Give each pixel the flow of one of its four neighbors at `distance` pixels, if that matches better.

    The neighbor's photometric cost must be below `max_cost_ratio` times that of the pixel's own flow.
    """

    def compute_cost(candidate: np.ndarray) -> np.ndarray:
        difference = cv2.absdiff(first, warp_image(second, candidate))
        return cv2.boxFilter(difference, cv2.CV_16U, PROPAGATION_WINDOW, normalize=False)

    height, width = first.shape
    padded_flow = cv2.copyMakeBorder(flow, distance, distance, distance, distance, cv2.BORDER_REPLICATE)
    best_flow = flow.copy()
    best_cost = cv2.multiply(compute_cost(flow), max_cost_ratio)
    for top, left in distance * np.array([(1, 2), (1, 0), (2, 1), (0, 1)]):
        candidate = padded_flow[top : top + height, left : left + width]
        cost = compute_cost(candidate)
        cv2.copyTo(candidate, (cost < best_cost).view(np.uint8), best_flow)
        best_cost = cv2.min(best_cost, cost)
    return best_flow
