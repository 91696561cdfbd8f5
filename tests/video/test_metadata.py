from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.video.metadata import parse_capture_time, parse_timecode
from movseg.video.source import open_source
from tests.clips import make_moving_square, write_clip

NTSC = Fraction(30000, 1001)


@pytest.mark.parametrize(
    ("label", "frame_rate", "frame_count", "expected"),
    [
        ("01:00:00:00", 25, 26, "01:00:01:01"),
        ("23:59:59:23", Fraction(24000, 1001), 1, "00:00:00:00"),
        ("00:00:59:29", NTSC, 1, "00:01:00:00"),
        ("00:00:59;29", NTSC, 1, "00:01:00;02"),
        ("00:09:59;29", NTSC, 1, "00:10:00;00"),
        ("00:00:00;00", NTSC, 107892, "01:00:00;00"),
        ("00:00:59;59", 2 * NTSC, 1, "00:01:00;04"),
    ],
)
def test_timecode_advances_by_frames(label, frame_rate, frame_count, expected):
    assert parse_timecode(label, frame_rate).format_label(float(frame_count / frame_rate)) == expected


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2_000_000), st.sampled_from([NTSC, 2 * NTSC]), st.sampled_from(":;"))
def test_parse_timecode_inverts_format_label(frame_number, frame_rate, separator):
    label = parse_timecode(f"00:00:00{separator}00", frame_rate).format_label(
        float(frame_number / frame_rate)
    )
    assert parse_timecode(label, frame_rate).frame_number == frame_number


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"creation_time": "2024-03-01 10:00:00"}, "2024-03-01T10:00:00"),
        ({"creation_time": "2024-03-01T10:00:00.000000Z", "date": "2024"}, "2024-03-01T10:00:00+00:00"),
        (
            {
                "creation_time": "2024-03-01T10:00:00Z",
                "com.apple.quicktime.creationdate": "2024-03-01T11:00:00+0100",
            },
            "2024-03-01T11:00:00+01:00",
        ),
        ({"creation_time": "1970-01-01T00:00:00.000000Z"}, None),
        ({"creation_time": "2024-13-01T10:00:00"}, None),
        ({}, None),
    ],
)
def test_parse_capture_time_keeps_only_a_stated_offset(tags, expected):
    capture_time = parse_capture_time(tags)
    assert (capture_time and capture_time.isoformat()) == expected


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_frame_capture_time_adds_frame_time_to_creation_time(tmp_path, name):
    path = write_clip(
        tmp_path / name,
        make_moving_square(2),
        frame_rate=1,
        metadata={"creation_time": "2024-03-01T10:00:00Z"},
    )
    assert list(open_source(path).frames())[1].capture_time.isoformat() == "2024-03-01T10:00:01+00:00"
