import json
from itertools import chain

import numpy as np
import pytest

from movseg.benchmarks.ablation.variants import SPECS_BY_GROUP
from movseg.benchmarks.metrics import compute_iou
from movseg.datasets.davis import read_davis
from movseg.segmentation.factory import load_segmenter
from movseg.segmentation.settings import Settings
from movseg.segmentation.two_stream.backbones import load_backbone
from movseg.training.trainer import Trainer
from movseg.training.two_stream import feature_cache
from movseg.video.source import open_source
from tests.backbones import TINY_RECIPE, write_resnet
from tests.datasets.layouts import write_davis, write_duts_te


def compute_middle_frame_j(root, weights_path):
    """Segment the 5-frame val sequence. Its middle frame is the only one that the ablation evaluates."""
    (sequence,) = read_davis(root, "val")
    segmenter = load_segmenter(Settings(weights=weights_path, backbone=root, device="cpu", threads=1))
    results = list(segmenter.run(open_source(sequence.frame_paths[0].parent).frames()))
    return 100 * compute_iou(results[2].mask, sequence.read_ground_truth(2))


def test_ablation_reports_scores_of_saved_weights_and_rerun_trains_nothing(run_cli, tmp_path, monkeypatch):
    write_davis(tmp_path, splits={"train": {"bear": 5, "hike": 5}, "val": {"cows": 5}})
    for directory in list(write_duts_te(tmp_path).glob("DUTS-TE-*")):
        directory.rename(tmp_path / directory.name.replace("TE", "TR"))
    backbone = load_backbone(TINY_RECIPE.appearance.network, "cpu", write_resnet(tmp_path))
    monkeypatch.setattr(feature_cache, "load_backbone", lambda *_, **__: backbone)
    command = "bench", "ablation", tmp_path, "--duts", tmp_path, "--steps", 1, "-o", tmp_path / "run"

    exit_code, stdout, stderr = run_cli(*command, "--json", tmp_path / "scores.json")
    assert exit_code == 0, stderr
    assert all(
        spec.label in stdout for spec in chain(*SPECS_BY_GROUP.values()) if spec.refiner_name == "none"
    )
    rows = json.loads((tmp_path / "scores.json").read_text())["rows"]
    assert set(rows[0]) == {"label", "variant", "paper", "refine", "every", "j_mean"}
    j_by_variant = {row["variant"]: row["j_mean"]["val"] for row in rows}
    names = "deeplab", "vectors", "angle"
    expected = [compute_middle_frame_j(tmp_path, tmp_path / "run" / f"{name}.safetensors") for name in names]
    assert np.ptp(expected) > 1
    assert [j_by_variant[name] for name in names] == pytest.approx(expected, abs=0.1)

    monkeypatch.setattr(Trainer, "run_steps", lambda *_: pytest.fail("retrained a saved variant"))
    assert run_cli(*command)[:2] == (0, stdout)
