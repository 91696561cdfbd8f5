"""What cameras and streams have in common."""

import math
from collections import deque
from fractions import Fraction
from pathlib import Path

from movseg.video.base import Source
from movseg.video.decode_errors import DecodeError, DecodeErrorLog
from movseg.video.frame import DEFAULT_FRAME_RATE
from movseg.video.timestamps import FrameTiming, TimestampNormalizer, measure_frame_rate

ARRIVAL_TIME_BASE = Fraction(1, 10**9)
"""The unit of `time.perf_counter_ns`."""

_RATE_WINDOW_LENGTH = 64
_MIN_RATE_WINDOW_LENGTH = 3
_RATE_CHANGE_TOLERANCE = 0.2


class LiveSource(Source):
    """A source that can be read once."""

    def __init__(self, location: str) -> None:
        self.name = Path(location).name
        self.size = (0, 0)
        self.frame_rate = DEFAULT_FRAME_RATE
        self.frame_count: int | None = None
        self._location = location
        self._error_log = DecodeErrorLog(is_live=True)

    @property
    def location(self) -> str:
        return self._location

    @property
    def decode_errors(self) -> list[DecodeError]:
        return self._error_log.errors


class LiveClock:
    """Normalizes timestamps, and corrects `source.frame_rate` when the recent ones contradict it."""

    def __init__(self, source: Source, normalizer: TimestampNormalizer, time_base: Fraction) -> None:
        self._source = source
        self._normalizer = normalizer
        self._time_base = float(time_base)
        self._recent_times: deque[float] = deque(maxlen=_RATE_WINDOW_LENGTH)

    def normalize_timestamp(self, timestamp: int | None, duration: int | None = None) -> FrameTiming:
        """See `TimestampNormalizer.normalize_timestamp`."""
        if timestamp is not None:
            self._recent_times.append(timestamp * self._time_base)
        if len(self._recent_times) >= _MIN_RATE_WINDOW_LENGTH:
            frame_rate = measure_frame_rate(self._recent_times)
            if frame_rate and not math.isclose(
                frame_rate, self._source.frame_rate, rel_tol=_RATE_CHANGE_TOLERANCE
            ):
                self._source.frame_rate = frame_rate
                self._normalizer.set_frame_rate(frame_rate)
        return self._normalizer.normalize_timestamp(timestamp, duration)
