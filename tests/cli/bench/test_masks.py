import io
import json

import pytest

from tests.cli.bench.output import get_table_rows
from tests.datasets.dataset_server import serve_davis
from tests.datasets.flying_things import write_flying_things
from tests.datasets.layouts import write_cdnet_video, write_davis
from tests.datasets.video_layouts import write_fbms, write_fusionseg, write_segtrack

DATASET_WRITERS = {
    "fbms": write_fbms,
    "segtrack": write_segtrack,
    "ft3d": write_flying_things,
    "fusionseg": write_fusionseg,
}


@pytest.fixture
def json_path(tmp_path):
    return tmp_path / "new" / "results.json"


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_davis(tmp_path, monkeypatch) as dataset_server:
        yield dataset_server


def test_davis_prints_each_sequence_and_writes_json(run_cli, tmp_path, json_path):
    root = write_davis(tmp_path / "DAVIS")
    exit_code, stdout, _ = run_cli(
        "bench", "davis", root, "--masks", root / "Annotations/480p", "--json", json_path
    )
    assert exit_code == 0
    for name in ("cows", "Mean"):
        assert f"{name} 100.00 100.00 0.00 100.00 100.00 0.00" in get_table_rows(stdout)
    results = json.loads(json_path.read_text())
    assert (results["j_mean"], results["f_mean"], list(results["sequences"])) == (100, 100, ["camel", "cows"])


def test_davis_runs_selected_preset_on_selected_sequences(run_cli, fake_segmenters, tmp_path):
    options = "--sequence", "cows", "--preset", "fast", "--save", tmp_path / "saved"
    exit_code, stdout, _ = run_cli("bench", "davis", write_davis(tmp_path / "DAVIS"), *options)
    (segmenter,) = fake_segmenters
    assert (exit_code, segmenter.settings.preset, segmenter.seen_indices) == (0, "fast", [0, 1, 2, 3])
    assert "frames/s" in stdout
    assert len(list((tmp_path / "saved").glob("*/*.png"))) == 4


def test_unrelated_json_path_is_rejected_before_loading_the_model(run_cli, fake_segmenters, clip, tmp_path):
    exit_code, _, stderr = run_cli("bench", "davis", write_davis(tmp_path / "DAVIS"), "--json", clip)
    assert (exit_code, fake_segmenters) == (5, [])
    assert "not a benchmark results file" in stderr


@pytest.mark.parametrize("command", ["davis", "cdnet"])
@pytest.mark.parametrize("method_option", ["--masks=masks", "--peer=knn"])
@pytest.mark.parametrize("model_option", ["--refine=crf", "--live", "--flow-from=flow"])
def test_model_option_is_rejected_if_no_model_runs(run_cli, tmp_path, command, method_option, model_option):
    exit_code, _, stderr = run_cli("bench", command, tmp_path, method_option, model_option)
    assert (exit_code, "runs no model" in stderr) == (2, True)


@pytest.mark.parametrize(("is_interactive", "answer"), [(False, "y\n"), (True, "n\n"), (True, "\n")])
def test_davis_does_not_download_without_confirmation(run_cli, server, monkeypatch, is_interactive, answer):
    monkeypatch.setattr("movseg.cli.bench.masks.is_interactive", lambda: is_interactive)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    exit_code, _, stderr = run_cli("bench", "davis")
    assert (exit_code, server.request_count, server.cache_directory.exists()) == (4, 0, False)
    assert "pass its directory as ROOT" in stderr


def test_davis_downloads_once_after_confirmation(run_cli, fake_segmenters, server, monkeypatch):
    monkeypatch.setattr("movseg.cli.bench.masks.is_interactive", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    first_exit_code, _, first_stderr = run_cli("bench", "davis")
    second_exit_code, second_stdout, _ = run_cli("bench", "davis")
    assert (first_exit_code, second_exit_code, server.request_count) == (0, 0, 1)
    assert "CC BY-NC" in first_stderr
    assert "camel" in second_stdout


def test_cdnet_prints_each_video_and_writes_json(run_cli, fake_segmenters, tmp_path, json_path):
    root = write_cdnet_video(tmp_path / "baseline/highway")
    exit_code, stdout, _ = run_cli("bench", "cdnet", root, "--preset", "fast", "--json", json_path)
    results = json.loads(json_path.read_text())
    assert (exit_code, results["settings"]["preset"], results["recall"]) == (0, "fast", 100)
    assert get_table_rows(stdout)[2].startswith(f"baseline/highway {results['precision']:.2f} 100.00")


@pytest.mark.parametrize(("command", "write_dataset"), [("davis", write_davis), ("cdnet", write_cdnet_video)])
def test_peer_option_runs_baseline_instead_of_model(
    run_cli, fake_segmenters, tmp_path, json_path, command, write_dataset
):
    root = write_dataset(tmp_path / "dataset")
    exit_code, _, _ = run_cli("bench", command, root, "--peer", "knn", "--threads", 1, "--json", json_path)
    assert (exit_code, fake_segmenters, json.loads(json_path.read_text())["peer"]) == (0, [], "knn")


@pytest.mark.parametrize("command", DATASET_WRITERS)
def test_saved_masks_print_the_scores_of_the_run(run_cli, fake_segmenters, tmp_path, json_path, command):
    root, mask_directory = DATASET_WRITERS[command](tmp_path / "dataset"), tmp_path / "masks"
    exit_code, _, _ = run_cli(
        "bench", command, root, "--preset", "fast", "--save", mask_directory, "--json", json_path
    )
    results = json.loads(json_path.read_text())
    assert (exit_code, results["movseg_benchmark"], results["settings"]["preset"]) == (0, command, "fast")
    exit_code, stdout, _ = run_cli("bench", command, root, "--masks", mask_directory)
    assert (exit_code, len(fake_segmenters)) == (0, 1)
    assert get_table_rows(stdout)[-1].startswith(f"Overall {results['labelled_frames']} ")
    assert get_table_rows(stdout)[-1].endswith(f" {results['j_mean']:.2f}")


@pytest.mark.parametrize("command", [*DATASET_WRITERS, "davis", "cdnet"])
def test_invalid_root_is_rejected_before_loading_the_model(run_cli, fake_segmenters, tmp_path, command):
    exit_code, _, stderr = run_cli("bench", command, tmp_path / "missing")
    assert (exit_code, fake_segmenters, len(stderr.splitlines())) == (4, [], 1)
    assert "missing: not " in stderr


def test_ft3d_passes_dataset_options_to_the_reader(run_cli, fake_segmenters, tmp_path, json_path):
    root = write_flying_things(tmp_path / "dataset", frame_count=2)
    write_flying_things(root, frame_count=2, frames_directory="frames_cleanpass_webp")
    options = "--split", "train", "--pass", "clean", "--sequence", "TRAIN/A/0000/right"
    run_cli("bench", "ft3d", root, *options, "--weights", tmp_path / "weights", "--json", json_path)
    results = json.loads(json_path.read_text())
    assert (results["split"], results["render"], *results["sequences"]) == options[1::2]
    assert fake_segmenters[0].settings.weights == tmp_path / "weights"
