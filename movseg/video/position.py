"""A position in a video, as a frame index or a time. Imports no large library."""

import math
import re
from numbers import Integral, Real

Position = int | float
"""An int is a zero-based frame index. A float is a time in seconds."""

_TIME_PATTERN = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?")
_TIME_TOLERANCE_SECONDS = 1e-6


def parse_position(value: object) -> Position:
    """Parse a frame index (`120`) or a time (`4.5`, `90s`, `1:30`, `1:02:03.5`), as a number or text."""
    if isinstance(value, str):
        if value.isdecimal():
            return int(value)
        if match := _TIME_PATTERN.fullmatch(value):
            hours, minutes, seconds = map(float, match.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
    elif isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return int(value) if isinstance(value, Integral) else float(value)
    raise ValueError(f"{value!r} is neither a frame number (120) nor a time (90s, 1:30)")


def is_position_reached(position: Position, index: int, time_seconds: float) -> bool:
    """Return True if the frame with `index` and `time_seconds` is at or after `position`."""
    if isinstance(position, int):
        return index >= position
    return time_seconds >= position - _TIME_TOLERANCE_SECONDS


def estimate_index(position: Position, frame_rate: float) -> int:
    if isinstance(position, int):
        return position
    return math.ceil((position - _TIME_TOLERANCE_SECONDS) * frame_rate)


def format_position(position: Position) -> str:
    return f"frame {position}" if isinstance(position, int) else f"{position:.10g} s"
