import json
import pickle
import subprocess
import sys

import pytest

from movseg.export.options import ExportOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ("cutouts",)}, "export must be one of cutout, soft, .*, got 'cutouts'"),
        ({"names": ("overlay",)}, "got 'overlay'"),
        ({"names": ("events",), "roi": (1, 2, 0, 4)}, "width >= 1 and height >= 1, got 1,2,0,4"),
        ({"names": ("events",), "pad_seconds": float("nan")}, "pad_seconds must be finite and >= 0, got nan"),
        ({"names": ("events",), "merge_seconds": -1}, "merge_seconds must be finite and >= 0, got -1"),
        ({"names": ("events",), "min_area": 0}, "min_area must be an integer >= 1, got 0"),
        ({"names": ("colmap",), "every": 1.5}, "every must be an integer >= 1, got 1.5"),
        ({"names": ("cutout",), "cutout_format": "mp4"}, "one of prores, webm, png, got 'mp4'"),
        ({"names": ("soft",), "roi": (1, 2, 3, 4)}, "--roi requires --export events or clips$"),
        ({"cutout_format": "png"}, "--cutout-format requires --export cutout$"),
        ({"min_area": 5}, "--min-area requires --export objects or coco or cvat or .* --label or --line$"),
    ],
)
def test_export_options_reject_invalid_or_unused_values(options, message):
    with pytest.raises(ValueError, match=message):
        ExportOptions(**options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"names": [], "label": False}),
        ({"label": True, "min_area": 5}, {"names": [], "label": True, "min_area": 5}),
        (
            {"names": ("events", "cutout", "events"), "roi": (1, 2, 3, 4)},
            {
                "names": ["cutout", "events"],
                "label": False,
                "cutout_format": "prores",
                "min_area": None,
                "roi": [1, 2, 3, 4],
                "ignore": None,
                "pad_seconds": 0.5,
                "merge_seconds": 1.0,
            },
        ),
    ],
)
def test_report_entries_contain_only_options_in_use(options, expected):
    entries = ExportOptions(**options).to_report_entries()
    assert entries == json.loads(json.dumps(entries)) == {"exports": expected}


def test_file_only_exports_lists_exports_that_decode_input_again():
    options = ExportOptions(names=("colmap", "soft", "clips", "events", "cutout"))
    assert options.file_only_exports == ["cutout", "clips", "colmap"]


def test_export_options_are_picklable():
    options = ExportOptions(names=("events",), roi=(1, 2, 3, 4))
    assert pickle.loads(pickle.dumps(options)) == options


def test_export_options_do_not_import_numpy():
    script = "import sys, movseg.export.options; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
