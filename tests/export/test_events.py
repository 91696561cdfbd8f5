"""Event detection and its two exports, `events` and `clips`."""

import csv

import cv2
import numpy as np
import pytest

from movseg.errors import InputError
from tests.clips import read_clip, write_clip
from tests.export.helpers import measure_audio_timing, read_reported_files, run_export, write_video_with_audio


def make_appearances(frame_count, *frame_ranges):
    """A 12×12 square is visible in each inclusive frame range, alternately at the top and at the bottom."""
    images = np.zeros((frame_count, 48, 64, 3), np.uint8)
    for index, (first, last) in enumerate(frame_ranges):
        top = 30 if index % 2 else 4
        images[first : last + 1, top : top + 12, 20:32] = 255
    return list(images)


def read_event_rows(directory):
    with (directory / "events.csv").open() as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pad_seconds": 0, "merge_seconds": 0}, [(2, 5), (11, 14), (35, 38)]),
        ({"pad_seconds": 0, "merge_seconds": 0.19}, [(2, 5), (11, 14), (35, 38)]),
        ({"pad_seconds": 0, "merge_seconds": 0.2}, [(2, 14), (35, 38)]),
        ({"pad_seconds": 0.08, "merge_seconds": 0}, [(0, 7), (9, 16), (33, 39)]),
        ({"pad_seconds": 0.12, "merge_seconds": 0}, [(0, 17), (32, 39)]),
        ({}, [(0, 39)]),
        ({"pad_seconds": 0, "roi": (0, 24, 64, 24)}, [(11, 14)]),
        ({"roi": (40, 0, 24, 48)}, []),
        ({"pad_seconds": 0, "roi": "0,24,64,24,32,48"}, [(11, 14)]),
        ({"pad_seconds": 0, "roi": "0,24,10,48,0,48"}, []),
        ({"pad_seconds": 0, "ignore": (0, 0, 64, 24)}, [(11, 14)]),
        ({"pad_seconds": 0, "roi": (0, 24, 64, 24), "ignore": ["20,30,6,12", "26,30,6,12"]}, []),
        ({"min_area": 200}, []),
    ],
)
def test_event_ranges_follow_padding_merging_roi_and_min_area(tmp_path, options, expected):
    path = write_clip(tmp_path / "in.mp4", make_appearances(40, (2, 5), (11, 14), (35, 38)))
    output = tmp_path / "out"
    run_export(path, output, "events clips", **options)
    rows = read_event_rows(output)
    assert [(row["first_frame"], row["last_frame"]) for row in rows] == expected
    clip_lengths = [len(read_clip(clip)[0]) for clip in sorted(output.glob("clips/*"))]
    assert clip_lengths == [row["frames"] for row in rows] == [last - first + 1 for first, last in expected]
    assert (output / "events").exists() == bool(expected)


def test_event_row_has_source_times_peak_and_object_count(tmp_path):
    path = write_clip(tmp_path / "in.mp4", make_appearances(20, (8, 12), (11, 14)))
    run_export(path, tmp_path, "events", start=5, pad_seconds=0.04)
    assert (tmp_path / "events.csv").read_text().splitlines() == [
        "event,start_seconds,end_seconds,first_frame,last_frame,frames,peak_frame,peak_area,objects,"
        "person,animal,vehicle,other,capture_start,capture_end",
        "1,0.280,0.640,7,15,9,11,280,2,0,0,0,2,,",
    ]


def test_clip_contains_frames_and_audio_of_its_event(tmp_path):
    images = make_appearances(30, (3, 6), (18, 24))
    path = write_video_with_audio(tmp_path / "in.mp4", images, 0.8)
    run_export(path, tmp_path, "clips", pad_seconds=0.08, merge_seconds=0)
    clip_path = tmp_path / "clips/event-0002.mp4"
    clip_images, times = read_clip(clip_path)
    assert np.abs(np.array(clip_images, int) - images[16:27]).mean((1, 2, 3)).max() < 1
    assert times == pytest.approx(np.arange(11) / 25)
    assert measure_audio_timing(clip_path)[0] == pytest.approx(0.8 - 16 / 25, abs=0.003)


def test_contact_sheets_are_paginated(tmp_path):
    path = write_clip(
        tmp_path / "in.mp4", make_appearances(58, *[(index, index) for index in range(0, 58, 2)])
    )
    run_export(path, tmp_path, "events", pad_seconds=0, merge_seconds=0)
    sheets = [
        cv2.imread(tmp_path / name) for name in read_reported_files(tmp_path) if name.startswith("events/")
    ]
    assert [sheet.shape[:2] for sheet in sheets] == [(6 * 334, 4 * 408), (2 * 334, 4 * 408)]
    assert sheets[1][334 + 4 + 62, 4 + 162].min() > 240  # The square in the 29th tile.


def test_roi_outside_frame_is_rejected_before_writing(clip, tmp_path):
    with pytest.raises(InputError, match=r"clip\.mp4: --roi 60,0,10,10 exceeds the frame size 64x48"):
        run_export(clip, tmp_path / "out", "events", roi=(60, 0, 10, 10))
    assert not (tmp_path / "out").exists()
