import json

import pytest

from movseg.datasets.voc import load_voc_split
from movseg.progress import ignore_progress
from tests.shapes import SMALL_CONFIG, reduce_detector_resolution, write_shapes_dataset

run = pytest.importorskip("movseg.training.detector.run")


@pytest.fixture
def root(tmp_path, monkeypatch):
    reduce_detector_resolution(monkeypatch)
    return write_shapes_dataset(tmp_path / "shapes")


def train_small_detector(root, output_directory, progress=ignore_progress):
    return run.train_detector(
        load_voc_split(root, "trainval"),
        output_directory,
        SMALL_CONFIG,
        device="cpu",
        backbone_directory=None,
        overwrite=False,
        progress=progress,
    )


def test_train_detector_resumes_to_identical_weights_and_learns_new_classes(run_cli, root, tmp_path):
    def interrupt_at_mining(description, total):
        if description.startswith("Hard negatives"):
            raise KeyboardInterrupt
        return ignore_progress(description, total)

    with pytest.raises(KeyboardInterrupt):
        train_small_detector(root, tmp_path / "run", interrupt_at_mining)
    cache_mtimes = {path: path.stat().st_mtime_ns for path in (tmp_path / "run").rglob("*.safetensors")}
    weights_path = train_small_detector(root, tmp_path / "run")
    assert cache_mtimes
    assert {path: path.stat().st_mtime_ns for path in cache_mtimes} == cache_mtimes
    assert weights_path.read_bytes() == train_small_detector(root, tmp_path / "uninterrupted").read_bytes()

    results_path = tmp_path / "voc.json"
    exit_code, stdout, _ = run_cli("bench", "voc", root, "--weights", weights_path, "--json", results_path)
    results = json.loads(results_path.read_text())
    assert exit_code == 0
    assert "crate" in stdout and "disc" in stdout
    assert results["map_2007"] > 90 and results["map_2010"] > 90
    assert results["proposals"]["recall_at_50"] == 100


def test_train_detector_command_reports_its_options_and_defaults_to_dinov2(run_cli, root, tmp_path):
    options = "--pictures", 6, "--dimensions", 8, "--side", 1, "--rounds", 0, "--code-width", 8
    exit_code, stdout, _ = run_cli("train", "detector", root, "-o", tmp_path / "run", *options)
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert exit_code == 0
    assert "detector.safetensors" in stdout
    assert report["classes"] == ["crate", "disc"]
    assert report["recipe"] == {
        "descriptors": ["dinov2"],
        "dimensions": 8,
        "gaussians": 2,
        "side": 1,
        "code_width": 8,
        "rounds": 0,
        "epochs": 4,
        "decay": 1e-4,
    }
    assert report["store"]["float32_bytes"] == 32 * report["store"]["code_bytes"]


@pytest.mark.parametrize(
    ("options", "expected_exit_code", "expected_message"),
    [(("--pictures", 5), 4, "at least 6 images"), (("--descriptors", "sift"), 2, "--dimensions")],
)
def test_train_detector_command_rejects_invalid_options_before_writing(
    run_cli, root, tmp_path, options, expected_exit_code, expected_message
):
    exit_code, _, stderr = run_cli("train", "detector", root, "-o", tmp_path / "run", *options)
    assert exit_code == expected_exit_code
    assert expected_message in stderr
    assert not (tmp_path / "run").exists()
