"""Frame times and frame rates from timestamps that may be missing, repeated or reset."""

import math
import statistics
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import av
from av.container import InputContainer

from movseg.video.frame import DEFAULT_FRAME_RATE

MIN_FRAME_RATE = Fraction(1, 3600)
MAX_FRAME_RATE = 1000
MAX_STEP_SECONDS = 6 * 3600
"""About the longest sample duration that an MP4 can store."""

_MAX_BROADCAST_STEP_SECONDS = 600
_MAX_BACKWARD_JITTER_SECONDS = 0.1
_MAX_REPEAT_STEP_SECONDS = 0.005
_MAX_REPEAT_STEP_PERIODS = 0.25
_MAX_BURST_STEP_SECONDS = 0.012
"""Frames that arrive together from a network are stamped up to this far apart."""
_MAX_BURST_FRAME_COUNT = 30
_MIN_GAP_SECONDS = 0.25
_MIN_GAP_PERIODS = 2
_HEADER_RATE_TOLERANCE = 0.1
_STANDARD_RATE_TOLERANCE = 0.01
_MIN_AVERAGED_FRAME_COUNT = 100
_OUTLIER_PERIOD_RATIO = 1.6
_NTSC_RATES = [Fraction(1000 * rate, 1001) for rate in (24, 30, 48, 60, 120)]
_IMAGE_STREAM_FORMATS = ("jpeg_pipe", "png_pipe", "mpjpeg")

_Ticks = int | Fraction
"""A time in units of the time base. Regular timestamps stay integers, which are much faster."""


class FrameTiming(NamedTuple):
    """The fields of `Frame` with the same names."""

    time_seconds: float
    duration_seconds: float
    gap_seconds: float


class TimestampNormalizer:
    """Converts timestamps to strictly increasing times from 0. It has no latency, so it suits live sources.

    Args:
        time_base: Seconds per unit of the timestamps.
        frame_rate: Nominal frames per second. It spaces frames whose timestamps are missing or repeated.
        start_seconds: The timestamp at time 0, in seconds. None means that of the first frame.
        max_step_seconds: A longer step between two timestamps is a reset of the clock.
    """

    def __init__(
        self,
        time_base: Fraction,
        frame_rate: Fraction,
        start_seconds: Fraction | None = None,
        max_step_seconds: float = math.inf,
    ) -> None:
        self._time_base = time_base
        self._ticks_per_second = float(1 / time_base)
        self._start = None if start_seconds is None else _simplify_ticks(start_seconds / time_base)
        self._max_step = max_step_seconds * self._ticks_per_second
        self._offset: _Ticks = 0
        self._previous_timestamp: int | None = None
        self._previous_time: _Ticks | None = None
        self._expected_time: _Ticks = 0
        self.set_frame_rate(frame_rate)

    def set_frame_rate(self, frame_rate: Fraction) -> None:
        """Change the nominal frame rate for the following frames."""
        period_seconds = float(1 / frame_rate)
        repeat_seconds = min(_MAX_REPEAT_STEP_SECONDS, _MAX_REPEAT_STEP_PERIODS * period_seconds)
        gap_seconds = max(_MIN_GAP_SECONDS, _MIN_GAP_PERIODS * period_seconds)
        self._period = _simplify_ticks(1 / (frame_rate * self._time_base))
        self._max_repeat_step = repeat_seconds * self._ticks_per_second
        self._max_regular_step = (period_seconds + gap_seconds) * self._ticks_per_second

    def normalize_timestamp(self, timestamp: int | None, duration: int | None = None) -> FrameTiming:
        """Return the timing of the next frame. Both arguments are in units of the time base."""
        time, is_reset = self._compute_time(timestamp)
        step = 0 if self._previous_time is None else time - self._previous_time
        gap_seconds = self._to_seconds(step - self._period) if step > self._max_regular_step else 0.0
        valid_duration = duration if duration and 0 < duration <= self._max_regular_step else self._period
        if timestamp is not None:
            self._previous_timestamp = timestamp
        self._previous_time = time
        self._expected_time = time + valid_duration
        return FrameTiming(
            self._to_seconds(time), self._to_seconds(valid_duration), math.inf if is_reset else gap_seconds
        )

    def _compute_time(self, timestamp: int | None) -> tuple[_Ticks, bool]:
        """Return the frame's time, and whether the clock was reset."""
        if timestamp is None:
            return self._expected_time, False
        if self._previous_timestamp is None or self._previous_time is None:
            start = self._start
            if (
                self._previous_time is not None
                or start is None
                or not 0 <= timestamp - start <= self._max_step
            ):
                start = timestamp - self._expected_time
            self._offset = -start
            return timestamp - start, False
        step = timestamp - self._previous_timestamp
        time = timestamp + self._offset
        if not -_MAX_BACKWARD_JITTER_SECONDS * self._ticks_per_second < step <= self._max_step:
            self._offset = _simplify_ticks(self._expected_time - timestamp)
            return self._expected_time, True
        if step <= self._max_repeat_step:
            # Frames that arrived together were stamped together, but were captured one period apart.
            return max(time, self._previous_time + self._period), False
        if time - self._previous_time <= self._max_repeat_step:
            # Spaced frames have overtaken the clock. Shorter steps let it catch up.
            return self._previous_time + Fraction(self._period, 2), False
        return time, False

    def _to_seconds(self, ticks: _Ticks) -> float:
        return float(ticks * self._time_base.numerator / self._time_base.denominator)


def create_normalizer(
    container: InputContainer, stream: av.VideoStream | av.AudioStream, frame_rate: Fraction
) -> TimestampNormalizer:
    """Return a normalizer that puts `stream` on the clock that a player shows for `container`."""
    # MPEG-TS and similar formats may be concatenations of recordings with unrelated clocks.
    allows_resets = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
    max_step_seconds = _MAX_BROADCAST_STEP_SECONDS if allows_resets else MAX_STEP_SECONDS
    start_seconds = None if uses_dts(container) and stream.type == "video" else get_start_seconds(container)
    return TimestampNormalizer(get_time_base(stream), frame_rate, start_seconds, max_step_seconds)


def get_time_base(stream: av.VideoStream | av.AudioStream) -> Fraction:
    """Return the seconds per unit of the stream's timestamps."""
    time_base = stream.time_base
    return Fraction(time_base.num, time_base.den) if time_base else Fraction(1, av.time_base)


def uses_dts(container: InputContainer) -> bool:
    """AVI has no presentation timestamps, and FFmpeg's estimates are out of order with B-frames."""
    return container.format.name == "avi"


def has_timing(container: InputContainer, stream: av.VideoStream) -> bool:
    """Return False for a raw stream that states no frame rate. FFmpeg invents timestamps for it."""
    is_raw = av.format.Flags.no_timestamps in av.format.Flags(container.format.flags)
    return bool(stream.cctx.framerate) or not (is_raw or container.format.name in _IMAGE_STREAM_FORMATS)


def select_frame_rate(
    container: InputContainer, stream: av.VideoStream, measured_rate: Fraction | None = None
) -> Fraction:
    """Return the frames per second that the header states, unless `measured_rate` contradicts it.

    Headers often state the resolution of the timestamps instead.
    """
    rates = [Fraction(rate.num, rate.den) for rate in (stream.guessed_rate, stream.average_rate) if rate]
    header_rates = [rate for rate in rates if MIN_FRAME_RATE <= rate < MAX_FRAME_RATE]
    if measured_rate is None or not header_rates:
        return header_rates[0] if header_rates else measured_rate or DEFAULT_FRAME_RATE
    # The average rate of an MP4 is measured too, and over the whole file.
    is_average_reliable = "mp4" in container.format.name and stream.frames >= _MIN_AVERAGED_FRAME_COUNT
    evidence = [measured_rate, *header_rates[1:]] if is_average_reliable else [measured_rate]
    is_confirmed = any(
        math.isclose(header_rates[0], rate, rel_tol=_HEADER_RATE_TOLERANCE) for rate in evidence
    )
    return header_rates[0] if is_confirmed else measured_rate


def measure_frame_rate(times_seconds: Iterable[float]) -> Fraction | None:
    """Return the typical frames per second, ignoring gaps and repeats. None if there are too few times."""
    times = sorted(times_seconds)
    periods = _list_periods(times, 0 if _is_high_speed(times) else _MAX_BURST_STEP_SECONDS)
    if not periods:
        return None
    median = statistics.median_low(periods)
    inliers = [
        period for period in periods if 1 / _OUTLIER_PERIOD_RATIO < period / median < _OUTLIER_PERIOD_RATIO
    ]
    rate = min(max(1 / statistics.fmean(inliers), float(MIN_FRAME_RATE)), MAX_FRAME_RATE)
    standard_rates = [Fraction(round(rate)), *_NTSC_RATES]
    nearest_rate = min(standard_rates, key=lambda standard_rate: abs(standard_rate - rate))
    if math.isclose(nearest_rate, rate, rel_tol=_STANDARD_RATE_TOLERANCE):
        return nearest_rate
    return Fraction(rate).limit_denominator(MIN_FRAME_RATE.denominator)


def _is_high_speed(sorted_times: Sequence[float]) -> bool:
    """Return True if steps as short as repeats are the rule, and not bursts between longer steps."""
    steps = [later - earlier for earlier, later in pairwise(sorted_times)]
    long_step_count = sum(step > _MAX_BURST_STEP_SECONDS for step in steps)
    return long_step_count * _MAX_BURST_FRAME_COUNT < len(steps) and statistics.median(steps) > 0


def _list_periods(sorted_times: Sequence[float], max_repeat_step: float) -> list[float]:
    """Return the period of each frame. Frames with one timestamp share the time until the next."""
    periods = []
    group_start = 0
    for index, (previous_time, time) in enumerate(pairwise(sorted_times), 1):
        if time - previous_time > max_repeat_step:
            group_size = index - group_start
            periods += [(time - sorted_times[group_start]) / group_size] * group_size
            group_start = index
    return periods


def get_start_seconds(container: InputContainer) -> Fraction | None:
    """Return the timestamp at which a player's clock reads 0. `container.start_time` is rounded."""
    streams: list[av.VideoStream | av.AudioStream] = [*container.streams.video, *container.streams.audio]
    start_times = [
        stream.start_time * get_time_base(stream) for stream in streams if stream.start_time is not None
    ]
    return min(start_times, default=None)


def _simplify_ticks(ticks: _Ticks) -> _Ticks:
    return ticks.numerator if ticks.denominator == 1 else ticks
