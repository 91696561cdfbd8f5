"""`movseg segment --include` and `--exclude`, with a fake segmenter and a fake SAM."""

import json
import shutil

import cv2
import numpy as np
import pytest

from movseg.segmentation.sam_refiner import predictor
from tests.clips import write_image_directory
from tests.correction.shot_clips import make_shots
from tests.fake_sam import FakeSamRuntime


@pytest.fixture
def runtime(monkeypatch):
    runtime = FakeSamRuntime()
    monkeypatch.setattr(predictor, "load_sam_runtime", lambda *_: runtime)
    return runtime


@pytest.fixture
def run_segment(run_cli, fake_segmenters, runtime, tmp_path):
    write_image_directory(tmp_path / "frames", make_shots(3, 3)[0], [f"{index}.png" for index in range(6)])
    return lambda *arguments: run_cli("segment", tmp_path / "frames", "-o", tmp_path / "out", *arguments)


def read_masks(directory):
    return np.array([cv2.imread(directory / f"{index}.png", cv2.IMREAD_GRAYSCALE) > 0 for index in range(6)])


def test_further_click_tracks_only_its_object_and_keeps_edits(
    run_segment, runtime, fake_segmenters, tmp_path
):
    directory = tmp_path / "out"
    assert run_segment("--include", "1:32,70")[0] == 0
    edited_masks = read_masks(directory)
    assert edited_masks[:, 70, 35].tolist() == [True] * 3 + [False] * 3
    edited_masks[1, 68:72, 30:34] = False
    edited_masks[4, :9, :9] = True
    for index in (1, 4):
        cv2.imwrite(directory / f"{index}.png", edited_masks[index] * np.uint8(255))

    assert run_segment("--include", "1:32,70", "--include", "0.2s:40,70")[0] == 0

    masks = read_masks(directory)
    assert np.array_equal(masks[:3], edited_masks[:3])
    assert masks[3:, 70, 35].all()
    assert masks[4, :9, :9].all()
    assert runtime.call_counts["sam_point_predictor"] == 2
    assert sum(len(segmenter.seen_indices) for segmenter in fake_segmenters) == 6
    assert json.loads((directory / "report.json").read_text())["include"] == [
        {"time_seconds": 0.2, "x": 40, "y": 70},
        {"frame": 1, "x": 32, "y": 70},
    ]

    shutil.rmtree(directory / ".movseg")
    assert run_segment()[0] == 0
    masks = read_masks(directory)
    assert masks.sum() == masks[4, :9, :9].sum() == 81


@pytest.mark.parametrize(
    ("value", "message"), [("1:256,0", "outside the frame"), ("6:0,0", "after the last"), ("1:2", "TIME:X,Y")]
)
def test_invalid_click_fails_before_any_work(run_segment, fake_segmenters, tmp_path, value, message):
    exit_code, _, stderr = run_segment("--exclude", value)
    assert exit_code != 0
    assert message in stderr
    assert (fake_segmenters, (tmp_path / "out").exists()) == ([], False)
