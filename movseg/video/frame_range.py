"""The frames of a source between a start and an end. Imports no large library."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from movseg.errors import InputError
from movseg.profiling import profile_iterator
from movseg.video.position import (
    Position,
    estimate_index,
    format_position,
    is_position_reached,
    parse_position,
)

if TYPE_CHECKING:
    from movseg.video.base import FileSource
    from movseg.video.frame import Frame

_NTSC_RATES = {"23.976": 24, "23.98": 24, "29.97": 30, "59.94": 60, "119.88": 120}
_MIN_REQUESTED_RATE = Fraction(1, 86400)
_MAX_REQUESTED_RATE = 100_000
_FIVE_DIGIT_INDEX_COUNT = 100_000
_MAX_UNCOUNTED_FRAME_COUNT = 80_000
"""A source with a higher estimate may have indices of more than five digits."""


def parse_frame_rate(value: object) -> Fraction:
    """Parse frames per second (`30`, `0.5`, `30000/1001`), as a number or text. `29.97` means 30000/1001."""
    text = str(value).strip()
    if text in _NTSC_RATES:
        return Fraction(1000 * _NTSC_RATES[text], 1001)
    with suppress(ValueError, ZeroDivisionError):
        frame_rate = Fraction(text).limit_denominator(_MIN_REQUESTED_RATE.denominator)
        if _MIN_REQUESTED_RATE <= frame_rate <= _MAX_REQUESTED_RATE:
            return frame_rate
    raise ValueError(
        f"rate must be a positive number of frames per second, from {_MIN_REQUESTED_RATE} to "
        f"{_MAX_REQUESTED_RATE}, such as 30 or 30000/1001, got {value!r}"
    )


@dataclass(frozen=True)
class FrameRange:
    """From `start` up to, but not including, `end`. Its `str` is stored in reports."""

    start: Position = 0
    end: Position | None = None

    def __post_init__(self) -> None:
        is_comparable = type(self.start) is type(self.end) or self.start == 0 or self.end == 0
        if self.end is not None and is_comparable and self.end <= self.start:
            start, end = format_position(self.start), format_position(self.end)
            raise ValueError(f"the end ({end}) must come after the start ({start})")

    @classmethod
    def parse(cls, start: object, end: object) -> FrameRange:
        """Parse both positions as `parse_position` does. None leaves that side unbounded."""
        start_position = 0 if start is None else parse_position(start)
        end_position = None if end is None else parse_position(end)
        return cls(start_position, end_position)

    def is_start_reached(self, index: int, time_seconds: float) -> bool:
        return is_position_reached(self.start, index, time_seconds)

    def is_end_reached(self, index: int, time_seconds: float) -> bool:
        return self.end is not None and is_position_reached(self.end, index, time_seconds)

    def estimate_frame_count(self, source_frame_count: int | None, frame_rate: float) -> int | None:
        """Estimate how many frames of a source lie in the range. None if neither has a known end."""
        ends = [end for end in (self.end, source_frame_count) if end is not None]
        if not ends:
            return None
        end_index = min(estimate_index(end, frame_rate) for end in ends)
        return max(1, end_index - estimate_index(self.start, frame_rate))

    def __str__(self) -> str:
        end = "the end" if self.end is None else format_position(self.end)
        return f"{format_position(self.start)} to {end}"


class FrameRangeReader:
    """Reads the frames of a source that lie in a range.

    If the range reaches index 100,000, all numbered frame names are padded to one width, so that they sort.
    `thread_count` and `full_size` are those of `FileSource.frames`.

    Raises:
        InputError: If the range is empty. The first frame is decoded at once, before any other work.
    """

    def __init__(
        self,
        source: FileSource,
        frame_range: FrameRange,
        thread_count: int | None = None,
        *,
        full_size: bool = False,
    ) -> None:
        self.source = source
        self.frame_range = frame_range
        self._thread_count = thread_count
        self._full_size = full_size
        self._name_width = _get_name_width(source, frame_range)
        start_index = frame_range.start if isinstance(frame_range.start, int) else 0
        # No other read decodes the frames before the range. Any error among them disables later seeks.
        allows_seeking = source.allows_seeking
        source.allows_seeking = allows_seeking and not source.has_hidden_errors
        self.first_frame, frames = peek_first_frame(self._read_frames(start_index), frame_range, source.path)
        source.allows_seeking = allows_seeking
        self._unread_frames: Generator[Frame] | None = frames

    def frames(self, start_index: int = 0) -> Generator[Frame]:
        """Yield the frames of the range whose index is at least `start_index`."""
        if self._unread_frames and start_index <= self.first_frame.index:
            frames, self._unread_frames = self._unread_frames, None
            return frames
        return self._read_frames(max(start_index, self.first_frame.index))

    def _read_frames(self, start_index: int) -> Generator[Frame]:
        start = self.frame_range.start
        start_seconds = start if isinstance(start, float) else 0.0
        frames = self.source.frames(
            start_index=start_index,
            start_seconds=start_seconds,
            full_size=self._full_size,
            thread_count=self._thread_count,
        )
        with closing(
            filter_frames(profile_iterator("decoding", frames), self.frame_range)
        ) as selected_frames:
            for frame in selected_frames:
                yield (
                    replace(frame, name=f"{frame.index:0{self._name_width}d}") if self._name_width else frame
                )


def filter_frames(frames: Generator[Frame], frame_range: FrameRange) -> Generator[Frame]:
    """Yield the frames in `frame_range`, and close `frames` at its end."""
    with closing(frames):
        for frame in frames:
            if frame_range.is_end_reached(frame.index, frame.time_seconds):
                return
            if frame_range.is_start_reached(frame.index, frame.time_seconds):
                yield frame


def peek_first_frame(
    frames: Generator[Frame], frame_range: FrameRange, location: Path | str
) -> tuple[Frame, Generator[Frame]]:
    """Return the first frame and a generator of all frames, or raise `InputError` if there are none."""
    first_frame = next(frames, None)
    if first_frame is None:
        raise make_empty_range_error(location, frame_range)

    def iter_all_frames() -> Generator[Frame]:
        with closing(frames):
            yield first_frame
            yield from frames

    return first_frame, iter_all_frames()


def make_empty_range_error(location: Path | str, frame_range: FrameRange) -> InputError:
    """Return the error for a source that has no frame in `frame_range`."""
    reason = "has no frames" if frame_range == FrameRange() else f"has no frames from {frame_range}"
    return InputError(reason, path=location)


def _get_name_width(source: FileSource, frame_range: FrameRange) -> int | None:
    """Return the number of digits of the range's last index. None keeps the source's names."""
    estimate = FrameRange(0, frame_range.end).estimate_frame_count(
        source.frame_count, float(source.frame_rate)
    )
    if source.path.is_dir() or (estimate is not None and estimate <= _MAX_UNCOUNTED_FRAME_COUNT):
        return None
    frame_count = source.count_frames(frame_range.end)
    return len(str(frame_count - 1)) if frame_count > _FIVE_DIGIT_INDEX_COUNT else None
