"""Frame size limits, resizing and alpha compositing. Every size is (width, height) in pixels."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from movseg.errors import InputError

MAX_SIDE_LENGTH = 16384
MAX_PIXEL_COUNT = 8192 * 8192
SIZE_LIMIT_TEXT = f"the limit of {MAX_PIXEL_COUNT // 10**6} megapixels and {MAX_SIDE_LENGTH} pixels a side"
_WORKING_LONG_SIDE = 1280
_WORKING_SHORT_SIDE = 720


def format_size(size: tuple[int, int]) -> str:
    """Format a size as `640x480`."""
    return f"{size[0]}x{size[1]}"


def validate_frame_size(size: tuple[int, int], location: Path | str) -> None:
    """Raise an `InputError` about `location` if `size` exceeds the limits."""
    if max(size) > MAX_SIDE_LENGTH or size[0] * size[1] > MAX_PIXEL_COUNT:
        raise InputError(f"frame size {format_size(size)} exceeds {SIZE_LIMIT_TEXT}", path=location)


def get_working_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the size of `Frame.image`: `size`, scaled down to fit 1280x720 or 720x1280."""
    scale = min(1, _WORKING_LONG_SIDE / max(size), _WORKING_SHORT_SIDE / min(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_area(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an (H, W) or (H, W, C) image by area averaging. The result never shares memory with it."""
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize an (H, W) or (H, W, C) image without aliasing.

    OpenCV's area interpolation is fast only at integer ratios, so this interpolates bilinearly to `size`
    times a power of 2 and then downsamples by 2 repeatedly.
    """
    if image.shape[1] < 2 * size[0] and image.shape[0] < 2 * size[1]:
        return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    return downsample_2x(resize_image(image, (2 * size[0], 2 * size[1])))


def downsample_2x(image: np.ndarray) -> np.ndarray:
    """Average each 2x2 block of an (H, W) or (H, W, C) image."""
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def tile_images(
    images: Sequence[np.ndarray], max_column_count: int, fill_color: tuple[int, ...] = (0, 0, 0)
) -> np.ndarray:
    """Arrange (H, W, 3) images of one size in rows, and fill the rest of the last row with `fill_color`."""
    column_count = min(max_column_count, len(images))
    tiles = [*images, *[np.full_like(images[0], fill_color)] * (-len(images) % column_count)]
    starts = range(0, len(tiles), column_count)
    return np.vstack([np.hstack(tiles[start : start + column_count]) for start in starts])


def composite_on_black(rgba: np.ndarray) -> np.ndarray:
    """Composite an image on black, so that transparent pixels cannot appear to move.

    Args:
        rgba: (H, W, 4) uint8 or uint16 with straight alpha. Alpha that is 0 everywhere is ignored: screen
            recorders leave the fourth byte at 0.

    Returns:
        (H, W, 3) RGB of the same dtype.
    """
    if not rgba[..., 3].any():
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    if rgba.dtype == np.uint8:
        return cv2.cvtColor(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA), cv2.COLOR_RGBA2RGB)
    alpha = cv2.cvtColor(rgba[..., 3], cv2.COLOR_GRAY2RGB)
    return cv2.multiply(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), alpha, scale=1 / np.iinfo(rgba.dtype).max)
