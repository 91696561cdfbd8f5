import subprocess
import sys

import pytest


def test_flow_prints_summary(run_cli, clip, tmp_path):
    exit_code, stdout, stderr = run_cli("flow", clip, "-o", tmp_path / "[red]")
    assert (exit_code, stderr) == (0, "")
    assert stdout.startswith("Flow between 12 frames; full saturation is ")
    assert stdout.endswith(f"Results in {tmp_path / '[red]'}\n")


def test_flow_writes_only_files_between_start_and_end(run_cli, clip, tmp_path):
    assert run_cli("flow", clip, "-o", tmp_path / "out", "--start", "4", "--end", "0.28s")[0] == 0
    assert sorted(path.name for path in tmp_path.glob("out/*.flo")) == ["00004.flo", "00005.flo"]


def test_flow_processes_damaged_input_with_warning_and_exit_code_3(run_cli, damaged_clip, tmp_path):
    exit_code, stdout, stderr = run_cli("flow", damaged_clip, "-o", tmp_path / "out")
    assert exit_code == 3
    assert "input damaged" in stdout
    assert stderr.startswith(f"warning: {damaged_clip}: ")
    assert 3 < len(list((tmp_path / "out").glob("*.flo"))) < 11


@pytest.mark.parametrize(
    ("options", "expected_exit_code", "message"),
    [
        (["--backend", "raft"], 2, "'ldof'"),
        (["--checkpoint", "a.ckpt"], 2, "dis takes no checkpoint"),
        (["--start", "5", "--end", "2"], 2, "must come after"),
        (["--start", "50"], 4, "has no frames from frame 50"),
        (["a.png", "b.png"], 2, "expected one video"),
        (["--backend", "flownet2"], 6, "error: flownet2 requires a checkpoint"),
        (["--flow-from", "missing"], 4, "error: missing: No such file"),
    ],
)
def test_flow_rejects_invalid_options_and_writes_nothing(
    run_cli, clip, tmp_path, options, expected_exit_code, message
):
    exit_code, _, stderr = run_cli("flow", clip, "-o", tmp_path / "out", *options)
    assert exit_code == expected_exit_code
    assert message in stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("backend", ["dis", "epic"])
def test_opencv_backends_do_not_import_torch(clip, tmp_path, backend):
    script = "import sys; sys.modules['torch'] = None; from movseg.cli.app import main; main()"
    command = [sys.executable, "-c", script, "flow", clip, "-o", tmp_path / "out", "--backend", backend]
    assert subprocess.run(command, capture_output=True, text=True).stdout.startswith("Flow between 12 frames")


def test_segment_passes_flow_backend_to_segmenter(run_cli, fake_segmenters, clip, tmp_path):
    assert run_cli("segment", clip, "-o", tmp_path / "out", "--flow", "epic")[0] == 0
    assert fake_segmenters[0].settings.flow == "epic"


def test_segment_rejects_flow_from_with_several_inputs(run_cli, fake_segmenters, clip, tmp_path):
    exit_code, _, stderr = run_cli("segment", clip, "b.mp4", "-o", tmp_path / "out", "--flow-from", tmp_path)
    assert exit_code == 2
    assert "--flow-from" in stderr


def test_segment_with_another_flow_backend_is_another_run(run_cli, fake_segmenters, clip, tmp_path):
    run_cli("segment", clip, "-o", tmp_path / "out")
    exit_code, _, stderr = run_cli("segment", clip, "-o", tmp_path / "out", "--flow", "epic")
    assert exit_code == 5
    assert "different flow" in stderr
