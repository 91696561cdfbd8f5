"""Operations on flow fields: (H, W, 2) float32 arrays of (x, y) displacements in pixels."""

from functools import lru_cache

import cv2
import numpy as np

from movseg.flow.base import FlowEstimator

MIN_SIDE_LENGTH = 16
"""OpenCV's estimators reject images that are too small for their patches."""
MAX_PIXEL_COUNT = 1920 * 1080


@lru_cache(maxsize=16)
def make_coordinate_grid(height: int, width: int) -> np.ndarray:
    """Return the (x, y) coordinates of every pixel as a read-only (height, width, 2) float32 array."""
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(np.float32)
    grid.flags.writeable = False
    return grid


def warp_image(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Backward-warp an (H, W) or (H, W, C) image: sample it bilinearly at p + flow(p), clamped."""
    coordinates = make_coordinate_grid(*flow.shape[:2]) + flow
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def compose_flows(flow_ab: np.ndarray, flow_bc: np.ndarray) -> np.ndarray:
    """Return the flow from frame A to frame C."""
    return flow_ab + warp_image(flow_bc, flow_ab)


def scale_flow(flow: np.ndarray, factor: float) -> np.ndarray:
    """Scale both the resolution and the displacements by `factor`."""
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
    return cv2.resize(flow, None, fx=factor, fy=factor, interpolation=interpolation) * np.float32(factor)


def resize_flow(flow: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size` (width, height), and scale the displacements to match."""
    height, width = flow.shape[:2]
    if size == (width, height):
        return flow
    interpolation = cv2.INTER_AREA if size[0] < width else cv2.INTER_LINEAR
    factors = np.array([size[0] / width, size[1] / height], np.float32)
    return cv2.resize(flow, size, interpolation=interpolation) * factors


def flow_to_sampling_grid(flow: np.ndarray) -> np.ndarray:
    """Return the (H, W, 2) grid for `grid_sample(align_corners=False)`, clamped to the image."""
    height, width = flow.shape[:2]
    x, y = cv2.split(make_coordinate_grid(height, width) + flow)
    normalized_x = (2 * np.clip(x, 0, width - 1) + 1) / width - 1
    normalized_y = (2 * np.clip(y, 0, height - 1) + 1) / height - 1
    return cv2.merge([normalized_x, normalized_y])


def fill_invalid_flow(flow: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Give each pixel outside the (H, W) bool `valid_mask` the flow of the nearest valid pixel."""
    if valid_mask.all() or not valid_mask.any():
        return flow
    # The labels are 1-based indices of the valid pixels in row-major order.
    _, labels = cv2.distanceTransformWithLabels(
        (~valid_mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return flow[valid_mask][labels - 1]


def invert_flow(flow: np.ndarray) -> np.ndarray:
    """Approximate the backward flow by forward splatting.

    Where several pixels map to one target, the one that deviates most from the median flow is assumed to be
    in front. Disoccluded pixels take the flow of the nearest target.
    """
    height, width = flow.shape[:2]
    x, y = np.rint(make_coordinate_grid(height, width) + flow).astype(np.intp).transpose(2, 0, 1)
    in_bounds = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    displacements = flow[in_bounds]
    target_indices = (y * width + x)[in_bounds]

    deviations = np.abs(displacements - np.median(flow, (0, 1))).sum(1)
    depth_order = np.argsort(-deviations, kind="stable")
    unique_targets, first_occurrences = np.unique(target_indices[depth_order], return_index=True)

    backward_flow = -flow.reshape(-1, 2)
    backward_flow[unique_targets] = -displacements[depth_order[first_occurrences]]
    valid_mask = np.zeros(height * width, bool)
    valid_mask[unique_targets] = True
    return fill_invalid_flow(backward_flow.reshape(flow.shape), valid_mask.reshape(height, width))


def pad_to_min_size(array: np.ndarray) -> np.ndarray:
    """Replicate the last row and column of an image or flow until both sides reach `MIN_SIDE_LENGTH`."""
    bottom, right = (max(0, MIN_SIDE_LENGTH - length) for length in array.shape[:2])
    if not (bottom or right):
        return array
    return cv2.copyMakeBorder(array, 0, bottom, 0, right, cv2.BORDER_REPLICATE)


def wrap_with_resizing(estimator: FlowEstimator, max_pixel_count: float = MAX_PIXEL_COUNT) -> FlowEstimator:
    """Make `estimator` accept images of any size.

    The images are downsampled to about `max_pixel_count` if they are larger, and padded to `MIN_SIDE_LENGTH`.
    The flow is returned at the input resolution.
    """

    def estimate_flows(
        first: np.ndarray, second: np.ndarray, bidirectional: bool = False
    ) -> list[np.ndarray]:
        input_size = first.shape[1], first.shape[0]
        scale = min(1, (max_pixel_count / (input_size[0] * input_size[1])) ** 0.5)
        width, height = (max(1, round(length * scale)) for length in input_size)
        first = cv2.resize(first, (width, height), interpolation=cv2.INTER_AREA)
        second = cv2.resize(second, (width, height), interpolation=cv2.INTER_AREA)
        flows = estimator(pad_to_min_size(first), pad_to_min_size(second), bidirectional)
        return [resize_flow(np.ascontiguousarray(flow[:height, :width]), input_size) for flow in flows]

    return estimate_flows
