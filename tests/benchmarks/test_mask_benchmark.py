import json
import shutil

import cv2
import numpy as np
import pytest

from movseg.benchmarks import protocols
from movseg.errors import InputError, OutputError
from movseg.segmentation.settings import Settings
from tests.datasets.flying_things import write_flying_things
from tests.datasets.layouts import write_cdnet_video, write_davis
from tests.datasets.video_layouts import write_fbms, write_fusionseg, write_segtrack
from tests.fakes import FakeSegmenter

DATASETS = {
    "davis": (protocols.load_davis_benchmark, write_davis),
    "cdnet": (protocols.load_cdnet_benchmark, write_cdnet_video),
    "fbms": (protocols.load_fbms_benchmark, write_fbms),
    "segtrack": (protocols.load_segtrack_benchmark, write_segtrack),
    "ft3d": (
        protocols.load_flying_things_benchmark,
        lambda root: write_flying_things(root, ("TEST/A/0000",)),
    ),
    "fusionseg": (protocols.load_fusionseg_benchmark, write_fusionseg),
}


@pytest.fixture(params=DATASETS)
def benchmark(request, tmp_path):
    load_benchmark, write_dataset = DATASETS[request.param]
    return load_benchmark(write_dataset(tmp_path / "category" / "dataset"))


@pytest.fixture
def saved_directory(benchmark, tmp_path):
    benchmark.evaluate_segmenter(FakeSegmenter(), save_directory=tmp_path / "saved")
    return tmp_path / "saved"


def test_saved_masks_reproduce_the_scores_of_the_run(benchmark, tmp_path):
    segmenter = FakeSegmenter(window_size=2)
    result = benchmark.evaluate_segmenter(segmenter, save_directory=tmp_path / "saved").overall
    mask_paths = list(tmp_path.glob("saved/**/*.png"))
    assert len(segmenter.seen_indices) == len(mask_paths) == benchmark.frame_count == result.frame_count
    assert result.frames_per_second > 0
    assert benchmark.evaluate_masks(tmp_path / "saved").overall.scores == result.scores
    assert set(np.unique(cv2.imread(mask_paths[0], cv2.IMREAD_UNCHANGED))) <= {0, 255}


def test_evaluate_segmenter_rejects_unmanaged_masks_before_running(benchmark, saved_directory):
    (saved_directory / "report.json").unlink()
    shutil.rmtree(saved_directory / ".movseg")
    segmenter = FakeSegmenter()
    with pytest.raises(OutputError, match="movseg did not write"):
        benchmark.evaluate_segmenter(segmenter, save_directory=saved_directory, overwrite=True)
    assert segmenter.seen_indices == []


def test_evaluate_segmenter_replaces_different_run_only_with_overwrite(benchmark, saved_directory):
    benchmark.evaluate_segmenter(FakeSegmenter(), save_directory=saved_directory)
    fast_segmenter = FakeSegmenter(Settings(preset="fast"))
    with pytest.raises(OutputError, match="different settings"):
        benchmark.evaluate_segmenter(fast_segmenter, save_directory=saved_directory)
    result = benchmark.evaluate_segmenter(
        fast_segmenter, save_directory=saved_directory, overwrite=True, is_live=True
    )
    assert result.metadata["settings"]["preset"] == "fast"
    with pytest.raises(OutputError, match="different live"):
        benchmark.evaluate_segmenter(fast_segmenter, save_directory=saved_directory)


def test_evaluate_segmenter_accepts_saved_cdnet_report_without_live_entry(tmp_path):
    benchmark = protocols.load_cdnet_benchmark(write_cdnet_video(tmp_path / "baseline/highway"))
    expected = benchmark.evaluate_segmenter(FakeSegmenter(), save_directory=tmp_path / "saved")
    report = json.loads((tmp_path / "saved/report.json").read_text())
    del report["live"]
    (tmp_path / "saved/report.json").write_text(json.dumps(report))
    actual = benchmark.evaluate_segmenter(FakeSegmenter(), save_directory=tmp_path / "saved")
    assert actual.overall.scores == expected.overall.scores


@pytest.mark.parametrize(
    ("corrupt_mask", "message"),
    [
        (lambda path: path.unlink(), r"png: mask not found \(\d+ missing"),
        (lambda path: path.write_text("text"), "png: .*image"),
        (
            lambda path: cv2.imwrite(path, np.ones((1, 64), np.uint8)),
            r"png: size is 64x1, but .* is \d+x\d\d",
        ),
    ],
)
def test_evaluate_masks_rejects_invalid_mask(benchmark, saved_directory, corrupt_mask, message):
    for path in (saved_directory / benchmark.sequences[-1].name).iterdir():
        corrupt_mask(path)
    with pytest.raises(InputError, match=message):
        benchmark.evaluate_masks(saved_directory)


def test_evaluate_segmenter_rejects_corrupt_frame(tmp_path):
    (write_davis(tmp_path) / "JPEGImages/480p/camel/00002.jpg").write_text("text")
    with pytest.raises(InputError, match="camel: frame 00002 could not be decoded"):
        protocols.load_davis_benchmark(tmp_path).evaluate_segmenter(FakeSegmenter())
