import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest

from movseg.benchmarks.speed import throughput, timing
from movseg.errors import InputError, MovsegError
from movseg.segmentation.settings import Settings

SPEED_RESULT = throughput.SpeedResult(
    video_path=None,
    frame_count=900,
    width=854,
    height=480,
    settings={"preset": "default", "refine": "guided"},
    device="cpu",
    thread_count=2,
    weights_sha256="",
    mean_foreground_fraction=0.1,
    usage=timing.ProcessUsage(
        seconds=90,
        cpu_seconds=160,
        section_cpu_seconds={"flow": 40, "appearance": 80},
        peak_memory_bytes=10**9,
    ),
    baseline_seconds_before=[0.3, 0.4, 9.0],
    baseline_seconds_after=[0.4, 0.5, 0.2],
)


@pytest.fixture
def baseline_calls(monkeypatch, fake_timed_command):
    """Shrink the generated clip, and record the arguments of each baseline run instead of running it."""
    calls = []

    def record_call(function, *arguments):
        calls.append(arguments)
        return [len(calls)]

    monkeypatch.setattr(throughput, "REFERENCE_FRAME_COUNT", 12)
    monkeypatch.setattr(throughput, "REFERENCE_SIZE", (64, 48))
    monkeypatch.setattr(throughput, "call_in_subprocess", record_call)
    return calls


def test_speed_ratio_uses_median_of_both_baseline_runs():
    assert SPEED_RESULT.speed_ratio == pytest.approx(0.4 / 0.1)
    fractions = SPEED_RESULT.to_json()["stage_shares"]
    assert list(fractions.items()) == [("appearance", 0.5), ("flow", 0.25), ("other", 0.25)]


def test_speed_result_warns_if_run_is_not_comparable():
    assert SPEED_RESULT.warnings == []
    assert "899 frames are too few" in replace(SPEED_RESULT, frame_count=899).warnings[0]
    assert "defined at 480p" in replace(SPEED_RESULT, width=1280, height=720).warnings[0]
    assert "1.8 cores busy and the baseline had 1" in replace(SPEED_RESULT, thread_count=1).warnings[0]


def test_measure_speed_times_a_process_between_two_baseline_runs(baseline_calls):
    result = throughput.measure_speed(None, Settings(preset="fast", refine="none", threads=1))
    assert (result.frame_count, result.width, result.height) == (12, 64, 48)
    assert result.settings == {"preset": "fast", "refine": "none", "flow": "dis"}
    assert baseline_calls == [("cpu", 1)] * 2
    assert result.to_json()["ratio"] == pytest.approx(1.5 * 12 / result.usage.seconds)
    assert "loading" in result.usage.section_fractions
    assert sum(result.usage.section_fractions.values()) == pytest.approx(1)
    assert sys.platform == "win32" or result.usage.peak_memory_bytes > 10**7


def test_measure_speed_reports_stderr_of_failed_process(baseline_calls, clip, monkeypatch):
    monkeypatch.setattr(
        timing, "PROFILED_COMMAND", [sys.executable, "-c", "raise SystemExit('no CUDA device')"]
    )
    with pytest.raises(MovsegError, match=r"exited with code 1: no CUDA device$"):
        throughput.measure_speed(clip, Settings())
    assert baseline_calls == []


def test_measure_speed_rejects_missing_video(tmp_path):
    with pytest.raises(InputError, match=r"missing\.mp4: No such file"):
        throughput.measure_speed(tmp_path / "missing.mp4", Settings())


def test_format_segment_arguments_covers_every_setting():
    path = Path("file")
    common = Settings(refine="none", threads=1, weights=path, backbone=path)
    variants = replace(common, flow="flownet2", checkpoint=path), replace(common, flow_from=path)
    options = {
        argument.partition("=")[0]
        for settings in variants
        for argument in timing.format_segment_arguments(settings)[1:]
    }
    assert options == {f"--{field.name.replace('_', '-')}" for field in fields(Settings)}
