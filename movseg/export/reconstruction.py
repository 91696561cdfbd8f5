"""Images and masks for 3-D reconstruction. Both tools ignore the pixels where a mask is black."""

import math
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager

import cv2
import numpy as np

from movseg.export.base import ExportContext, FrameWriter
from movseg.image.encoding import encode_jpeg, encode_png
from movseg.tracking.base import TrackedFrame

MARGIN_DIAGONALS = 0.02
"""Margin around the foreground. Mask boundaries are inexact, and a descriptor covers a neighborhood."""


def open_colmap_writer(context: ExportContext) -> AbstractContextManager[FrameWriter]:
    """Write `colmap/images/NAME.jpg` and `colmap/masks/NAME.jpg.png`."""
    return _open_dataset_writer(context, "colmap", mask_suffix=".jpg.png")


def open_nerfstudio_writer(context: ExportContext) -> AbstractContextManager[FrameWriter]:
    """Write `nerfstudio/images/NAME.jpg` and `nerfstudio/masks/NAME.png`."""
    return _open_dataset_writer(context, "nerfstudio", mask_suffix=".png")


def compute_static_mask(foreground_mask: np.ndarray) -> np.ndarray:
    """Return (H, W) uint8: 0 within `MARGIN_DIAGONALS` of the bool `foreground_mask`, and 255 elsewhere."""
    radius = math.ceil(MARGIN_DIAGONALS * math.hypot(*foreground_mask.shape))
    foreground = foreground_mask.view(np.uint8)
    x, y, width, height = cv2.boundingRect(foreground)
    region = np.s_[max(0, y - radius) : y + height + radius, max(0, x - radius) : x + width + radius]
    # Unlike a dilation, a box filter takes the same time for any radius.
    window = (2 * radius + 1,) * 2
    counts = cv2.boxFilter(foreground[region], -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
    static_mask = np.full(foreground.shape, 255, np.uint8)
    static_mask[region] = cv2.threshold(counts, 0, 255, cv2.THRESH_BINARY_INV)[1]
    return static_mask


@contextmanager
def _open_dataset_writer(
    context: ExportContext, directory_name: str, *, mask_suffix: str
) -> Generator[FrameWriter]:
    """Write the run's first frame, and each `options.every` frames after it, at full resolution."""
    context.prepare_full_resolution_images()
    first_index: int | None = None

    def write_frame(tracked_frame: TrackedFrame) -> None:
        nonlocal first_index
        frame = tracked_frame.frame
        if first_index is None:
            first_index = frame.index
        if (frame.index - first_index) % context.options.every:
            return
        image_data = encode_jpeg(context.read_full_resolution_image(frame))
        mask_data = encode_png(compute_static_mask(tracked_frame.mask))
        context.output.write_bytes(f"{directory_name}/images/{frame.name}.jpg", image_data)
        context.output.write_bytes(f"{directory_name}/masks/{frame.name}{mask_suffix}", mask_data)

    yield write_frame
