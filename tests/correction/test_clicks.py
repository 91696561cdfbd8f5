import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.correction.clicks import Click, parse_clicks, to_report_entries

click_values = st.lists(
    st.tuples(st.integers(0, 5) | st.sampled_from([0.0, 2.0, 0.04]), st.integers(0, 2), st.integers(0, 2))
)


@pytest.mark.parametrize(
    ("value", "position"),
    [
        ("120:640,360", 120),
        ("4.5:640,360", 4.5),
        ("90s:640, 360", 90.0),
        ("1:30:640,360", 90.0),
        ("1:02:03.5:640,360", 3723.5),
        (["120:640,360"], 120),
        ((120, 640, 360), 120),
        ([("1:30", np.int64(640), 360)], 90.0),
    ],
)
def test_parse_clicks_distinguishes_frame_index_from_time(value, position):
    (click,) = parse_clicks(value, None)
    assert click == Click("include", position, 640, 360)
    assert type(click.position) is type(position)


@pytest.mark.parametrize(
    "value", ["", "640,360", "1:640", "1:0.5,0.5", "1:2,3,4", (1, 2), (1, 2.5, 3), 7, [None]]
)
def test_parse_clicks_rejects_malformed_value(value):
    with pytest.raises(ValueError, match="exclude must be TIME:X,Y"):
        parse_clicks(None, value)


def test_parse_clicks_rejects_malformed_time():
    with pytest.raises(ValueError, match="'start' is neither a frame number"):
        parse_clicks("start:1,2", None)


def test_parse_clicks_drops_repeats_but_keeps_equal_index_and_time():
    clicks = parse_clicks(["2:1,1", "2s:1,1", (2, 1, 1)], None)
    assert list(map(str, clicks)) == ["include 2:1,1", "include 2s:1,1"]


@given(include=click_values, exclude=click_values)
def test_report_entries_ignore_argument_order(include, exclude):
    clicks = parse_clicks(include, exclude)
    text = json.dumps(to_report_entries(clicks))
    assert json.dumps(to_report_entries(parse_clicks(include[::-1], exclude[::-1]))) == text
