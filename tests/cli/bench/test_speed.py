import json
from dataclasses import replace

import pytest

from tests.benchmarks.speed.test_throughput import SPEED_RESULT
from tests.cli.bench.output import get_table_rows


def test_speed_prints_ratio_and_warns_about_short_video(run_cli, monkeypatch, tmp_path):
    result = replace(SPEED_RESULT, frame_count=450)
    monkeypatch.setattr("movseg.benchmarks.speed.throughput.measure_speed", lambda *_: result)
    exit_code, stdout, stderr = run_cli("bench", "speed", "--json", tmp_path / "speed.json")
    assert exit_code == 0
    expected_rows = {
        "movseg 5.00 200.0",
        "baseline 2.50 400.0",
        "flow 25.0% 88.9",
        "Peak memory of the main process: 1000 MB",
    }
    assert expected_rows <= set(get_table_rows(stdout))
    assert "2.00x the baseline's speed" in stdout
    assert stderr.startswith("warning: 450 frames are too few")
    assert json.loads((tmp_path / "speed.json").read_text())["ratio"] == pytest.approx(2)


def test_workloads_prints_measurements_of_selected_cases(run_cli, monkeypatch):
    def measure_workloads(names, *_):
        return {"cases": {name: {"speedup": 1.5, "masks_identical": True} for name in names}}

    monkeypatch.setattr("movseg.benchmarks.speed.workloads.measure_workloads", measure_workloads)
    exit_code, stdout, _ = run_cli("bench", "workloads", "--case", "workers")
    assert (exit_code, get_table_rows(stdout)[2:]) == (
        0,
        ["workers speedup 1.50", "workers masks_identical True"],
    )


def test_workloads_rejects_unknown_case(run_cli):
    exit_code, _, stderr = run_cli("bench", "workloads", "--case", "late")
    assert (exit_code, "must be one of late-start" in stderr) == (2, True)
