from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.errors import SetupError
from movseg.export.options import ExportOptions
from movseg.jobs import chunks
from movseg.jobs.segment import SegmentationJob, segment_files
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange
from tests.clips import make_moving_square, read_clip, write_clip
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import InterruptedSegmenter, load_report, read_output_files, run_job

WINDOW_SIZE = 7
"""Does not divide a block, so that a chunk's first masks depend on the frames before it."""


class ThreadWorkers:
    worker_count = 3
    min_chunk_frames = 1
    is_remote = False

    def __init__(self):
        self.segmenters = []

    def submit_call(self, function):
        self.segmenters.append(segmenter := FakeSegmenter(window_size=WINDOW_SIZE))
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(function, lambda: segmenter)


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    images = make_moving_square(30) * 5
    return write_clip(tmp_path_factory.mktemp("long") / "long.mkv", images, options={"g": "20"})


def run_windowed_job(path, output, start=None, end=None, **options):
    return run_job(path, output, start, end, FakeSegmenter(window_size=WINDOW_SIZE), **options)


def assert_same_results(output, expected_output):
    """Previews that were encoded in parts have other bytes, but the same frames and times."""
    files, expected_files = read_output_files(output), read_output_files(expected_output)
    ignored_files = dict.fromkeys(["mask.mp4", "overlay.mp4", "report.json"])
    assert files | ignored_files == expected_files | ignored_files
    ignored_entries = dict.fromkeys(["file_sha256", "report_sha256"])
    assert load_report(output) | ignored_entries == load_report(expected_output) | ignored_entries
    for name in ("mask.mp4", "overlay.mp4"):
        (images, times), (expected_images, expected_times) = (
            read_clip(output / name),
            read_clip(expected_output / name),
        )
        assert times == pytest.approx(expected_times, abs=1e-4)
        assert np.abs(np.subtract(images, expected_images, dtype=int)).mean((1, 2, 3)).max() < 6


@given(st.integers(0, 10**4), st.integers(1, 10**5), st.integers(1, 64), st.sampled_from([1, 480]))
def test_chunks_are_contiguous_aligned_and_bounded(start_index, frame_count, worker_count, min_chunk_frames):
    workers = SimpleNamespace(worker_count=worker_count, min_chunk_frames=min_chunk_frames)
    *full_chunks, last_chunk = ranges = chunks.split_into_chunks(start_index, frame_count, workers)
    assert [indices.start for indices in ranges] == [start_index, *(indices.stop for indices in full_chunks)]
    assert last_chunk.start < start_index + frame_count < last_chunk.stop
    for indices in full_chunks:
        assert indices.stop % BLOCK_FRAME_COUNT == 0
        assert 0 < len(indices) <= chunks.MAX_CHUNK_FRAMES + BLOCK_FRAME_COUNT


@pytest.mark.parametrize(
    ("start", "end", "names"),
    [(None, None, ()), (17, "5.5s", ("soft",)), (None, None, ("objects", "events"))],
)
def test_chunked_run_equals_a_serial_run(long_clip, tmp_path, start, end, names):
    export_options = ExportOptions(names=names)
    run_windowed_job(long_clip, tmp_path / "serial", start, end, export_options=export_options)
    workers = ThreadWorkers()
    job = SegmentationJob(
        long_clip,
        tmp_path / "chunked",
        FrameRange.parse(start, end),
        export_options=export_options,
        workers=workers,
    )
    job.run(lambda: pytest.fail("the parent loaded a model"))
    assert sum(bool(segmenter.seen_indices) for segmenter in workers.segmenters) == 3
    assert_same_results(tmp_path / "chunked", tmp_path / "serial")


@pytest.mark.parametrize("estimated_frame_count", [10, 400])
def test_wrong_frame_count_estimate_loses_no_frame(long_clip, tmp_path, monkeypatch, estimated_frame_count):
    run_windowed_job(long_clip, tmp_path / "serial")
    monkeypatch.setattr(chunks, "MAX_CHUNK_FRAMES", BLOCK_FRAME_COUNT)
    monkeypatch.setattr(FrameRange, "estimate_frame_count", lambda *_: estimated_frame_count)
    run_windowed_job(long_clip, tmp_path / "chunked", workers=ThreadWorkers())
    assert_same_results(tmp_path / "chunked", tmp_path / "serial")


def test_workers_resume_a_serial_run(long_clip, tmp_path):
    run_windowed_job(long_clip, tmp_path / "serial")
    with pytest.raises(KeyboardInterrupt):
        run_job(long_clip, tmp_path / "chunked", segmenter=InterruptedSegmenter(40, window_size=WINDOW_SIZE))
    run_windowed_job(long_clip, tmp_path / "chunked", workers=(workers := ThreadWorkers()))
    assert min(index for segmenter in workers.segmenters for index in segmenter.seen_indices) >= 21
    assert_same_results(tmp_path / "chunked", tmp_path / "serial")


@pytest.mark.parametrize("is_truncated", [True, False])
def test_damaged_input_gives_the_results_of_a_serial_run(long_clip, tmp_path, is_truncated):
    data = long_clip.read_bytes()
    offset = len(data) // 2
    path = tmp_path / "damaged.mkv"
    path.write_bytes(data[:offset] + (b"" if is_truncated else bytes(600) + data[offset + 600 :]))
    assert run_windowed_job(path, tmp_path / "serial").decode_errors
    run_windowed_job(path, tmp_path / "chunked", workers=ThreadWorkers())
    assert_same_results(tmp_path / "chunked", tmp_path / "serial")


def test_workers_with_different_models_are_rejected(long_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(FakeSegmenter, "weights_sha256", property(lambda self: str(id(self))))
    with pytest.raises(SetupError, match="different weights_sha256"):
        run_windowed_job(long_clip, tmp_path / "out", workers=ThreadWorkers())


def test_worker_processes_give_the_results_of_a_serial_run(long_clip, tmp_path, monkeypatch):
    monkeypatch.setattr("movseg.segmentation.factory.load_segmenter", FakeSegmenter)
    for worker_count in (1, 2):
        list(
            segment_files(
                [long_clip], tmp_path / str(worker_count), Settings(), FrameRange(), worker_count=worker_count
            )
        )
    assert_same_results(tmp_path / "2", tmp_path / "1")
    assert (tmp_path / "2/overlay.mp4").read_bytes() != (tmp_path / "1/overlay.mp4").read_bytes()
