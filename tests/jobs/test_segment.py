import json
import threading
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.errors import InputError, OutputError
from movseg.jobs import outputs
from movseg.jobs.segment import SegmentationJob
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange
from tests.clips import make_moving_square, read_clip, write_clip, write_image_directory
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import InterruptedSegmenter, load_report, read_output_files, run_job


def list_mask_stems(output):
    return sorted(path.stem for path in output.glob("*.png"))


def test_job_writes_masks_videos_and_report_for_the_same_frames(clip, tmp_path):
    result = run_job(clip, output := tmp_path / "out")
    assert list_mask_stems(output) == [f"{index:05d}" for index in range(12)]
    masks = np.array(
        [cv2.imread(output / f"{stem}.png", cv2.IMREAD_UNCHANGED) for stem in list_mask_stems(output)]
    )
    assert (masks.shape, masks.dtype, set(masks.flat)) == ((12, 48, 64), np.uint8, {0, 255})
    assert cv2.boundingRect(masks[0]) == (0, 12, 12, 12)
    assert (output / "00000.png").read_bytes()[24:26] == bytes([8, 0])  # 8 bits, gray.
    images, times = read_clip(output / "mask.mp4")
    assert np.array_equal(np.array(images)[..., 0] > 127, masks > 0)
    assert times == read_clip(output / "overlay.mp4")[1] == pytest.approx(np.arange(12) / 25)
    report = load_report(output)
    assert (report["format_version"], report["weights_sha256"]) == (1, "0" * 64)
    assert report["settings"] == {"preset": "default", "refine": "guided"}
    assert report["frames"][4] == {
        "index": 4,
        "name": "00004",
        "time_seconds": 0.16,
        "moving_share": 0.046875,
    }
    assert sorted(report["files"]) == sorted(read_output_files(output).keys() - {"report.json"})
    assert str(tmp_path) not in json.dumps(report)
    assert (result.frame_count, result.motion_frame_count, result.decode_errors) == (12, 12, [])
    assert result.peak_foreground_fraction == pytest.approx(masks.mean((1, 2)).max() / 255)


def test_job_writes_full_size_masks_and_a_720p_preview_for_large_frames(tmp_path):
    run_job(
        write_image_directory(tmp_path / "in", make_moving_square(1, (1920, 1080)), ["shot 7.jpg"]),
        output := tmp_path / "out",
    )
    assert (
        cv2.imread(output / "shot 7.png").shape
        == read_clip(output / "mask.mp4")[0][0].shape
        == (1080, 1920, 3)
    )
    assert read_clip(output / "overlay.mp4")[0][0].shape == (720, 1280, 3)


@pytest.mark.parametrize(("start", "end"), [(2, 4), ("0.1s", "0:00.5"), (0.05, 4), (2, 0.41)])
def test_frame_range_keeps_source_indices_and_timestamps(tmp_path, start, end):
    path = write_clip(tmp_path / "uneven.mp4", make_moving_square(6), times_ms=[0, 40, 100, 400, 500, 540])
    run_job(path, output := tmp_path / "out", start, end)
    assert list_mask_stems(output) == ["00002", "00003"]
    assert read_clip(output / "mask.mp4")[1] == pytest.approx([0.1, 0.4])


def test_empty_frame_range_is_rejected_before_the_directory_is_created(clip, tmp_path):
    with pytest.raises(InputError, match=r"clip\.mp4: has no frames from 9 s to the end"):
        SegmentationJob(clip, tmp_path / "out", FrameRange(9.0))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["overlay.mp4", "00003.png", "b.png"])
def test_unmanaged_output_is_rejected_before_any_work(tmp_path, name):
    frames = write_image_directory(tmp_path / "in", make_moving_square(2), ["a.jpg", "b.jpg"])
    (tmp_path / name).write_text("user data")
    with pytest.raises(OutputError, match=f"{name}: path exists and movseg did not write it"):
        SegmentationJob(frames, tmp_path, FrameRange(), overwrite=True)


@settings(max_examples=25)
@given(frame_count=st.integers(1, 20), window_size=st.integers(1, 6), data=st.data())
def test_resume_matches_an_uninterrupted_run_after_any_interruptions(
    tmp_path_factory, frame_count, window_size, data
):
    directory = tmp_path_factory.mktemp("resume")
    path = write_clip(directory / "clip.mp4", make_moving_square(frame_count))
    start = data.draw(st.integers(0, frame_count - 1))
    end = data.draw(st.integers(start + 1, frame_count))
    run_job(path, directory / "uninterrupted", start, end, FakeSegmenter(window_size=window_size))
    output = directory / "resumed"
    for stop in sorted(data.draw(st.lists(st.integers(start, end - 1), min_size=1, max_size=3))):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(outputs, "MAX_WRITE_QUEUE_BYTES", 0)
            run_job(path, output, start, end, InterruptedSegmenter(stop, window_size=window_size))
        assert not list(output.glob("*.mp4"))
    first_missing_index = start + len(list_mask_stems(output))
    run_job(path, output, start, end, segmenter := FakeSegmenter(window_size=window_size))
    assert read_output_files(output) == read_output_files(directory / "uninterrupted")
    assert segmenter.seen_indices == list(
        range(max(start, first_missing_index - first_missing_index % window_size), end)
    )


def test_complete_job_is_not_repeated(clip, tmp_path):
    first = run_job(clip, tmp_path / "out")
    second = run_job(clip, tmp_path / "out", segmenter=InterruptedSegmenter(0))
    assert second.was_already_complete
    assert second.peak_foreground_fraction == first.peak_foreground_fraction


def test_deleted_files_are_written_again(clip, tmp_path):
    run_job(clip, output := tmp_path / "out")
    expected_files = read_output_files(output)
    (output / "overlay.mp4").unlink()
    run_job(clip, output, segmenter=InterruptedSegmenter(0))
    assert read_output_files(output).keys() == expected_files.keys()
    (output / "00006.png").write_bytes(b"")
    (output / "00009.png").unlink()
    run_job(clip, output)
    assert {**read_output_files(output), "report.json": b""} == {**expected_files, "report.json": b""}


def test_different_settings_range_or_input_are_a_different_run(clip, tmp_path):
    run_job(clip, output := tmp_path / "out")
    with pytest.raises(OutputError, match="different settings"):
        run_job(clip, output, segmenter=FakeSegmenter(Settings(refine="none")))
    with pytest.raises(OutputError, match="different span"):
        run_job(clip, output, end=3)
    write_clip(clip, make_moving_square(2))
    with pytest.raises(OutputError, match="different input"):
        run_job(clip, output)
    run_job(clip, output, overwrite=True)
    assert list_mask_stems(output) == ["00000", "00001"]


def test_decode_errors_are_reported_after_a_resume_and_a_rerun(damaged_clip, tmp_path):
    losses = run_job(damaged_clip, tmp_path / "uninterrupted").decode_errors
    assert "cut short" in losses[0]
    with pytest.raises(KeyboardInterrupt):
        run_job(damaged_clip, output := tmp_path / "out", segmenter=InterruptedSegmenter(5))
    assert (
        run_job(damaged_clip, output).decode_errors
        == run_job(damaged_clip, output).decode_errors
        == load_report(output)["losses"]
        == losses
    )


@pytest.mark.parametrize(
    "target",
    ["movseg.export.overlay.draw_mask_overlay", "movseg.video.frame_range.FrameRange.is_start_reached"],
)
def test_exception_in_the_writer_or_reader_thread_ends_the_run(clip, tmp_path, monkeypatch, target):
    thread_count, job = (
        threading.active_count(),
        SegmentationJob(clip, output := tmp_path / "out", FrameRange()),
    )
    monkeypatch.setattr(target, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job.run(FakeSegmenter)
    assert threading.active_count() == thread_count
    assert not load_report(output)["complete"]
    assert not list(output.glob("*.mp4"))


def test_memory_does_not_grow_with_the_frame_count(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_WRITE_QUEUE_BYTES", 0)
    path = write_clip(tmp_path / "long.mp4", make_moving_square(2) * 250)
    allocated_bytes, job = [], SegmentationJob(path, tmp_path / "out", FrameRange())
    tracemalloc.start()
    try:
        job.run(FakeSegmenter, lambda: allocated_bytes.append(tracemalloc.get_traced_memory()[0]))
    finally:
        tracemalloc.stop()
    assert (
        min(allocated_bytes[400:450]) - min(allocated_bytes[100:150]) < 300 * 1000
    )  # A mask alone is 3,072 bytes.
