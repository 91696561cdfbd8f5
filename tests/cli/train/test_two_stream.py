from tests.backbones import write_vgg
from tests.datasets.layouts import write_davis

RECIPE = """based_on = "small"
appearance.network = { trunk = "deeplab-v1", rates = [2] }
motion.network.inputs = ["frame", "vectors"]
"""


def test_chained_stages_produce_weights_that_segment_accepts(run_cli, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(write_vgg(write_davis(tmp_path)))
    (tmp_path / "custom.toml").write_text(RECIPE)
    common = ["--recipe", "custom.toml", "--data", ".", "--steps", 2]
    backbone = ["--backbone", "."]
    streams = ["--appearance", "appearance/weights.safetensors", "--motion", "tuned/weights.safetensors"]
    for command in [
        ["train", "appearance", *common, *backbone, "-o", "appearance"],
        ["train", "motion", *common, "-o", "motion"],
        ["train", "motion", *common, "--from", "motion/weights.safetensors", "-o", "tuned"],
        ["train", "memory", *common, *backbone, *streams, "-o", "memory"],
        [
            "segment",
            clip,
            *backbone,
            "--weights",
            "memory/weights.safetensors",
            "--threads",
            1,
            "-o",
            "masks",
        ],
    ]:
        exit_code, _, stderr = run_cli(*command)
        assert exit_code == 0, stderr
    assert len(list((tmp_path / "masks").glob("*.png"))) == 12


def test_missing_dataset_prints_one_line_and_creates_no_output_directory(run_cli, tmp_path):
    exit_code, _, stderr = run_cli("train", "motion", "--data", tmp_path / "missing", "-o", tmp_path / "run")
    assert exit_code and stderr.count("\n") == 1 and "missing: expected" in stderr
    assert not (tmp_path / "run").exists()
