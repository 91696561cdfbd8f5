import logging
import os
import signal
import threading
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from movseg.errors import SetupError
from movseg.segmentation.settings import Settings
from tests.clips import make_moving_square, write_clip, write_image_directory
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import (
    load_report,
    paint_mask,
    posix_only,
    read_output_files,
    read_summary,
    start_cli,
    wait_until,
)


def test_segment_prints_findings_device_and_output_directory(run_cli, clip, tmp_path, fake_segmenters):
    output = tmp_path / "[bold] 100% видео"
    line = f"Motion in 12 of 12 frames, up to 10.5% of the frame (on cpu). Results in {output}\n"
    assert run_cli("segment", clip, "-o", output) == (0, line, "")
    assert run_cli("segment", clip, "-o", output) == (0, line.replace("cpu", "cpu, finished earlier"), "")
    assert run_cli("segment", clip, "-o", output, "--quiet") == (0, "", "")


def test_segment_reports_a_static_video(run_cli, tmp_path, fake_segmenters):
    path = write_clip(tmp_path / "dark.mp4", [np.zeros((48, 64, 3), np.uint8)])
    assert run_cli("segment", path, "-o", tmp_path / "out")[1].startswith("Nothing moves in 1 frame (")


def test_options_reach_the_settings_and_the_frame_range(run_cli, clip, tmp_path, fake_segmenters):
    options = (
        "--preset fast --refine none --device cpu --threads 3 --weights w --backbone b --start 2 --end 0.16s"
    )
    assert run_cli("segment", clip, "-o", tmp_path / "out", *options.split())[0] == 0
    assert fake_segmenters[0].settings == Settings(
        preset="fast", refine="none", device="cpu", threads=3, weights="w", backbone="b"
    )
    assert fake_segmenters[0].seen_indices == [2, 3]


@pytest.mark.parametrize("data", [None, b"", b"not a video"])
def test_invalid_input_fails_with_one_line_before_loading_or_writing(
    run_cli, tmp_path, fake_segmenters, data
):
    path = tmp_path / "[red]bad.mp4"
    if data is not None:
        path.write_bytes(data)
    exit_code, stdout, stderr = run_cli("segment", path, "-o", tmp_path / "out")
    assert (exit_code, stdout, stderr.count("\n"), fake_segmenters) == (4, "", 1, [])
    assert stderr.startswith(f"error: {path}: ")
    assert not (tmp_path / "out").exists()


def test_invalid_start_is_a_usage_error(run_cli, clip, tmp_path):
    exit_code, _, stderr = run_cli("segment", clip, "-o", tmp_path / "out", "--start", "soon")
    assert exit_code == 2
    assert "'soon' is neither" in stderr


def test_setup_error_ends_a_batch_and_creates_no_directory(
    run_cli, clip, damaged_clip, tmp_path, monkeypatch
):
    def fail_to_load(settings):
        raise SetupError("no CUDA device")

    monkeypatch.setattr("movseg.segmentation.factory.load_segmenter", fail_to_load)
    assert run_cli("segment", clip, damaged_clip, "-o", tmp_path / "out") == (
        6,
        "",
        "error: no CUDA device\n",
    )
    assert not (tmp_path / "out").exists()


def test_exit_code_is_the_highest_of_the_batch(run_cli, clip, damaged_clip, tmp_path, fake_segmenters):
    exit_code, stdout, stderr = run_cli("segment", damaged_clip, "-o", tmp_path / "one")
    assert exit_code == 3
    assert "input damaged" in stdout
    assert stderr.startswith(f"warning: {damaged_clip}: the file is cut short")
    exit_code, stdout, _ = run_cli(
        "segment", tmp_path / "absent.mp4", damaged_clip, clip, "-o", tmp_path / "all"
    )
    assert (exit_code, stdout.splitlines()[-1]) == (
        4,
        f"3 inputs: 1 done, 1 damaged, 1 failed. See {tmp_path / 'all/summary.csv'}",
    )


def test_unencodable_path_is_escaped_on_stdout(clip, tmp_path):
    process = start_cli("segment", clip, "-o", tmp_path / "図", env={"PYTHONIOENCODING": "cp1252"})
    assert process.communicate()[0].rstrip().endswith(rb"\u56f3")
    assert process.returncode == 0


def test_version_and_help_are_printed(run_cli):
    assert run_cli("--version") == (0, f"movseg {version('movseg')}\n", "")
    assert "--install-completion" in run_cli("--help")[1]
    assert "  movseg segment clip.mp4 -o masks " in run_cli("segment", "--help")[1]


@posix_only
@pytest.mark.parametrize(
    ("name", "exit_code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129), ("SIGKILL", -9)]
)
def test_repeated_command_resumes_after_a_signal(run_cli, clip, tmp_path, fake_segmenters, name, exit_code):
    run_cli("segment", clip, "-o", tmp_path / "uninterrupted")
    command = "segment", clip, "-o", (output := tmp_path / "out")
    # A test run in the background inherits an ignored SIGINT.
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with start_cli(*command, env={"BLOCK_AT_FRAME": "6"}, preexec_fn=restore_sigint) as process:
        assert process.stdout.readline() == b"blocked\n"
        wait_until((output / "00005.png").exists, process)
        assert run_cli(*command) == (
            5,
            "",
            f"error: {output}: another movseg run is writing to this directory\n",
        )
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == exit_code
    assert sorted(read_output_files(output)) == [*(f"0000{index}.png" for index in range(6)), "report.json"]
    assert run_cli(*command)[0] == 0
    assert fake_segmenters[-1].seen_indices == list(range(4, 12))
    assert read_output_files(output) == read_output_files(tmp_path / "uninterrupted")
    assert {path.name for path in (output / ".movseg").iterdir()} == {"lock", "report-copy", "input-location"}


@posix_only
def test_repeated_command_resumes_after_a_write_error(run_cli, tmp_path, fake_segmenters):
    import resource

    path = write_clip(tmp_path / "clip.mp4", make_moving_square(6, (320, 240)))
    run_cli("segment", path, "-o", tmp_path / "uninterrupted")
    command = "segment", path, "-o", (output := tmp_path / "out")
    process = start_cli(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
    assert process.communicate()[1].decode() == f"error: {output / 'overlay.mp4'}: File too large\n"
    assert process.returncode == 5
    assert not (output / "overlay.mp4").exists()
    assert not load_report(output)["complete"]
    assert run_cli(*command)[0] == 0
    assert read_output_files(output) == read_output_files(tmp_path / "uninterrupted")


@posix_only
def test_progress_bar_shows_the_file_name_literally(clip, tmp_path):
    master_fd, slave_fd = os.openpty()
    path = clip.rename(tmp_path / "[red]a.mp4")
    start_cli("segment", path, "-o", tmp_path / "out", stderr=slave_fd, env={"TERM": "xterm"}).communicate()
    os.close(slave_fd)
    with open(master_fd, "rb") as terminal:  # noqa: PTH123
        terminal_text = terminal.read1().decode(errors="replace")
    assert all(part in terminal_text for part in ("[red]a.mp4", "/12", "frames/s"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", ""], "after -o, got an empty string"),
        (["--output="], "got an empty string"),
        (["-o", "out", "--export", "soft", "coco"], "'coco' does not exist"),
        (["-o", "out", "--keep", "2", "5"], "'5' does not exist"),
        (["-o", "out", "--keep", "dog"], "person"),
        (["-o", "out", "--rate", "fast"], "--rate"),
        (["-o", "out", "--threshold", "50"], "0.99"),
        (["-o", "out", "--include", "3"], "include"),
    ],
)
def test_usage_error_comes_before_any_work(
    run_cli, clip, tmp_path, monkeypatch, fake_segmenters, arguments, message
):
    monkeypatch.chdir(tmp_path)
    exit_code, _, stderr = run_cli("segment", clip, *arguments)
    assert (exit_code, fake_segmenters, list(tmp_path.iterdir())) == (2, [], [clip])
    assert message in stderr


def test_unknown_id_is_a_usage_error_that_lists_the_ids(run_cli, clip, tmp_path, fake_segmenters):
    exit_code, _, stderr = run_cli("segment", clip, "-o", tmp_path / "out", "--keep", "7")
    assert (exit_code, stderr) == (2, "error: keep: no track has the id 7; the ids are 1 (other)\n")


def test_click_outside_the_frame_fails_before_any_work(run_cli, clip, tmp_path, fake_segmenters):
    assert run_cli("segment", clip, "-o", tmp_path / "out", "--include", "2:500,5")[0] == 4
    assert (fake_segmenters, (tmp_path / "out").exists()) == ([], False)


def test_overwrite_prints_the_backup_directory(run_cli, clip, tmp_path, fake_segmenters):
    run_cli("segment", clip, "-o", output := tmp_path / "out")
    paint_mask(output / "00001.png", np.s_[:4])
    stderr = run_cli("segment", clip, "-o", output, "--overwrite", "--quiet")[2]
    assert stderr.startswith("warning: ")
    assert (Path(stderr.split(" backed up in ")[1].strip()) / "00001.png").exists()


def test_guessed_rate_is_reported_until_it_is_stated(run_cli, tmp_path, fake_segmenters):
    frames = write_image_directory(tmp_path / "in", make_moving_square(3))
    assert "--rate" in run_cli("segment", frames, "-o", tmp_path / "guessed")[2]
    assert load_report(tmp_path / "guessed")["input"]["is_rate_guessed"]
    assert run_cli("segment", frames, "-o", tmp_path / "stated", "--rate", "2")[::2] == (0, "")
    assert [frame["time_seconds"] for frame in load_report(tmp_path / "stated")["frames"]] == [0, 0.5, 1]


@posix_only
def test_sigkill_leaves_a_true_summary(clip, tmp_path):
    short_clip = write_clip(tmp_path / "short.mp4", make_moving_square(2))
    output = tmp_path / "out"
    with start_cli("segment", clip, short_clip, "-o", output, env={"BLOCK_AT_FRAME": "6"}) as process:
        wait_until(
            lambda: (output / "summary.csv").exists() and ("done",) in read_summary(output, "status"), process
        )
        process.kill()
    assert read_summary(output, "input", "status") == [("clip.mp4", "waiting"), ("short.mp4", "done")]


@posix_only
def test_sigterm_cancels_a_batch_and_finalizes_its_summary(
    run_cli, clip, tmp_path, fake_segmenters, monkeypatch
):
    command = (
        "segment",
        clip,
        write_clip(tmp_path / "short.mp4", make_moving_square(2)),
        "-o",
        tmp_path / "out",
    )
    run_cli(*command)
    cancel_event = threading.Event()

    def terminate_process(self, frame):
        if frame.index == 3:
            os.kill(os.getpid(), signal.SIGTERM)
            assert cancel_event.wait(60)

    monkeypatch.setattr("movseg.jobs.batch.Event", lambda: cancel_event)
    monkeypatch.setattr(FakeSegmenter, "on_frame", terminate_process)
    assert run_cli(*command, "--overwrite")[0] == 143
    assert read_summary(tmp_path / "out", "input", "status", "frames")[0] == ("clip.mp4", "waiting", "")


def test_model_options_ignore_letter_case(run_cli, clip, tmp_path, fake_segmenters):
    arguments = "--preset FAST --device CPU --refine None".split()  # noqa: SIM905
    assert run_cli("segment", clip, "-o", tmp_path / "out", *arguments)[0] == 0
    settings = fake_segmenters[0].settings
    assert (settings.preset, settings.device, settings.refine) == ("fast", "cpu", "none")


def test_debug_option_prints_debug_records(run_cli, clip, tmp_path, fake_segmenters, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "movseg")  # Restores the level after the test.
    logger = logging.getLogger("movseg.fake")
    monkeypatch.setattr("tests.fakes.FakeSegmenter.on_frame", lambda _, frame: logger.debug(frame.name))
    assert run_cli("segment", clip, "-o", tmp_path / "plain")[2] == ""
    assert run_cli("--debug", "segment", clip, "-o", tmp_path / "out")[2].startswith("debug: 00000\n")
