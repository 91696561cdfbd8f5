import json

from movseg.video.source import open_source
from tests.cli.bench.output import get_table_rows
from tests.datasets.layouts import write_duts_te


def test_scenarios_prints_results_and_saves_overlays(run_cli, fake_segmenters, tmp_path):
    root, save_directory, json_path = (
        write_duts_te(tmp_path / "DUTS-TE"),
        tmp_path / "saved",
        tmp_path / "results.json",
    )
    options = [f"--scenario={name}" for name in ("5fps", "portrait", "resized", "small")]
    exit_code, stdout, _ = run_cli(
        "bench", "scenarios", root, *options, "--clips", 1, "--save", save_directory, "--json", json_path
    )
    assert exit_code == 0
    assert "small % of objects detected 0.00 >= 90 NO 0/1 0.00 (0)" in get_table_rows(stdout)
    assert json.loads(json_path.read_text())["failed"] == ["small"]
    assert fake_segmenters[0].seen_indices.count(0) == 5, "the three variants share one reference clip"
    assert open_source(save_directory / "portrait-0.mp4").size == (480, 854)
    assert open_source(save_directory / "resized-0.mp4").size == (640, 360)
    assert open_source(save_directory / "5fps-0.mp4").frame_rate == 5


def test_background_subtractor_fails_cut_scenario(run_cli, tmp_path):
    options = "--scenario", "cut", "--clips", 1, "--peer", "mog2", "--threads", 1
    _, stdout, _ = run_cli("bench", "scenarios", write_duts_te(tmp_path), *options)
    assert "cut % of independent shots 0.00 >= 100 NO 0/1 0.00 (0)" in get_table_rows(stdout)


def test_scenarios_rejects_invalid_input_before_loading_the_model(run_cli, fake_segmenters, tmp_path):
    _, _, stderr = run_cli("bench", "scenarios", tmp_path)
    assert "no images in DUTS-TE-Image" in stderr
    _, _, stderr = run_cli("bench", "scenarios", tmp_path, "--scenario", "pam")
    assert "unknown scenario pam; expected one of pan, " in stderr
    assert fake_segmenters == []
