import sys
from typing import get_args

import pytest

from movseg.benchmarks import WorkloadName
from movseg.benchmarks.speed import workloads
from movseg.segmentation.settings import Settings

CONFIG = workloads.WorkloadConfig(
    sd_size=(64, 48),
    hd_size=(192, 108),
    uhd_size=(128, 96),
    long_frame_count=10,
    export_frame_count=4,
    flow_frame_count=3,
    memory_frame_count=10,
    late_start_seconds=2,
)


@pytest.fixture
def runner(tmp_path, monkeypatch, fake_timed_command):
    monkeypatch.setattr(workloads, "call_in_subprocess", lambda function, *arguments: function(*arguments))
    (tmp_path / "case").mkdir()
    return workloads.WorkloadRunner(
        tmp_path / "case", Settings(threads=2), CONFIG, None, lambda description: None
    )


def test_every_workload_name_is_registered():
    assert tuple(workloads.WORKLOADS) == get_args(WorkloadName)


def test_late_start_segments_ten_frames_at_the_requested_time(runner):
    measurements = workloads.measure_late_start(runner)
    assert [frame["index"] for frame in runner.read_report("late")["frames"]] == list(range(50, 60))
    assert measurements["indices_correct"] is True
    assert measurements["added_seconds"] == measurements["late_seconds"] - measurements["early_seconds"]


def test_first_run_redirects_graph_cache_and_keeps_download_cache(runner, monkeypatch):
    from huggingface_hub.constants import HF_HUB_CACHE

    script = (
        "import json, sys, platformdirs\n"
        "from huggingface_hub.constants import HF_HUB_CACHE\n"
        "(platformdirs.user_cache_path('movseg', ensure_exists=True) / 'graph').write_text(HF_HUB_CACHE)\n"
        "json.dump(dict(cpu_seconds=1, section_cpu_seconds={}, peak_memory_bytes=1), open(sys.argv[1], 'w'))"
    )
    monkeypatch.setattr("movseg.benchmarks.speed.timing.PROFILED_COMMAND", [sys.executable, "-c", script])
    assert workloads.measure_first_run(runner)["cache_bytes"] == len(HF_HUB_CACHE)
    assert next(runner.directory.rglob("graph")).read_text() == HF_HUB_CACHE


def test_exports_reports_ratios_to_plain_run_and_encoder_floor(runner):
    measurements = workloads.measure_exports(runner)
    assert "cutout.mov" in runner.read_report("cutout")["files"]
    assert "coco.json" in runner.read_report("annotations")["files"]
    for name in ("cutout", "annotations"):
        assert (
            measurements[f"{name}_ratio"] == measurements[f"{name}_seconds"] / measurements["plain_seconds"]
        )
        assert measurements[f"{name}_floor_ratio"] < measurements[f"{name}_ratio"]


def test_flow_error_is_small_against_the_true_flow(runner):
    assert 0 < workloads.measure_flow(runner)["error_pixels"] < 0.5


@pytest.mark.skipif(sys.platform == "win32", reason="peak memory is not measured on Windows")
def test_memory_measures_two_lengths_at_two_sizes(runner):
    measurements = workloads.measure_memory(runner)
    reports = [runner.read_report(key.removesuffix("_peak_memory_bytes")) for key in measurements]
    inputs = [(report["input"]["width"], report["summary"]["frames"]) for report in reports]
    assert inputs == [(64, 10), (64, 30), (128, 10), (128, 30)]
    assert min(measurements.values()) > 10**7


def test_measure_workloads_returns_selected_case_for_given_video(fake_timed_command, clip):
    results = workloads.measure_workloads(
        ["threads"], Settings(preset="fast", threads=2), clip, config=CONFIG
    )
    assert (list(results["cases"]), results["settings"]["preset"], results["video"]) == (
        ["threads"],
        "fast",
        str(clip),
    )
    measurements = results["cases"]["threads"]
    assert measurements["speedup"] == measurements["serial_seconds"] / measurements["parallel_seconds"]
    assert (measurements["threads"], measurements["masks_identical"]) == (2, True)
