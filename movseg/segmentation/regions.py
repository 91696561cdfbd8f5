"""Divides a foreground into regions by its shape alone, where the predicted boxes are unreliable."""

from itertools import pairwise

import cv2
import numpy as np

SUBCELLS_PER_CELL = 2
MIN_UPRIGHT_ASPECT_RATIO = 1.8
MAX_UPRIGHT_ASPECT_RATIO = 5.0
"""The range of height over width of the parts into which a component may be split."""
MIN_PART_HEIGHT_RATIO = 0.55
MAX_VALLEY_RATIO = 0.65
"""A split requires a column with at most this fraction of the pixels of the fullest column on each side."""


def find_regions(foreground: np.ndarray, coverage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the connected components, and split those that consist of upright shapes side by side.

    Args:
        foreground: uint8 of 0 and 255, at any resolution.
        coverage: (H, W) uint8, the same averaged over cells.

    Returns:
        The (H, W) region index of each cell with coverage, and the (R, 4) xyxy boxes of the regions in cells.
    """
    height, width = coverage.shape
    subcell_size = SUBCELLS_PER_CELL * width, SUBCELLS_PER_CELL * height
    is_inside = cv2.resize(foreground, subcell_size, interpolation=cv2.INTER_AREA) > 127
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_inside.view(np.uint8))
    region_labels = np.zeros(labels.shape, np.uint16)
    boxes = []
    for label, (x, y, box_width, box_height, _) in enumerate(statistics[1:].tolist(), 1):
        mask = labels[y : y + box_height, x : x + box_width] == label
        for start, end in pairwise([0, *_find_split_columns(mask), box_width]):
            _, top, _, part_height = cv2.boundingRect(mask[:, start:end].view(np.uint8))
            boxes.append(np.divide([x + start, y + top, x + end, y + top + part_height], SUBCELLS_PER_CELL))
            region_labels[y : y + box_height, x + start : x + end][mask[:, start:end]] = len(boxes)

    pooled_labels = cv2.dilate(region_labels, np.ones((SUBCELLS_PER_CELL,) * 2, np.uint8), anchor=(0, 0))
    cell_labels = np.ascontiguousarray(pooled_labels[::SUBCELLS_PER_CELL, ::SUBCELLS_PER_CELL])
    cell_labels = np.where(cell_labels, cell_labels, cv2.dilate(cell_labels, np.ones((3, 3), np.uint8)))
    # What remains is thinner than a subcell.
    is_thin = (coverage > 0) & (cell_labels == 0)
    if is_thin.any():
        _, thin_labels, statistics, _ = cv2.connectedComponentsWithStats(is_thin.view(np.uint8))
        cell_labels[is_thin] = thin_labels[is_thin] + len(boxes)
        boxes += list(np.hstack([statistics[1:, :2], statistics[1:, :2] + statistics[1:, 2:4]]))
    return cell_labels.astype(int) - 1, np.array(boxes, np.float32).reshape(-1, 4)


def _find_split_columns(mask: np.ndarray) -> list[int]:
    """Return the columns between upright parts of a cropped bool mask, or none if any part is not upright."""
    height, width = mask.shape
    if width < 2 * MIN_PART_HEIGHT_RATIO * height / MAX_UPRIGHT_ASPECT_RATIO:
        return []
    columns = _find_valleys(mask.sum(0), MIN_PART_HEIGHT_RATIO * height)
    for start, end in pairwise([0, *columns, width]):
        aspect_ratio = mask[:, start:end].any(1).sum() / (end - start)
        if not MIN_UPRIGHT_ASPECT_RATIO <= aspect_ratio <= MAX_UPRIGHT_ASPECT_RATIO:
            return []
    return columns


def _find_valleys(profile: np.ndarray, min_peak: float) -> list[int]:
    """Return the ascending indices of the deep minima between peaks of at least `min_peak`."""
    peaks = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1])
    ratios = np.where(peaks >= min_peak, profile / peaks, 1)
    index = int(ratios.argmin())
    if ratios[index] > MAX_VALLEY_RATIO:
        return []
    right_valleys = [index + offset for offset in _find_valleys(profile[index:], min_peak)]
    return [*_find_valleys(profile[:index], min_peak), index, *right_valleys]
