import json
import os
import sys

import pytest

from movseg.benchmarks.speed.timing import ProcessUsage

EVENT_ROWS = {"scan": "1.0,3.0\n7.0,8.0\n", "segment": "1.2,3.1\n5.0,6.0\n"}


def fake_time_command(arguments, input_path, output_directory):
    output_directory.mkdir()
    (output_directory / "events.csv").write_text("start_seconds,end_seconds\n" + EVENT_ROWS[arguments[0]])
    return ProcessUsage(seconds=2.0, cpu_seconds=3.0, section_cpu_seconds={}, peak_memory_bytes=None)


@pytest.mark.skipif(os.name == "nt", reason="the fake program needs a shebang line")
def test_scan_benchmark_reports_recall_and_both_programs_false_events(run_cli, clip, tmp_path, monkeypatch):
    monkeypatch.setattr("movseg.benchmarks.scan.benchmark.time_command", fake_time_command)
    program = tmp_path / "dvr-scan"
    program.write_text(f"#!{sys.executable}\nprint(','.join(['00:00:02.800'] * 6))\n")
    program.chmod(0o755)
    json_path = tmp_path / "scan.json"
    exit_code, stdout, _ = run_cli(
        "bench", "scan", clip, "--empty", clip, "--dvr-scan", program, "--json", json_path
    )
    assert exit_code == 0
    assert "Found 1 of segment's 2 events, 1 with both boundaries within 0.5 s, and 1 more" in stdout
    assert "False events in the empty videos: 2, DVR-Scan 3" in stdout
    assert json.loads(json_path.read_text())["totals"]["matched_count"] == 1


def test_scan_benchmark_requires_a_video(run_cli):
    assert run_cli("bench", "scan")[0] == 2
