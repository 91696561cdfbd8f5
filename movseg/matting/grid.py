"""The low-resolution grid on which color models are fitted, and the pixels of a band of its cells."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from movseg.image.transforms import downsample_2x

CELLS_PER_DIAGONAL = 550
"""About the resolution at which masks are predicted, so that a mask's error is a few cells at any size."""
MARGIN_CELLS = 10
"""Background that a grid includes around the mask."""
_REMAP_WIDTH = 4096
"""OpenCV limits each side of a coordinate map to 32,767, so a list of pixels is folded into rows."""


def get_cell_size(shape: tuple[int, ...]) -> int:
    """Return the side of a cell in pixels, a power of 2: 2 for frames of 480p to 720p, and 4 for 1080p."""
    return 2 ** max(0, round(math.log2(math.hypot(*shape[:2]) / CELLS_PER_DIAGONAL)))


@dataclass(frozen=True)
class CellGrid:
    """A region of a frame, divided into an even number of rows and columns of square cells.

    Attributes:
        cell_size: Side of a cell, in pixels.
        rows: The region's range of cell rows. It may extend past the frame's last pixel.
        columns: Its range of cell columns.
    """

    cell_size: int
    rows: range
    columns: range

    @classmethod
    def enclose_mask(cls, mask: np.ndarray) -> Self:
        """Return the grid around the nonzero pixels of an (H, W) uint8 mask."""
        cell_size = get_cell_size(mask.shape)

        def get_cell_range(start: int, length: int, frame_length: int) -> range:
            stop = min(start + length + MARGIN_CELLS * cell_size, frame_length)
            first_cell = max(0, start // cell_size - MARGIN_CELLS)
            return range(first_cell // 2 * 2, 2 * math.ceil(stop / (2 * cell_size)))

        x, y, width, height = cv2.boundingRect(mask)
        return cls(
            cell_size, get_cell_range(y, height, mask.shape[0]), get_cell_range(x, width, mask.shape[1])
        )

    def crop_image(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the region in a full-resolution (H, W) or (H, W, C) image."""
        size = self.cell_size
        return image[
            size * self.rows.start : size * self.rows.stop,
            size * self.columns.start : size * self.columns.stop,
        ]

    def average_cells(self, region: np.ndarray) -> np.ndarray:
        """Return the mean of each cell of `region`, which is a result of `crop_image`."""
        bottom = self.cell_size * len(self.rows) - region.shape[0]
        right = self.cell_size * len(self.columns) - region.shape[1]
        if bottom or right:
            region = cv2.copyMakeBorder(region, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        while len(region) > len(self.rows):
            region = downsample_2x(region)
        return region

    def align_cells(self, values: np.ndarray, source: "CellGrid", fill_value: float) -> np.ndarray:
        """Move per-cell `values` from the grid `source` to this one. Other cells get `fill_value`."""
        offset = np.array(
            [[1, 0, source.columns.start - self.columns.start], [0, 1, source.rows.start - self.rows.start]],
            np.float32,
        )
        size = len(self.columns), len(self.rows)
        return cv2.warpAffine(values, offset, size, flags=cv2.INTER_NEAREST, borderValue=(fill_value,) * 4)


@dataclass(frozen=True)
class PixelBand:
    """A list of N pixels, so that the work at full resolution is proportional to the outline's length.

    Attributes:
        indices: (N,) indices into the flattened frame.
        cell_x: (N,) float32 column coordinates in the grid.
        cell_y: (N,) float32 row coordinates in the grid.
    """

    indices: np.ndarray
    cell_x: np.ndarray
    cell_y: np.ndarray

    @classmethod
    def from_cells(cls, grid: CellGrid, cell_mask: np.ndarray, frame_shape: tuple[int, ...]) -> Self:
        """List the pixels of the cells where the bool `cell_mask` is True, in a frame of (H, W) pixels."""
        size = grid.cell_size
        cell_rows, cell_columns = np.divmod(np.flatnonzero(cell_mask).astype(np.int32), cell_mask.shape[1])
        row_offsets, column_offsets = np.divmod(np.arange(size * size, dtype=np.int32), size)
        top, left = size * grid.rows.start, size * grid.columns.start
        # A cell that extends past the frame repeats the last pixel.
        y = np.minimum(size * cell_rows[:, None] + row_offsets, frame_shape[0] - 1 - top).ravel()
        x = np.minimum(size * cell_columns[:, None] + column_offsets, frame_shape[1] - 1 - left).ravel()
        indices = ((y + top) * frame_shape[1] + x + left).astype(np.intp)
        return cls(indices, *((pixels.astype(np.float32) + 0.5) / size - 0.5 for pixels in (x, y)))

    def select_pixels(self, is_selected: np.ndarray) -> "PixelBand":
        """Return the pixels where the (N,) bool `is_selected` is True."""
        return PixelBand(self.indices[is_selected], self.cell_x[is_selected], self.cell_y[is_selected])

    def read_pixels(self, image: np.ndarray) -> np.ndarray:
        """Return the (N,) or (N, C) values of a full-resolution image."""
        return image.reshape(-1, *image.shape[2:]).take(self.indices, axis=0)

    def interpolate_cells(self, values: np.ndarray) -> np.ndarray:
        """Interpolate (rows, columns) or (rows, columns, C) per-cell values bilinearly at each pixel."""
        samples = cv2.remap(values, *self._coordinate_maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return samples.reshape(-1, *values.shape[2:])[: len(self.indices)]

    @cached_property
    def _coordinate_maps(self) -> tuple[np.ndarray, np.ndarray]:
        pixel_count = len(self.indices)
        maps = np.zeros((2, (pixel_count // _REMAP_WIDTH + 1) * _REMAP_WIDTH), np.float32)
        maps[0, :pixel_count], maps[1, :pixel_count] = self.cell_x, self.cell_y
        return maps[0].reshape(-1, _REMAP_WIDTH), maps[1].reshape(-1, _REMAP_WIDTH)
