import math
from fractions import Fraction
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.video.timestamps import TimestampNormalizer, measure_frame_rate


def normalize_timestamps(timestamps_ms, start_ms=None):
    start_seconds = None if start_ms is None else Fraction(start_ms, 1000)
    normalizer = TimestampNormalizer(Fraction(1, 1000), Fraction(25), start_seconds, max_step_seconds=10)
    return [normalizer.normalize_timestamp(timestamp) for timestamp in timestamps_ms]


def normalize_ms(timestamps_ms, start_ms=None):
    return [round(timing.time_seconds * 1000, 6) for timing in normalize_timestamps(timestamps_ms, start_ms)]


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.none() | st.integers(-50_000, 50_000) | st.integers(0, 200), min_size=1),
    st.none() | st.integers(-9999, 9999),
)
def test_normalizer_returns_increasing_times_for_any_timestamps(timestamps, start):
    times = normalize_ms(timestamps, start)
    assert times[0] >= 0
    assert all(0 < later - earlier <= 10_000 for earlier, later in pairwise(times))


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-9999, 10**8), st.lists(st.integers(6, 10_000)))
def test_normalizer_preserves_valid_timestamps(start, steps):
    assert normalize_ms([start + time for time in accumulate(steps)], start) == list(accumulate(steps))


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([0, 40, 40, 120], [0, 40, 80, 120]),
        ([0, 40, 40, 80, 120], [0, 40, 80, 100, 120]),
        ([0] * 25 + [1000] * 25, list(range(0, 2000, 40))),
    ],
)
def test_normalizer_spaces_repeated_timestamps_and_preserves_later_ones(timestamps, expected):
    assert normalize_ms(timestamps) == expected


def test_normalizer_preserves_times_after_outlier_timestamp():
    assert normalize_ms([0, 40, 9_999_999, 120, 160]) == [0, 40, 80, 120, 160]


def test_normalizer_reports_gaps_and_resets_but_not_dropped_frames():
    timings = normalize_timestamps([0, 40, 160, 5200, 0, 40])
    assert [timing.gap_seconds for timing in timings] == [0, 0, 0, 5, math.inf, 0]


@pytest.mark.parametrize("frame_rate", [Fraction(1, 60), Fraction(25, 2), Fraction(30000, 1001), 60, 240])
def test_measure_frame_rate_ignores_gap_and_order(frame_rate):
    times = [float(index / frame_rate) + 9000 * (index > 70) for index in range(100)]
    assert measure_frame_rate(reversed(times)) == frame_rate


@pytest.mark.parametrize("times", [[], [3.0], [3.0, 3.0]])
def test_measure_frame_rate_returns_none_without_two_distinct_times(times):
    assert measure_frame_rate(times) is None
