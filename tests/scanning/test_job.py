import json
import pickle
from itertools import count

import pytest

from movseg.errors import InputError, OutputError, SetupError
from movseg.export.events import get_event_columns
from movseg.export.options import ExportOptions
from movseg.scanning.job import ScanJob, scan_files
from movseg.scanning.options import ScanOptions
from movseg.segmentation.settings import Settings
from movseg.storage.report import read_report
from movseg.tracking.selection import TrackFilter
from movseg.video.frame_range import FrameRange
from tests.clips import make_texture, read_clip, write_clip
from tests.scanning.helpers import (
    FRAME_SIZE,
    draw_square,
    read_rows,
    render_passages,
    write_card,
    write_passages,
    write_still,
)

pytestmark = pytest.mark.usefixtures("segmenter")


class Interruption(Exception):
    pass


@pytest.fixture
def video(tmp_path):
    return write_passages(tmp_path / "footage" / "gate.mp4", 10, [(2, 4), (7, 8)])


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results"


def run_scan(input_path, output, *, overwrite=False, **options):
    return list(scan_files([input_path], output, Settings(), ScanOptions(**options), overwrite=overwrite))


def get_spans(result):
    return [time for event in result.events for time in (event.start_seconds, event.end_seconds)]


def list_visible_files(directory):
    paths = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return sorted(name for name in paths if not name.startswith("."))


def interrupt_job(job, segmenter, progress_count):
    calls = count(1)

    def on_progress():
        if next(calls) == progress_count:
            raise Interruption

    with pytest.raises(Interruption):
        job.run(lambda: segmenter, on_progress)


def test_scan_writes_padded_events_and_no_masks(video, output):
    (result,) = run_scan(video, output)
    assert get_spans(result) == pytest.approx([1.5, 4.5, 6.5, 8.5], abs=0.15)
    assert pickle.loads(pickle.dumps(result)) == result
    rows = read_rows(output / "events.csv")
    assert list(rows[0]) == get_event_columns()
    assert [(row["event"], row["objects"], row["other"], row["capture_start"]) for row in rows] == [
        ("1", "1", "1", ""),
        ("2", "1", "1", ""),
    ]
    thumbnails = [f"thumbnails/event-000{index}{suffix}.jpg" for index in (1, 2) for suffix in ("-strip", "")]
    assert list_visible_files(output) == ["events.csv", "index.html", "report.json", *thumbnails]


def test_scan_of_a_quiet_video_loads_no_model(tmp_path, output, monkeypatch):
    monkeypatch.setattr("movseg.segmentation.factory.load_segmenter", lambda settings: pytest.fail("loaded"))
    (result,) = run_scan(write_passages(tmp_path / "quiet.mp4", 3, []), output)
    assert (result.has_motion, result.frame_count) == (False, 75)


def test_scan_gives_capture_times(tmp_path, output):
    metadata = {"creation_time": "2024-05-17T06:00:00Z"}
    run_scan(write_passages(tmp_path / "a.mp4", 4, [(0, 4)], metadata=metadata), output)
    (row,) = read_rows(output / "events.csv")
    assert row["capture_start"] == "2024-05-17T06:00:00.000+00:00"
    assert row["capture_end"] == "2024-05-17T06:00:04.000+00:00"


def test_scan_ends_an_event_at_a_gap_in_the_recording(tmp_path, output):
    times_ms = [40 * index + 60_000 * (index >= 75) for index in range(150)]
    (result,) = run_scan(
        write_clip(tmp_path / "a.mkv", render_passages(6, [(0, 6)]), times_ms=times_ms), output
    )
    assert get_spans(result) == pytest.approx([0, 3, 63, 66], abs=0.05)


@pytest.mark.parametrize(
    ("options", "event_count"),
    [
        ({"roi": "0,0,96,40"}, 2),
        ({"roi": "0,40,96,40,96,64,0,64"}, 0),
        ({"ignore": "0,10,96,30"}, 0),
        ({"min_area": 500}, 0),
        ({"merge_seconds": 4}, 1),
    ],
)
def test_scan_applies_the_event_options(video, output, options, event_count):
    (result,) = run_scan(video, output, event_options=ExportOptions(names=("events",), **options))
    assert len(result.events) == event_count


def test_scan_rejects_a_category_that_the_weights_cannot_predict(video, output):
    with pytest.raises(SetupError, match="predict no categories"):
        run_scan(video, output, track_filter=TrackFilter.parse("person"))
    (result,) = run_scan(video, output, track_filter=TrackFilter.parse("person,other"), overwrite=True)
    assert len(result.events) == 2


def test_scan_reads_only_the_frame_range(video, output):
    (result,) = run_scan(video, output, frame_range=FrameRange(5.0, 7.6))
    assert get_spans(result) == pytest.approx([6.5, 7.6], abs=0.15)
    assert (result.first_frame, result.frame_count) == (125, 65)


def test_scan_rejects_an_empty_frame_range(video, output):
    (error,) = run_scan(video, output, frame_range=FrameRange(50.0))
    assert isinstance(error, InputError)
    assert error.reason == "has no frames from 50 s to the end"


def test_scan_adds_exports_to_a_complete_run_without_scanning(video, output, segmenter):
    (first_result,) = run_scan(video, output)
    segmenter.seen_indices.clear()
    (result,) = run_scan(video, output, export_names=("clips", "megadetector"))
    assert (result.was_already_complete, result.has_clips, segmenter.seen_indices) == (True, True, [])
    assert result.events == first_result.events
    for event in result.events:
        images, _ = read_clip(output / f"clips/event-000{event.id}.mp4")
        assert len(images) == event.last_frame + 1 - event.first_frame
    assert "clips/event-0002.mp4" in read_report(output)["files"]
    assert (output / "megadetector.json").exists()


def test_scan_exports_the_masks_of_the_events(video, output):
    (result,) = run_scan(video, output, export_names=("masks",))
    indices = [index for event in result.events for index in range(event.first_frame, event.last_frame + 1)]
    assert list_visible_files(output / "masks") == [f"{index:05d}.png" for index in indices]


def test_scan_with_other_options_requires_overwrite_and_leaves_nothing_stale(video, output):
    run_scan(video, output, export_names=("clips", "megadetector"))
    event_options = ExportOptions(names=("events",), min_area=500)
    (error,) = run_scan(video, output, event_options=event_options)
    assert isinstance(error, OutputError)
    run_scan(video, output, event_options=event_options, overwrite=True)
    assert list_visible_files(output) == ["events.csv", "index.html", "megadetector.json", "report.json"]
    assert json.loads((output / "megadetector.json").read_text())["images"][0]["detections"] == []


@pytest.mark.parametrize("name", ["index.html", "megadetector.json"])
def test_scan_does_not_replace_another_programs_file(video, output, name):
    output.mkdir()
    (output / name).write_text("mine")
    with pytest.raises(OutputError, match="movseg did not write it"):
        run_scan(video, output, export_names=("megadetector",), overwrite=True)
    assert list_visible_files(output) == [name]


@pytest.mark.parametrize(("progress_count", "max_rescanned_count"), [(200, 1900), (1750, 1200)])
def test_interrupted_scan_resumes_at_its_last_checkpoint(
    tmp_path, output, segmenter, progress_count, max_rescanned_count
):
    video = write_passages(tmp_path / "long.mp4", 80, [(2, 4), (74, 76)])
    (expected,) = run_scan(video, tmp_path / "expected")
    interrupt_job(ScanJob(video, output, settings=Settings()), segmenter, progress_count)
    calls = []
    result = ScanJob(video, output, settings=Settings()).run(lambda: segmenter, lambda: calls.append(1))
    assert len(calls) <= max_rescanned_count
    assert result.frame_count == 2000
    assert [event.id for event in result.events] == [1, 2]
    assert get_spans(result) == pytest.approx(get_spans(expected), abs=0.15)


def test_interrupted_scan_of_stills_resumes_at_a_burst(tmp_path, output, segmenter):
    card = write_card(tmp_path / "card")
    (expected,) = run_scan(card, tmp_path / "expected")
    interrupt_job(ScanJob(card, output, settings=Settings()), segmenter, 3)
    segmenter.seen_indices.clear()
    (result,) = run_scan(card, output)
    assert (result.events, result.stills, segmenter.seen_indices) == (expected.events, expected.stills, [])


def test_scan_of_a_card_gives_each_still_a_result(tmp_path, output):
    run_scan(write_card(tmp_path / "card"), output, export_names=("megadetector",))
    assert [(row["file"], row["has_motion"], row["burst"]) for row in read_rows(output / "stills.csv")] == [
        ("IMG_0.JPG", "false", "1"),
        ("IMG_1.JPG", "false", "1"),
        ("IMG_2.JPG", "true", "2"),
        ("IMG_3.JPG", "true", "2"),
        ("IMG_4.JPG", "true", "2"),
        ("IMG_5.JPG", "", "3"),
    ]
    (row,) = read_rows(output / "events.csv")
    assert (row["capture_start"], row["capture_end"]) == (
        "2024-05-17T06:10:00.000",
        "2024-05-17T06:10:02.000",
    )
    images = json.loads((output / "megadetector.json").read_text())["images"]
    assert [image["detections"] and len(image["detections"]) for image in images] == [[], [], 1, 1, 1, None]
    assert images[3]["detections"][0]["bbox"] == pytest.approx(
        [50 / 96, 20 / 64, 12 / 96, 12 / 64], abs=0.001
    )
    assert images[5]["failure"] == "no other still within 20 s to compare it with"


def test_scan_keeps_the_utc_offset_of_a_still(tmp_path, output):
    run_scan(write_still(tmp_path / "a.jpg", draw_square(), 0, "+02:00"), output)
    (row,) = read_rows(output / "stills.csv")
    assert (row["file"], row["capture_time"]) == ("a.jpg", "2024-05-17T06:00:00.000+02:00")


def test_scan_leaves_unrelated_and_corrupt_stills_undecided(tmp_path, output):
    card = tmp_path / "card"
    for name, seed in (("a", 0), ("b", 0), ("c", 1), ("d", 1)):
        path = write_still(card / f"{name}.jpg", make_texture(FRAME_SIZE, seed) // 2)
    path.write_bytes(path.read_bytes()[:900])
    (result,) = run_scan(card, output)
    assert [still.has_motion for still in result.stills] == [False, False, None, None]
    assert [message.split(":")[0] for message in result.decode_errors] == ["d.jpg"]
    assert result.has_motion is None


def test_scan_of_a_tree_gives_every_input_a_row(video, output):
    root = video.parent
    write_card(root / "trap" / "100")
    write_still(root / "trap" / "=lone.jpg", draw_square(), 0)
    write_passages(root / "yard" / "quiet.mp4", 2, [])
    (root / "yard" / "bad.mp4").write_bytes(b"no video")
    run_scan(root, output, export_names=("megadetector",))
    columns = "input", "status", "has_motion", "events", "undecided"
    assert [tuple(map(row.get, columns)) for row in read_rows(output / "summary.csv")] == [
        ("gate.mp4", "done", "true", "2", "0"),
        ("trap", "done", "", "0", "1"),
        ("trap/100", "done", "true", "1", "1"),
        ("yard/bad.mp4", "failed", "", "", ""),
        ("yard/quiet.mp4", "done", "false", "0", "0"),
    ]
    names = [image["file"] for image in json.loads((output / "megadetector.json").read_text())["images"]]
    assert sorted(names) == list_visible_files(root)


def test_scan_does_not_call_a_damaged_video_empty(tmp_path, output):
    path = write_passages(tmp_path / "a.mkv", 2, [], options={"g": "1"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (result,) = run_scan(path, output)
    assert result.decode_errors
    assert result.to_summary_cells()["has_motion"] == ""


def test_scan_on_a_cluster_matches_a_local_one(video, output, tmp_path):
    distributed = pytest.importorskip("distributed")
    write_card(video.parent / "card")
    run_scan(video.parent, tmp_path / "local")
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
    ) as cluster:
        list(scan_files([video.parent], output, Settings(), cluster_address=cluster.scheduler_address))
    for name in ("summary.csv", "stills.csv", "gate/events.csv", "index.html"):
        assert (output / name).read_text() == (tmp_path / "local" / name).read_text()
