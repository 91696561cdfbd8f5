import json
import shutil

import pytest

from tests.cli.bench.output import get_table_rows
from tests.datasets.layouts import write_mot_sequence

pytest.importorskip("motmetrics")


def test_mot_prints_the_same_scores_for_a_run_and_its_saved_tracks(run_cli, fake_segmenters, tmp_path):
    root, json_path = write_mot_sequence(tmp_path / "train/square").parent, tmp_path / "mot.json"
    exit_code, _, _ = run_cli(
        "bench", "mot", root, "--preset=fast", "--save", tmp_path / "saved", "--json", json_path
    )
    results = json.loads(json_path.read_text())
    assert (exit_code, results["movseg_benchmark"], results["settings"]["preset"]) == (0, "mot", "fast")
    assert (results["true_ids"], results["frames"], results["recall"] > 0) == (1, 8, True)
    shutil.copy(tmp_path / "saved/square/objects.csv", tmp_path / "square.txt")
    exit_code, stdout, _ = run_cli("bench", "mot", root, "--tracks", tmp_path)
    assert (exit_code, len(fake_segmenters)) == (0, 1)
    assert get_table_rows(stdout)[-1].startswith(f"Overall {results['idf1']:.2f} {results['mota']:.2f} ")


def test_mot_rejects_invalid_root_before_loading_the_model(run_cli, fake_segmenters, tmp_path):
    exit_code, _, stderr = run_cli("bench", "mot", tmp_path)
    assert (exit_code, fake_segmenters, "not a MOTChallenge directory" in stderr) == (4, [], True)
