import numpy as np
import pytest

from movseg.export.zones import parse_lines, parse_zone, render_zone_mask

TRIANGLE = (0, 0, 40, 0, 0, 30)
SQUARE = (20, 20, 30, 20, 30, 30, 20, 30)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, ()),
        ([], ()),
        ("1, 2, 3, 4", ((1, 2, 3, 4),)),
        ([1, 2, 3.2, 4], ((1, 2, 3, 4),)),
        (np.array([1, 2, 3, 4]), ((1, 2, 3, 4),)),
        ("0 0 40 0 0 30", (TRIANGLE,)),
        ([(0, 0), (40, 0), (0, 30)], (TRIANGLE,)),
        (["1,2,3,4", TRIANGLE], ((1, 2, 3, 4), TRIANGLE)),
    ],
)
def test_parse_zone_accepts_boxes_and_polygons(value, expected):
    assert parse_zone("roi", value) == expected
    assert parse_zone("roi", expected) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("", "got 0 numbers"),
        ("1,2,3", "X,Y,W,H, a region file or 3 or more X,Y points, got 3 numbers"),
        ("1,2,3,4,5,6,7", "got 7 numbers"),
        ("-1,2,3,4", "coordinates >= 0, got '-1,2,3,4'"),
        ((1, 2, 3, float("nan")), "coordinates >= 0"),
        ("0,0,5,5,9,9", "a polygon with an area"),
        ("0.1,0.1,0.9,0.9", "coordinates in pixels, not fractions"),
        ("absent.txt", "numbers or a region file, got 'absent.txt': No such file"),
        (5, "coordinates >= 0, got 5"),
    ],
)
def test_parse_zone_rejects_invalid_value(value, message):
    with pytest.raises(ValueError, match=f"^ignore requires .*{message}"):
        parse_zone("ignore", value)


@pytest.mark.parametrize(
    "text",
    [
        "0 0 40 0 0 30\n20 20 30 20 30 30 20 30",
        "\ufeff0 0 40 0 0 30 \r\n\r\n20\t20  30 20 30 30 20 30\r\n",
        "# Driveway\n(0, 0), (40, 0), (0, 30)\n[20.0,20] [30,20] [30,30] [20,30]  # Gate\n",
    ],
)
def test_region_file_has_one_polygon_per_line(tmp_path, text):
    path = tmp_path / "regions.txt"
    path.write_bytes(text.encode())
    assert parse_zone("roi", str(path)) == parse_zone("roi", path) == (TRIANGLE, SQUARE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "contains no polygon"),
        (b"0 0 40 0 0 30\n1 2 3 4\n", r"line 2 of .*regions\.txt requires 3 or more X,Y points, got 4"),
        (b"x y x y x y\n", "line 1 of .* requires pixel coordinates"),
        ("0 0 40 0 0 30".encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_invalid_region_file_is_rejected_with_its_cause(tmp_path, data, message):
    (tmp_path / "regions.txt").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        parse_zone("roi", tmp_path / "regions.txt")


def test_parse_lines_accepts_text_numbers_and_points():
    assert (
        parse_lines("1,2,3,4")
        == parse_lines((1, 2, 3, 4))
        == parse_lines([(1, 2), (3, 4)])
        == ((1, 2, 3, 4),)
    )
    assert parse_lines(["1,2,3,4", (5, 6, 7, 8)]) == ((1, 2, 3, 4), (5, 6, 7, 8))


@pytest.mark.parametrize("value", ["1,2,3", "1,2,1,2", "1,2,3,4,5,6"])
def test_parse_lines_requires_two_different_points(value):
    with pytest.raises(ValueError, match=f"two different points X1,Y1,X2,Y2, got {value}"):
        parse_lines(value)


def test_zone_mask_is_union_of_roi_without_ignore():
    assert render_zone_mask((), (), (64, 48)) is None
    assert render_zone_mask((), ((2, 3, 10, 5),), (64, 48)).sum() == 64 * 48 - 50
    mask = render_zone_mask((TRIANGLE, TRIANGLE, (50, 40, 4, 4)), ((0, 0, 5, 5),), (64, 48))
    assert [mask[y, x] for x, y in [(10, 10), (53, 43), (54, 43), (30, 25), (4, 4)]] == [1, 1, 0, 0, 0]
