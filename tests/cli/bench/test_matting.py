import json

import cv2
import numpy as np
import pytest

from movseg.benchmarks.matting import composites
from tests.cli.bench.output import get_table_rows
from tests.datasets.layouts import write_duts_te


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(composites, "FRAME_COUNT", 2)
    monkeypatch.setattr(composites, "FRAME_SIZE", (320, 180))
    monkeypatch.setattr(composites, "OBJECT_SIZE", 100)
    return write_duts_te(tmp_path / "DUTS-TE")


def test_matting_scores_equal_those_of_soft_export_of_saved_clips(run_cli, fake_segmenters, root, tmp_path):
    command = "bench", "matting", root, "--clips", 1
    exit_code, stdout, _ = run_cli(*command, "--save", tmp_path / "clips", "--json", tmp_path / "a.json")
    assert exit_code == 0
    run_cli("segment", *tmp_path.glob("clips/*.mp4"), "-o", tmp_path / "out", "--export", "soft")
    assert run_cli(*command, "--mattes", tmp_path / "out", "--json", tmp_path / "b.json")[0] == 0

    direct, exported = (json.loads((tmp_path / name).read_text()) for name in ("a.json", "b.json"))
    assert list(direct["clips"]) == ["sharp-0", "hair-0", "motion-blur-0", "stop-0"]
    assert direct["clips"] == exported["clips"]
    assert "Mean {sad:.2f} {dtssd:.2f}".format(**direct["mean"]) in get_table_rows(stdout)


def test_matting_rejects_missing_and_wrongly_sized_mattes(run_cli, root, tmp_path):
    command = "bench", "matting", root, "--mattes", tmp_path
    assert "00000.png: No such file" in run_cli(*command)[2]
    (tmp_path / "sharp-0/soft").mkdir(parents=True)
    cv2.imwrite(tmp_path / "sharp-0/soft/00000.png", np.zeros((4, 6), np.uint8))
    assert "matte is 6x4, expected 320x180" in run_cli(*command)[2]
    assert run_cli(*command, "--preset", "fast")[0] == 2
