"""Box geometry. An xyxy box holds its left, top, right and bottom edges, in pixels from the top left."""

import numpy as np
from numpy.typing import ArrayLike


def compute_box_areas(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) boxes, in square pixels."""
    return (boxes_xyxy[..., 2] - boxes_xyxy[..., 0]) * (boxes_xyxy[..., 3] - boxes_xyxy[..., 1])


def compute_box_intersections(boxes1_xyxy: np.ndarray, boxes2_xyxy: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection areas of (N, 4) and (M, 4) boxes."""
    boxes1, boxes2 = boxes1_xyxy[:, None], boxes2_xyxy[None]
    widths = np.minimum(boxes1[..., 2], boxes2[..., 2]) - np.maximum(boxes1[..., 0], boxes2[..., 0])
    heights = np.minimum(boxes1[..., 3], boxes2[..., 3]) - np.maximum(boxes1[..., 1], boxes2[..., 1])
    return widths.clip(0) * heights.clip(0)


def compute_box_iou(boxes1_xyxy: np.ndarray, boxes2_xyxy: np.ndarray) -> np.ndarray:
    """Return the (N, M) pairwise intersection over union of (N, 4) and (M, 4) non-empty boxes."""
    intersections = compute_box_intersections(boxes1_xyxy, boxes2_xyxy)
    area_sums = compute_box_areas(boxes1_xyxy)[:, None] + compute_box_areas(boxes2_xyxy)
    return intersections / (area_sums - intersections)


def get_box_center(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return the (..., 2) centers of (..., 4) boxes."""
    return (boxes_xyxy[..., :2] + boxes_xyxy[..., 2:]) / 2


def get_box_size(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return the (..., 2) widths and heights of (..., 4) boxes, at least 1 pixel."""
    return np.maximum(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2], 1)


def repeat_xy(points: ArrayLike) -> np.ndarray:
    """Repeat (..., 2) offsets or scales for both corners of an xyxy box. It is faster than `np.tile`."""
    return np.concatenate((points, points), axis=-1)
