import json

import pytest

from tests.datasets.flow_layouts import write_flow_pair


def test_flow_scores_each_backend_and_deepflow_on_valid_pixels(run_cli, tmp_path):
    write_flow_pair(tmp_path, "Middlebury Venus", annotated_flow=(2, 2))
    write_flow_pair(tmp_path, "KITTI 2015", annotated_flow=(2, 8))
    exit_code, stdout, stderr = run_cli(
        "bench", "flow", tmp_path, "--json", tmp_path / "flow.json", "--device", "cpu"
    )
    assert (exit_code, stderr) == (0, "")
    row = next(line.split() for line in stdout.splitlines() if "KITTI 2015" in line)
    assert list(map(float, row[2:])) == pytest.approx([8] * 4, abs=0.05)
    methods = json.loads((tmp_path / "flow.json").read_text())["methods"]
    assert list(methods) == ["dis", "ldof", "epic", "deepflow"]
    for summary in methods.values():
        errors = [summary[name] for name in ("error_geometric_mean", "error_mean", "outlier_percent")]
        assert errors == pytest.approx([4, 5, 50], abs=0.05)
        assert summary["time_ratio"] == summary["seconds"] / methods["deepflow"]["seconds"]


def test_flow_rejects_unknown_backend(run_cli, tmp_path):
    exit_code, _, stderr = run_cli("bench", "flow", tmp_path, "--backend", "raft")
    assert (exit_code, "must be one of dis" in stderr) == (2, True)
