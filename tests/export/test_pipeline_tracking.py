"""The exports that show ids and categories, on a scene with predicted instances."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest

from movseg.export.base import ExportContext
from movseg.export.options import ExportOptions
from movseg.export.overlay import LINE_COLOR
from movseg.export.pipeline import open_export_pipeline
from movseg.image.drawing import BOX_COLORS
from movseg.tracking.selection import TrackFilter
from tests.clips import read_clip
from tests.export.helpers import PlainDirectory, read_gray_image
from tests.tracking.scenes import SIZE, Ellipse, make_two_lanes, render_scene

SOURCE = SimpleNamespace(size=SIZE, frame_rate=Fraction(25))


@pytest.fixture(scope="module")
def results():
    return [result for result, _ in render_scene(make_two_lanes())]


def make_context(directory, names="", *, is_live=False, selection=None, **options):
    export_options = ExportOptions(names=tuple(names.split()), **options)
    return ExportContext(
        output=PlainDirectory(directory),
        source=SOURCE,
        options=export_options,
        is_live=is_live,
        selection=selection,
    )


def export_results(results, directory, names="", **options):
    context = make_context(directory, names, **options)
    with open_export_pipeline(context) as write_result:
        for result in results:
            write_result(result)
    return context


def read_columns(path, *names):
    with path.open() as file:
        return [tuple(row[name] for name in names) for row in csv.DictReader(file)]


def retime_results(results, get_changes):
    return [replace(result, frame=replace(result.frame, **get_changes(result.frame))) for result in results]


def test_tracks_csv_has_one_row_per_track(results, tmp_path):
    export_results(results, tmp_path, "objects")
    path = tmp_path / "tracks.csv"
    assert read_columns(
        path, "id", "category", "first_frame", "last_frame", "start_seconds", "end_seconds"
    ) == [
        ("1", "person", "0", "29", "0.000", "1.200"),
        ("2", "vehicle", "10", "29", "0.400", "1.200"),
    ]
    row = read_columns(path, "confidence", "peak_area", "entry_x", "entry_y", "exit_x", "exit_y")[0]
    assert list(map(float, row)) == pytest.approx([0.87, 620, 30, 40, 130, 40], rel=0.08)


def test_counts_csv_has_crossings_by_line_direction_and_category(results, tmp_path):
    export_results(results, tmp_path, lines=["115,0,115,160", "80,0,80,80"])
    rows = read_columns(tmp_path / "counts.csv", "line", "x1", "direction", "category", "count")
    assert len(rows) == 2 * 2 * 4
    assert [row for row in rows if row[-1] != "0"] == [
        ("1", "115", "right", "person", "1"),
        ("1", "115", "left", "vehicle", "1"),
        ("2", "80", "right", "person", "1"),
    ]


def test_overlay_shows_line_and_a_caption_in_each_objects_color(results, tmp_path):
    export_results(results, tmp_path, lines="10,0,10,160")
    image = read_clip(tmp_path / "overlay.mp4")[0][-1].astype(int)
    assert np.abs(image[5, 10] - LINE_COLOR).sum() < np.abs(image[5, 30] - LINE_COLOR).sum() / 2
    for caption_slices, color in zip(
        [np.s_[14:25, 120:160], np.s_[98:109, 84:130]], BOX_COLORS, strict=False
    ):
        assert (np.abs(image[caption_slices] - color).max(-1) < 50).mean() > 0.3


def test_cvat_archive_has_the_boxes_of_objects_csv_with_one_based_classes(results, tmp_path):
    export_results(results, tmp_path, "objects cvat")
    with ZipFile(tmp_path / "cvat.zip") as archive:
        assert archive.read("gt/labels.txt") == b"person\nanimal\nvehicle\nother\n"
        rows = np.loadtxt(archive.open("gt/gt.txt"), delimiter=",")
    mot_rows = np.loadtxt(tmp_path / "objects.csv", delimiter=",")
    assert np.array_equal(rows[:, :6], mot_rows[:, :6] - (0, 0, 1, 1, 0, 0))
    assert {tuple(row) for row in rows[:, [1, 6, 7]]} == {(1, 1, 1), (2, 1, 3)}
    assert 0.5 < rows[:, 8].min() <= rows[:, 8].max() <= 1


def test_selection_applies_to_masks_and_every_export(results, tmp_path):
    selection = TrackFilter.parse("vehicle").select_online()
    export_results(results, tmp_path, "objects coco events", selection=selection, pad_seconds=0)
    assert np.array_equal(
        read_gray_image(tmp_path / "00020.png") > 0, results[20].mask & (np.arange(160) > 80)[:, None]
    )
    assert read_columns(tmp_path / "tracks.csv", "id") == [("2",)]
    assert read_columns(tmp_path / "events.csv", "first_frame", "person", "vehicle") == [("10", "0", "1")]
    annotations = json.loads((tmp_path / "coco.json").read_text())["annotations"]
    assert {(item["track_id"], item["attributes"]["category"]) for item in annotations} == {(2, "vehicle")}


@pytest.mark.parametrize("names", ["", "events"])
@pytest.mark.parametrize(("visible_frame_count", "expected"), [(3, False), (10, True)])
def test_has_motion_is_true_exactly_if_there_is_an_event(tmp_path, names, visible_frame_count, expected):
    centers = np.linspace((30, 80), (50, 80), 20)
    centers[0] = centers[1 + visible_frame_count :] = np.nan
    context = export_results([result for result, _ in render_scene([Ellipse(centers)])], tmp_path, names)
    assert context.has_motion == expected
    assert len(list(tmp_path.glob("*.png"))) == 20
    if names:
        assert len(read_columns(tmp_path / "events.csv", "event")) == expected


@pytest.mark.parametrize(
    ("gap_seconds", "expected"),
    [(0.5, [("0.000", "1.700")]), (30, [("0.000", "0.800"), ("30.800", "31.200")])],
)
def test_gap_in_recording_ends_event(results, tmp_path, gap_seconds, expected):
    def get_changes(frame):
        time_seconds = frame.time_seconds + gap_seconds * (frame.index >= 20)
        return {"time_seconds": time_seconds, "gap_seconds": gap_seconds * (frame.index == 20)}

    export_results(retime_results(results, get_changes), tmp_path, "events")
    assert read_columns(tmp_path / "events.csv", "start_seconds", "end_seconds") == expected


@pytest.mark.parametrize(("time_zone", "suffix"), [(None, ""), (UTC, "+00:00")])
def test_event_has_capture_times_with_offset_only_if_stated(results, tmp_path, time_zone, suffix):
    start_time = datetime(2024, 5, 6, 23, 59, 59, tzinfo=time_zone)
    results = retime_results(
        results, lambda frame: {"capture_time": start_time + timedelta(seconds=frame.time_seconds)}
    )
    export_results(results, tmp_path, "events")
    assert read_columns(tmp_path / "events.csv", "capture_start", "capture_end") == [
        (f"2024-05-06T23:59:59.000{suffix}", f"2024-05-07T00:00:00.200{suffix}")
    ]


def test_live_tables_are_complete_on_disk_before_the_run_ends(results, tmp_path):
    def read_tables():
        return {path.name: path.read_text() for path in tmp_path.glob("*.csv")}

    context = make_context(tmp_path, "objects events", lines="115,0,115,160", is_live=True)
    with open_export_pipeline(context) as write_result:
        for result in results:
            write_result(result)
        tables_before_exit = read_tables()
    assert tables_before_exit == read_tables()
    assert {name: text.count("\n") for name, text in tables_before_exit.items()} == {
        "objects.csv": 50,
        "tracks.csv": 3,
        "events.csv": 2,
        "counts.csv": 9,
    }
