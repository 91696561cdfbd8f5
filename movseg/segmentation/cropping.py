"""Finds the rectangles of a frame that the frame decoder must process."""

import cv2
import numpy as np

from movseg.networks.config import MOTION_SCALE

CROP_MARGIN_CELLS = 1

CropXyxy = tuple[int, int, int, int]
"""The left, top, right and bottom of a rectangle, in grid cells."""


def find_crops(candidate_mask: np.ndarray) -> list[CropXyxy]:
    """Return disjoint crops that contain each pixel of a (4h, 4w) bool mask and a margin around it."""
    cell_kernel = np.ones((MOTION_SCALE, MOTION_SCALE), np.uint8)
    cell_mask = cv2.dilate(candidate_mask.view(np.uint8), cell_kernel, anchor=(0, 0))
    margin_kernel = np.ones((2 * CROP_MARGIN_CELLS + 1,) * 2, np.uint8)
    cell_mask = cv2.dilate(cell_mask[::MOTION_SCALE, ::MOTION_SCALE], margin_kernel)
    while True:  # Filling the components' boxes merges those that overlap.
        _, _, statistics, _ = cv2.connectedComponentsWithStats(cell_mask, connectivity=4)
        crops = [(x, y, x + width, y + height) for x, y, width, height, _ in statistics[1:].tolist()]
        if all(cell_mask[get_cell_slices(crop, 1)].all() for crop in crops):
            return crops
        for crop in crops:
            cell_mask[get_cell_slices(crop, 1)] = 1


def get_cell_slices(crop: CropXyxy, pixels_per_cell: int) -> tuple[slice, slice]:
    """Return the rows and columns of `crop` in an array with `pixels_per_cell`."""
    left, top, right, bottom = (pixels_per_cell * coordinate for coordinate in crop)
    return slice(top, bottom), slice(left, right)
