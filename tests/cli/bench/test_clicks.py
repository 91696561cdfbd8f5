import json

import pytest

from movseg.segmentation.sam_refiner import predictor
from tests.cli.bench.output import get_table_rows
from tests.datasets.layouts import write_davis
from tests.fake_sam import FakeSamRuntime


def test_clicks_reports_scores_before_and_after_each_click(run_cli, fake_segmenters, tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "load_sam_runtime", lambda *_: FakeSamRuntime())
    root, json_path = write_davis(tmp_path / "davis", splits={"val": {"square": 6}}), tmp_path / "clicks.json"
    exit_code, stdout, _ = run_cli("bench", "clicks", root, "--json", json_path)
    results = json.loads(json_path.read_text())
    assert (exit_code, results["movseg_benchmark"], results["frames"]) == (0, "clicks", 6)
    # The fake segmenter leaves a trail behind the square.
    assert {action: len(clicks) for action, clicks in results["clicks"]["square"].items()} == {
        "include": 0,
        "exclude": 1,
    }
    assert results["gain"] == pytest.approx(results["after"] - results["before"])
    assert results["gain"] != 0
    assert get_table_rows(stdout)[-1].startswith(f"Mean {results['before']:.2f} {results['after']:.2f} ")


def test_clicks_rejects_invalid_root_before_loading_the_model(run_cli, fake_segmenters, tmp_path):
    exit_code, _, _ = run_cli("bench", "clicks", tmp_path)
    assert (exit_code, fake_segmenters) == (4, [])
