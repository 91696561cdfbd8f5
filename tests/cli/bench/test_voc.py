import json
import re
from dataclasses import replace
from statistics import fmean

import pytest
from PIL import Image

from tests.shapes import IMAGE_SIZE, SMALL_CONFIG, reduce_detector_resolution, write_shapes_dataset


@pytest.fixture
def root(tmp_path):
    return write_shapes_dataset(tmp_path / "shapes")


def test_development_measures_and_prints_each_ablation(run_cli, root, tmp_path, monkeypatch):
    voc_ablation = pytest.importorskip("movseg.benchmarks.voc_ablation")
    reduce_detector_resolution(monkeypatch)
    monkeypatch.setattr(voc_ablation, "TRAINING_CONFIG", replace(SMALL_CONFIG, epoch_count=8))
    for path in root.glob("Annotations/*.xml"):  # The table has columns only for the paper's classes.
        path.write_text(path.read_text().replace("crate", "bus").replace("disc", "cat"))
    for path in root.glob("SegmentationObject/*.png"):  # Empty masks must degrade row G, and only that row.
        Image.new("L", IMAGE_SIZE).save(path)
    results_path = tmp_path / "table.json"

    exit_code, stdout, _ = run_cli(
        "bench", "voc", root, "--development", tmp_path / "cache", "--json", results_path
    )

    results = json.loads(results_path.read_text())
    assert exit_code == 0
    assert results["movseg_benchmark"] == "voc-development"
    assert (len(results["rows"]), results["training_pictures"], results["pictures"]) == (10, 14, 4)
    assert [name for name, row in results["rows"].items() if row["map_2007"] <= 60] == ["S G, trained on W"]
    printed_rows = [re.split(r"\s{2,}", line.strip()) for line in stdout.splitlines()]
    for name, row in results["rows"].items():
        (cells,) = [cells[1:] for cells in printed_rows if cells[0] == name]
        assert row["map_2007"] == pytest.approx(fmean(row["classes"].values()))
        assert cells[:2] == [f"{row['classes'][key]:.1f} ({row['paper'][key]:.1f})" for key in ("bus", "cat")]
        assert cells[-2:] == [f"{row['map_2007']:.1f}", f"{row['map_2007_with_context']:.1f}"]


def test_development_rejects_model_options(run_cli, root, tmp_path):
    exit_code, _, stderr = run_cli(
        "bench", "voc", root, "--development", tmp_path / "cache", "--device", "cpu"
    )
    assert exit_code == 2
    assert "--development" in stderr
    assert not (tmp_path / "cache").exists()
