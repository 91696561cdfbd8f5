import pytest
from typer import BadParameter

from movseg.cli.export_options import parse_export_options


def test_export_option_accepts_commas_and_repeats():
    options = parse_export_options(["events, SOFT", "clips"], roi="1, 2,30,40")
    assert (options.enabled_exports, options.roi) == (["soft", "events", "clips"], ((1, 2, 30, 40),))


@pytest.mark.parametrize(
    ("export", "roi", "others", "message"),
    [
        (["cutouts"], None, {}, "export must be one of cutout, soft.*got 'cutouts'"),
        (["events"], "1,2,3", {}, "roi requires"),
        (["events"], "1,2,3,x", {}, "roi requires"),
        (["events"], "1,2,0,4", {}, "width >= 1"),
        (["soft"], "1,2,3,4", {}, "--roi requires --export events or clips"),
        (None, None, {"cutout_format": "png"}, "--cutout-format requires --export cutout"),
        (["events"], None, {"pad_seconds": float("nan")}, "pad_seconds must be finite"),
        (["events"], None, {"min_area": 0}, "min_area must be an integer >= 1, got 0"),
    ],
)
def test_invalid_export_option_is_a_usage_error(export, roi, others, message):
    with pytest.raises((BadParameter, ValueError), match=message):
        parse_export_options(export, roi=roi, **others)
