"""Non-maximum suppression and regression of xyxy boxes."""

import numpy as np


def apply_nms(iou_matrix: np.ndarray, scores: np.ndarray, iou_threshold: float) -> np.ndarray:
    """Apply greedy non-maximum suppression.

    `cv2.dnn.NMSBoxes` is not used because it discards negative scores, and most SVM margins are negative.

    Args:
        iou_matrix: (N, N) pairwise IoU.
        scores: (N,) scores of any sign.
        iou_threshold: A box is suppressed if its IoU with a higher-scoring kept box exceeds this.

    Returns:
        Indices of the kept boxes, by descending score.
    """
    suppression_matrix = iou_matrix > iou_threshold
    is_suppressed = np.zeros(len(scores), bool)
    kept_indices = []
    for index in np.argsort(-scores, kind="stable"):
        if not is_suppressed[index]:
            kept_indices.append(index)
            is_suppressed |= suppression_matrix[index]
    return np.array(kept_indices, int)


def encode_box_deltas(windows_xyxy: np.ndarray, targets_xyxy: np.ndarray) -> np.ndarray:
    """Return the (N, 4) offsets from each window's edges to its target's, in window widths and heights."""
    return (targets_xyxy - windows_xyxy) / _get_edge_scales(windows_xyxy)


def decode_box_deltas(
    windows_xyxy: np.ndarray, box_deltas: np.ndarray, image_size: tuple[int, int]
) -> np.ndarray:
    """Invert `encode_box_deltas`.

    Returns:
        (N, 4) float32 xyxy boxes, clipped to the (width, height) `image_size` and at least 1×1 pixels.
    """
    boxes_xyxy = windows_xyxy + box_deltas * _get_edge_scales(windows_xyxy)
    top_left = boxes_xyxy[..., :2].clip(0, np.subtract(image_size, 1))
    bottom_right = boxes_xyxy[..., 2:].clip(top_left + 1, image_size)
    return np.concatenate([top_left, bottom_right], -1, dtype=np.float32)


def _get_edge_scales(boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return (width, height, width, height) for each box."""
    return np.tile(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2], 2)
