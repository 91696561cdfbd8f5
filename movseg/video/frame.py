"""One decoded frame, with its index and time."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from string import ascii_lowercase

import numpy as np

DEFAULT_FRAME_RATE = Fraction(25)
"""Frames per second of an input without timestamps, such as a directory of images."""
MIN_NAME_WIDTH = 5


@dataclass(frozen=True, slots=True)
class Frame:
    """A decoded frame, upright and with square pixels."""

    index: int
    """Zero-based position among the source's decodable frames."""
    name: str
    """The stem of its mask file: `00042`, or the image's own stem in a directory of images."""
    time_seconds: float
    """Presentation time from the start of the source. Strictly increasing."""
    size: tuple[int, int]
    """Display (width, height), which is the size of its mask."""
    image: np.ndarray
    """(H, W, 3) uint8 RGB, downsampled to 720p if `size` is larger, so that buffers stay small."""
    duration_seconds: float | None = None
    """Display duration, excluding any gap that follows. None means one period of the nominal frame rate."""
    gap_seconds: float = 0.0
    """Recording time that is missing before this frame. Infinite where the clock was reset."""
    capture_time: datetime | None = None
    """Date and time of capture, if the source states it. Naive unless it states a UTC offset."""
    load_full_size_image: Callable[[], np.ndarray] | None = None
    """Returns the image at `size` without decoding. See `FileSource.retains_decoded_frames`."""


def format_frame_name(index: int, width: int = MIN_NAME_WIDTH) -> str:
    """Return the `name` of a frame that has no file of its own.

    An index of more than `width` digits gets a letter for its length (`a100000`), so that names still sort.
    """
    digits = f"{index:0{width}d}"
    return digits if len(digits) == width else ascii_lowercase[len(digits) - width - 1] + digits
