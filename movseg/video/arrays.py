"""Frames from a caller's arrays."""

import math
from collections.abc import Generator, Iterable
from fractions import Fraction

import numpy as np

from movseg.errors import InputError
from movseg.image.transforms import format_size, get_working_size, resize_area, validate_frame_size
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame, format_frame_name


def frames_from_arrays(
    arrays: Iterable[np.ndarray], frame_rate: Fraction | float = DEFAULT_FRAME_RATE
) -> Generator[Frame]:
    """Yield a frame for each array.

    Args:
        arrays: (H, W, 3) uint8 RGB images of one size. Each is copied before the next is read, so the
            caller may reuse one buffer.
        frame_rate: Frames per second.

    Raises:
        InputError: If `frame_rate` is not positive, or an array has another type, shape or dtype.
    """
    if not 0 < frame_rate < math.inf:
        raise InputError(f"the frame rate must be a positive number, got {frame_rate}")
    first_size = None
    for index, array in enumerate(arrays):
        size = _validate_array(array, f"frame {index}")
        first_size = first_size or size
        if size != first_size:
            raise InputError(
                f"frame {index} is {format_size(size)}, but frame 0 is {format_size(first_size)}"
            )
        image = resize_area(array, get_working_size(size))
        yield Frame(index, format_frame_name(index), float(index / frame_rate), size, image)


def _validate_array(array: object, location: str) -> tuple[int, int]:
    """Return the (width, height) of a valid image."""
    if not isinstance(array, np.ndarray):
        raise InputError(f"expected a numpy array, got {type(array).__name__}", path=location)
    if array.ndim != 3 or array.shape[2] != 3 or array.size == 0:
        raise InputError(f"expected RGB of shape (height, width, 3), got shape {array.shape}", path=location)
    if array.dtype != np.uint8:
        raise InputError(f"expected uint8 values from 0 to 255, got {array.dtype}", path=location)
    size = array.shape[1], array.shape[0]
    validate_frame_size(size, location)
    return size
