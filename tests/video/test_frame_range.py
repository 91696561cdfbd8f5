from fractions import Fraction

import numpy as np
import pytest

from movseg.video.frame import format_frame_name
from movseg.video.frame_range import FrameRange, FrameRangeReader, parse_frame_rate
from movseg.video.position import parse_position
from movseg.video.source import open_source
from tests.clips import make_moving_square, write_clip


@pytest.mark.parametrize(
    ("value", "position"),
    [
        ("120", 120),
        ("90s", 90.0),
        ("4.5", 4.5),
        ("1:30", 90.0),
        ("1:02:03.5", 3723.5),
        (np.int64(3), 3),
        (2.0, 2.0),
    ],
)
def test_parse_position_reads_integers_as_indices_and_others_as_seconds(value, position):
    assert repr(parse_position(value)) == repr(position)


@pytest.mark.parametrize(
    "value", ["", "-1", "1m", "1:2:3:4", "nan", -1, float("nan"), float("inf"), True, [1]]
)
def test_parse_position_rejects_invalid_values(value):
    with pytest.raises(ValueError, match="neither a frame number"):
        parse_position(value)


@pytest.mark.parametrize(("start", "end"), [(5, 5), ("2s", "1s"), (None, "0s"), ("1s", 0)])
def test_frame_range_rejects_end_before_start(start, end):
    with pytest.raises(ValueError, match="must come after the start"):
        FrameRange.parse(start, end)


@pytest.mark.parametrize(
    ("frame_range", "count", "length"),
    [
        (FrameRange(), 100, 100),
        (FrameRange(), None, None),
        (FrameRange(1.0, 2.0), None, 25),
        (FrameRange(90, 8.0), 100, 10),
    ],
)
def test_estimate_frame_count_uses_frame_rate(frame_range, count, length):
    assert frame_range.estimate_frame_count(count, 25) == length


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("30", 30),
        (0.1, Fraction(1, 10)),
        ("29.97", Fraction(30000, 1001)),
        ("1/60", Fraction(1, 60)),
        (np.int8(5), 5),
    ],
)
def test_parse_frame_rate_accepts_numbers_and_text(value, expected):
    assert parse_frame_rate(value) == expected


@pytest.mark.parametrize("value", ["", "fast", 0, -1, "1/0", float("nan"), float("inf"), True, None, 1e9])
def test_parse_frame_rate_rejects_invalid_values(value):
    with pytest.raises(ValueError, match="rate must be a positive number"):
        parse_frame_rate(value)


def test_format_frame_name_sorts_in_index_order_without_known_length():
    names = [format_frame_name(index) for index in (0, 99_999, 100_000, 999_999, 1_000_000)]
    assert names == sorted(names) == ["00000", "99999", "a100000", "a999999", "b1000000"]


@pytest.mark.parametrize(
    ("frame_range", "expected"),
    [
        (FrameRange(8, 10), ["00008", "00009"]),
        (FrameRange(8, 11), ["08", "09", "10"]),
        (FrameRange(0.32, 0.4), ["00008", "00009"]),
        (FrameRange(0.32), ["08", "09", "10", "11"]),
    ],
)
def test_reader_pads_names_to_last_index_only_past_the_limit(tmp_path, monkeypatch, frame_range, expected):
    monkeypatch.setattr("movseg.video.frame_range._FIVE_DIGIT_INDEX_COUNT", 10)
    monkeypatch.setattr("movseg.video.frame_range._MAX_UNCOUNTED_FRAME_COUNT", 8)
    source = open_source(write_clip(tmp_path / "a.mp4", make_moving_square(12)))
    assert [frame.name for frame in FrameRangeReader(source, frame_range).frames()] == expected
