import csv
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from movseg.errors import OutputError
from movseg.export.options import ExportOptions
from movseg.jobs.discovery import plan_batch
from movseg.jobs.segment import segment_files
from movseg.progress import ProgressCallbacks
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange
from tests.clips import make_moving_square, write_clip
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import load_report, paint_mask, read_backups, read_output_files, read_summary


@pytest.mark.parametrize(
    ("inputs", "expected_names"),
    [
        (["x/a.mp4"], ["."]),
        (["x/a.mp4", "x/b.mp4", "x/y/../b.mp4"], ["a", "b"]),
        (["x/1/a.mp4", "x/2/a.mp4"], ["1/a", "2/a"]),
        (["a.mp4", "A.mov", "b.mp4"], ["a.mp4", "A.mov", "b"]),
        (["a.mp4", "a.mov", "a.mp4.mkv"], ["a.mp4", "a.mov", "a.mp4.mkv"]),
        (["...mp4", "frames.v2", "frames.v2.mp4"], ["...mp4", "frames.v2", "frames.v2.mp4"]),
    ],
)
def test_plan_batch_assigns_a_distinct_directory_to_each_input(inputs, expected_names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames.v2").mkdir()
    actual = plan_batch([Path(name) for name in inputs], Path("out")).output_directories
    assert list(actual.values()) == [Path("out", name) for name in expected_names]


def test_batch_continues_after_an_invalid_input_and_loads_the_model_once(clip, tmp_path, fake_segmenters):
    inputs = [clip, tmp_path / "absent.mp4", shutil.copy(clip, tmp_path / "copy.mp4")]
    first, error, last = segment_files(inputs, output := tmp_path / "out", Settings(), FrameRange())
    assert (first.frame_count, last.frame_count, len(fake_segmenters)) == (12, 12, 1)
    assert "absent.mp4: No such file" in str(error)
    assert sorted(path.name for path in output.iterdir()) == [".movseg", "clip", "copy", "summary.csv"]


def test_job_does_not_remove_the_input_of_another_job(clip, tmp_path, fake_segmenters):
    list(segment_files([clip], tmp_path / "clip", Settings(), FrameRange()))
    inputs = [clip, tmp_path / "clip/overlay.mp4"]
    error, _ = segment_files(inputs, tmp_path, Settings(), FrameRange(), overwrite=True)
    assert "overlay.mp4: the output would replace this input" in str(error)


@pytest.fixture
def tree(clip, damaged_clip, tmp_path):
    (directory := tmp_path / "traps/north").mkdir(parents=True)
    clip.rename(directory / "a.mp4")
    damaged_clip.rename(directory / "truncated.mkv")
    (directory / "bad.avi").write_text("no video")
    write_clip(directory.parent / "=1+1.mp4", [np.zeros((48, 64, 3), np.uint8)] * 2)
    return directory.parent


def run_batch(inputs, output, **options):
    return list(segment_files(inputs, output, Settings(), FrameRange(), **options))


def test_summary_reports_status_and_motion_for_each_clip(tree, tmp_path, fake_segmenters):
    results = run_batch([tree], output := tmp_path / "out")
    assert read_summary(output, "input", "status", "has_motion", "results") == [
        ("'=1+1.mp4", "done", "false", "'=1+1"),
        ("north/a.mp4", "done", "true", "north/a"),
        ("north/bad.avi", "failed", "", "north/bad"),
        ("north/truncated.mkv", "damaged", "true", "north/truncated"),
    ]
    _, moving, bad, _ = read_summary(output, "frames", "frames_with_motion", "peak_moving_share", "problem")
    assert moving == ("12", "12", f"{results[1].peak_foreground_fraction:.8f}", "")
    assert bad[-1].startswith("not a video")
    assert len(fake_segmenters) == 1


@pytest.mark.parametrize("output", ["results", "."])
def test_rerun_skips_results_as_inputs_and_complete_clips(tree, fake_segmenters, output):
    run_batch([tree], tree / output)
    first = (tree / output / "summary.csv").read_bytes()
    assert len(run_batch([tree], tree / output)) == 4
    assert len(fake_segmenters) == 1  # The repeated batch loads no model.
    assert len(run_batch([tree], tree.parent / "elsewhere")) == 4
    assert (tree / output / "summary.csv").read_bytes() == first


def test_summary_keeps_rows_of_another_batch_while_their_results_exist(tree, tmp_path, fake_segmenters):
    run_batch([tree], output := tmp_path / "out")
    shutil.rmtree(output / "north/a")
    run_batch([tree / "north"], output)
    assert read_summary(output, "results") == [("'=1+1",), ("a",), ("bad",), ("north/truncated",)]


@pytest.mark.parametrize("content", [b"", b"name,count\nfox,3\n", b"\xff\xfe"])
def test_unmanaged_summary_is_rejected_before_any_work(tree, tmp_path, fake_segmenters, content):
    (tmp_path / "summary.csv").write_bytes(content)
    with pytest.raises(OutputError, match=r"summary\.csv: path exists and movseg did not write it"):
        run_batch([tree], tmp_path, overwrite=True)
    assert (fake_segmenters, (tmp_path / "summary.csv").read_bytes()) == ([], content)


def test_cancelled_batch_lists_waiting_clips_and_resumes(tree, tmp_path, fake_segmenters):
    results = segment_files([tree], output := tmp_path / "out", Settings(), FrameRange())
    next(results)
    results.close()
    rows = read_summary(output, "status", "results")
    assert (len(rows), rows[0][0]) == (4, "done")
    for status, name in rows:
        directory = output / name.removeprefix("'")
        is_complete = (directory / "report.json").exists() and load_report(directory)["complete"]
        assert (status in ("done", "damaged")) == is_complete
    run_batch([tree], output)
    assert read_summary(output, "status") == [("done",), ("done",), ("failed",), ("damaged",)]


def test_batch_processes_two_clips_concurrently(clip, tmp_path, fake_segmenters, monkeypatch):
    barrier = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(FakeSegmenter, "on_frame", lambda self, frame: barrier.wait())
    assert len(run_batch([clip, Path(shutil.copy(clip, tmp_path / "copy.mp4"))], tmp_path / "out")) == 2


def test_batch_progress_sums_to_the_clip_and_frame_counts(tree, tmp_path, fake_segmenters):
    steps = []
    callbacks = ProgressCallbacks(track_batch=lambda total: nullcontext(lambda *step: steps.append(step)))
    results = run_batch([tree], tmp_path / "out", callbacks=callbacks)
    assert np.sum(steps, 0) == pytest.approx(
        [4, sum(getattr(result, "frame_count", 0) for result in results)]
    )


def test_batch_redoes_only_the_changed_clip_and_backs_up_its_edits(tree, tmp_path, fake_segmenters):
    run_batch([tree], output := tmp_path / "out")
    changed_edit = paint_mask(output / "north/a/00001.png", np.s_[:4])
    paint_mask(output / "=1+1/00001.png", np.s_[:4])
    unchanged_mask = (output / "=1+1/00001.png").read_bytes()
    write_clip(tree / "north/a.mp4", make_moving_square(3))
    run_batch([tree], output)
    assert fake_segmenters[1].seen_indices == [0, 1, 2]
    assert read_backups(output / "north/a") == {"00001.png": changed_edit}
    assert (output / "=1+1/00001.png").read_bytes() == unchanged_mask
    assert ("north/a.mp4", "done", "3") in read_summary(output, "input", "status", "frames")


def test_batch_backs_up_all_results_of_another_card_with_the_same_names(tmp_path, fake_segmenters):
    output = tmp_path / "out"
    for frame_count in (2, 3):
        (card := tmp_path / f"card{frame_count}").mkdir()
        write_clip(card / "a.mp4", make_moving_square(frame_count))
        run_batch([card], output)
    assert {"00000.png", "00001.png", "overlay.mp4"} <= read_backups(output / "a").keys()


def test_rows_stay_true_after_a_rerun_with_other_exports_or_rejected_settings(
    tree, tmp_path, fake_segmenters
):
    run_batch([tree], output := tmp_path / "out")
    expected = (output / "summary.csv").read_bytes()
    run_batch([tree], output, export_options=ExportOptions(names=("coco",)))
    assert (output / "north/a/coco.json").exists()
    assert (output / "summary.csv").read_bytes() == expected
    results = list(segment_files([tree], output, Settings(preset="fast"), FrameRange()))
    assert isinstance(results[0], OutputError)
    assert (output / "summary.csv").read_bytes() == expected


def test_concurrent_batches_leave_the_summary_of_a_single_one(tree, tmp_path, fake_segmenters):
    run_batch([tree], tmp_path / "single")
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(run_batch, [[tree]] * 2, [tmp_path / "shared"] * 2))
    assert read_output_files(tmp_path / "shared") == read_output_files(tmp_path / "single")


@pytest.mark.parametrize("deletes_state", [False, True])
def test_finished_clip_keeps_its_directory_and_row_when_inputs_are_added(
    clip, tmp_path, fake_segmenters, deletes_state
):
    first, second, output = tmp_path / "in/first", tmp_path / "in/second", tmp_path / "out"
    first.mkdir(parents=True)
    second.mkdir()
    shutil.copy(clip, first / "a.mp4")
    run_batch([first], output)
    if deletes_state:
        shutil.rmtree(output / "a/.movseg")
    write_clip(first / "a.mkv", make_moving_square(2))
    run_batch([first], output)
    assert read_summary(output, "input", "results") == [("a.mkv", "a.mkv"), ("a.mp4", "a")]
    write_clip(second / "a.mp4", make_moving_square(3))
    run_batch([first, second], output)
    expected_rows = [("first/a.mkv", "a.mkv"), ("first/a.mp4", "a"), ("second/a.mp4", "second/a")]
    assert read_summary(output, "input", "results") == expected_rows
    assert [len(segmenter.seen_indices) for segmenter in fake_segmenters] == [12, 2, 3]


@pytest.mark.parametrize(("delimiter", "preamble"), [(",", ""), (";", ""), ("\t", ""), (";", "sep=;\r\n")])
def test_summary_saved_by_a_spreadsheet_is_backed_up_and_keeps_added_columns(
    tree, tmp_path, fake_segmenters, delimiter, preamble
):
    run_batch([tree], output := tmp_path / "out")
    path = output / "summary.csv"
    expected_rows = read_summary(output, "input", "status", "has_motion", "frames")
    header, *rows = csv.reader(path.read_text().replace("true", "TRUE").splitlines())
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        file.write(preamble)
        csv.writer(file, delimiter=delimiter).writerows(
            [[*header, "notes"], *([*row, f"{row[0]} é"] for row in rows)]
        )
    saved_content = path.read_bytes()
    run_batch([tree], output)
    assert read_summary(output, "input", "status", "has_motion", "frames") == expected_rows
    assert all(notes == f"{name} é" for name, notes in read_summary(output, "input", "notes"))
    assert read_backups(output) == {"summary.csv": saved_content}


def test_summary_saved_as_utf16_keeps_added_columns(tree, tmp_path, fake_segmenters):
    run_batch([tree], output := tmp_path / "out")
    path = output / "summary.csv"
    rows = list(csv.reader(path.read_text().splitlines()))
    with path.open("w", newline="", encoding="utf-16") as file:
        csv.writer(file, delimiter="\t").writerows([*row, "notes"] for row in rows)
    run_batch([tree], output)
    assert read_summary(output, "notes") == [("notes",)] * (len(rows) - 1)


def test_summary_has_a_row_for_a_skipped_image(tree, tmp_path, fake_segmenters):
    (tree / "cover.jpg").write_bytes(b"")
    run_batch([tree], output := tmp_path / "out")
    assert ("cover.jpg", "skipped", "") in read_summary(output, "input", "status", "results")
