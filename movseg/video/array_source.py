"""Random access to a caller's arrays."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from movseg.video.arrays import frames_from_arrays
from movseg.video.base import FileSource
from movseg.video.decode_errors import DecodeError
from movseg.video.frame import Frame, format_frame_name
from movseg.video.frame_range import FrameRange
from movseg.video.position import Position


class ArraySource(FileSource):
    """Reads at least one (H, W, 3) uint8 RGB array like a file. `name` replaces the path in errors."""

    def __init__(
        self, arrays: Sequence[np.ndarray] | np.ndarray, frame_rate: Fraction | float, name: str
    ) -> None:
        self._arrays = arrays
        self.name = name
        self.path = Path(name)
        self.frame_rate = Fraction(frame_rate)
        self.frame_count = len(arrays)
        self.size = next(frames_from_arrays(arrays)).size

    @property
    def decode_errors(self) -> list[DecodeError]:
        return []

    def frames(self, *, start_index: int = 0, start_seconds: float = 0.0, **_: object) -> Generator[Frame]:
        indices = range(max(start_index, int(start_seconds * self.frame_rate)), len(self._arrays))
        frames = frames_from_arrays(self._arrays[index] for index in indices)
        for index, frame in zip(indices, frames, strict=True):
            time_seconds = float(index / self.frame_rate)
            yield replace(frame, index=index, name=format_frame_name(index), time_seconds=time_seconds)

    def count_frames(self, end: Position | None) -> int:
        return FrameRange(0, end).estimate_frame_count(len(self._arrays), float(self.frame_rate)) or 0
