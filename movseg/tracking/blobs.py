"""Regions of a mask, each cropped to its bounding box."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

MAX_BLOB_COUNT = 254


@dataclass(frozen=True, eq=False)
class Blob:
    """A non-empty mask region, in full-resolution frame coordinates.

    Attributes:
        x: Left edge of the bounding box.
        y: Top edge of the bounding box.
        mask: (h, w) bool mask within the bounding box.
    """

    x: int
    y: int
    mask: np.ndarray

    @property
    def box_xywh(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.mask.shape[1], self.mask.shape[0]

    @property
    def box_xyxy(self) -> np.ndarray:
        x, y, width, height = self.box_xywh
        return np.array([x, y, x + width, y + height], float)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The bounding box as row and column slices of the frame."""
        x, y, width, height = self.box_xywh
        return slice(y, y + height), slice(x, x + width)

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))


def crop_blob(mask: np.ndarray, x: int = 0, y: int = 0) -> Blob | None:
    """Return the blob of a bool `mask` whose top left corner is at (x, y), or None if it is empty."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return Blob(x + left, y + top, mask[top : top + height, left : left + width].copy()) if width else None


def find_blobs(mask: np.ndarray, min_area: float) -> list[Blob]:
    """Return the connected components of a bool mask that have `min_area` pixels, largest first."""
    foreground = crop_blob(mask)
    if not foreground:
        return []
    # Contours give the bounding boxes several times faster than `connectedComponentsWithStats`.
    contours, hierarchy = cv2.findContours(
        foreground.mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    _, labels = cv2.connectedComponents(foreground.mask.view(np.uint8))
    blobs = []
    for contour, (*_, parent_index) in zip(contours, hierarchy[0].tolist(), strict=True):
        x, y, width, height = cv2.boundingRect(contour)
        if parent_index < 0 and width * height >= min_area:
            column, row = contour[0, 0]
            component_mask = labels[y : y + height, x : x + width] == labels[row, column]
            blobs.append(Blob(foreground.x + x, foreground.y + y, component_mask))
    blobs.sort(key=lambda blob: (-blob.area, blob.y, blob.x))
    return [blob for blob in blobs[:MAX_BLOB_COUNT] if blob.area >= min_area]


def merge_blobs(blobs: Sequence[Blob]) -> Blob:
    """Return the union of one or more blobs."""
    if len(blobs) == 1:
        return blobs[0]
    corners = np.reshape([blob.box_xyxy for blob in blobs], (-1, 2)).astype(int)
    x, y = corners.min(0).tolist()
    mask = np.zeros(np.ptp(corners, axis=0)[::-1], bool)
    for blob in blobs:
        mask[Blob(blob.x - x, blob.y - y, blob.mask).slices] |= blob.mask
    return Blob(x, y, mask)
