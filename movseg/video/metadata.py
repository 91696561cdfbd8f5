"""A video's capture time and SMPTE timecode."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction

import av
from av.container import InputContainer

# In order of preference: the first two state the local UTC offset.
_CAPTURE_TIME_KEYS = ("com.apple.quicktime.creationdate", "date", "creation_time")
_DATE_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_MIN_CAPTURE_YEAR = 1980  # Earlier dates are the epochs of clocks that were never set.
_TIMECODE_PATTERN = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})")


@dataclass(frozen=True)
class Timecode:
    """The SMPTE timecode of a source.

    Attributes:
        frame_number: Frames from 00:00:00:00 to the source's first frame.
        frame_rate: Frames per second.
        is_drop_frame: Whether labels are skipped to follow the clock at 29.97 or 59.94 frames per second.
        start_seconds: `Frame.time_seconds` of the source's first frame.
    """

    frame_number: int
    frame_rate: Fraction
    is_drop_frame: bool
    start_seconds: float = 0.0

    def format_label(self, time_seconds: float) -> str:
        """Return the label at `time_seconds`, as `01:00:00:00`, or `01:00:00;00` if drop-frame."""
        base_rate = round(self.frame_rate)
        label_number = self.frame_number + round((time_seconds - self.start_seconds) * self.frame_rate)
        if self.is_drop_frame:
            drop_count = _get_drop_count(base_rate)
            frames_per_minute = 60 * base_rate - drop_count
            ten_minute_count, remainder = divmod(label_number, 10 * frames_per_minute + drop_count)
            minute_count = max(0, remainder - drop_count) // frames_per_minute
            label_number += drop_count * (9 * ten_minute_count + minute_count)
        total_seconds, frames = divmod(label_number, base_rate)
        total_minutes, seconds = divmod(total_seconds, 60)
        hours, minutes = divmod(total_minutes, 60)
        separator = ";" if self.is_drop_frame else ":"
        return f"{hours % 24:02d}:{minutes:02d}:{seconds:02d}{separator}{frames:02d}"


def parse_timecode(label: str, frame_rate: Fraction, start_seconds: float = 0.0) -> Timecode | None:
    """Parse the label of a source's first frame. None if it is not a timecode."""
    match = _TIMECODE_PATTERN.fullmatch(label)
    base_rate = round(frame_rate)
    if not match or base_rate == 0:
        return None
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    total_minutes = 60 * hours + minutes
    frame_number = (60 * total_minutes + seconds) * base_rate + frames
    is_drop_frame = match[4] != ":" and base_rate % 30 == 0
    if is_drop_frame:
        frame_number -= _get_drop_count(base_rate) * (total_minutes - total_minutes // 10)
    return Timecode(frame_number, frame_rate, is_drop_frame, start_seconds)


def read_tags(container: InputContainer, stream: av.VideoStream) -> dict[str, str]:
    """Return the tags by lower-case key. Those of `stream` override the file's and its data streams'."""
    tag_sets = [*(data.metadata for data in container.streams.data), container.metadata, stream.metadata]
    return {key.lower(): value for tags in tag_sets for key, value in tags.items()}


def parse_capture_time(tags: dict[str, str]) -> datetime | None:
    """Return the start of the recording. It is naive unless the tag or its format states a UTC offset."""
    for key in _CAPTURE_TIME_KEYS:
        if _DATE_TIME_PATTERN.match(tags.get(key, "")):
            with suppress(ValueError):
                capture_time = datetime.fromisoformat(tags[key].strip())
                if capture_time.year >= _MIN_CAPTURE_YEAR:
                    return capture_time
    return None


def _get_drop_count(base_rate: int) -> int:
    """Return the number of labels skipped at the start of each minute, except every tenth."""
    return base_rate // 15
