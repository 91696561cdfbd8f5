import json
import signal
import subprocess

import numpy as np
import pytest

import movseg
from tests.clips import make_moving_square, read_clip, write_clip
from tests.datasets.layouts import write_davis
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import load_report, posix_only, start_cli, wait_until
from tests.video.test_live import disable_proxy, serve_http, shorten_reconnect_timeout  # noqa: F401


def load_verified_report(output):
    """Return the report after checking that the masks and both videos agree with it."""
    report = load_report(output)
    indices = [frame["index"] for frame in report["frames"]]
    assert report["complete"]
    assert sorted(int(path.stem) for path in output.glob("*.png")) == indices
    for video in ("mask.mp4", "overlay.mp4"):
        assert read_clip(output / video)[1] == pytest.approx(np.array(indices) / 25, abs=1e-3)
    return report


@posix_only
@pytest.mark.parametrize("ending", ["close", "SIGINT", "SIGTERM", "SIGHUP"])
def test_live_pipe_writes_masks_while_open_and_complete_videos_at_the_end(tmp_path, ending):
    data = write_clip(tmp_path / "a.ts", make_moving_square(30)).read_bytes()
    output = tmp_path / "out"
    with start_cli("segment", "-", "--live", "-o", output, stdin=subprocess.PIPE) as process:
        process.stdin.write(data)
        process.stdin.flush()
        wait_until(lambda: any(output.glob("*.png")), process)
        process.stdin.close() if ending == "close" else process.send_signal(getattr(signal, ending))
        assert (process.wait(60), process.stderr.read()) == (0, b"")
        line = process.stdout.read().decode()
    report = load_verified_report(output)
    assert f"live, {report['dropped_frames']} more dropped" in line
    assert report["input"]["name"] == "standard input"
    if ending == "close":
        assert report["summary"]["frames"] + report["dropped_frames"] == 30


def test_live_url_credentials_reach_no_message_or_file(run_cli, tmp_path, fake_segmenters):
    output = tmp_path / "out"
    with serve_http(write_clip(tmp_path / "a.ts", make_moving_square(12)).read_bytes()) as (url, _):
        runs = [
            run_cli("segment", url, "--live", "-o", output, "--export", "soft,objects,coco,events"),
            run_cli("segment", url, "--live", "-o", output),
            run_cli("segment", url, "-o", output),
            run_cli("segment", url, url, "--live", "-o", output),
        ]
    assert [exit_code for exit_code, _, _ in runs] == [0, 5, 4, 2]
    assert "holds the results of another run" in runs[1][2]
    assert runs[2][2].endswith("a URL can be read only with --live\n")
    assert load_verified_report(output)["input"]["name"].startswith("http stream from 127.0.0.1:")
    written = b"".join(path.name.encode() + path.read_bytes() for path in output.rglob("*") if path.is_file())
    assert "hunter2" not in str(runs) + str(written)


def test_live_frame_range_keeps_source_indices(run_cli, clip, tmp_path, fake_segmenters):
    assert run_cli("segment", clip, "--live", "-o", tmp_path / "out", "--start", "4", "--end", "6")[0] == 0
    assert [frame["index"] for frame in load_verified_report(tmp_path / "out")["frames"]] == [4, 5]


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("- ", 4, "only with --live"),
        ("- --live --export cutout", 2, "cutout needs every frame"),
        ("- --live --cluster x", 2, "neither --cluster"),
        ("absent.ts --live", 4, "absent.ts: No such file"),
    ],
)
def test_live_rejects_incompatible_options(run_cli, tmp_path, fake_segmenters, options, exit_code, message):
    actual_code, _, stderr = run_cli("segment", *options.split(), "-o", tmp_path / "out")
    assert (actual_code, message in stderr, fake_segmenters, (tmp_path / "out").exists()) == (
        exit_code,
        True,
        [],
        False,
    )


def test_bench_live_scores_every_frame(run_cli, tmp_path, fake_segmenters, monkeypatch):
    monkeypatch.setattr(FakeSegmenter, "run_live", FakeSegmenter.run)
    monkeypatch.delattr(FakeSegmenter, "run")
    root, file = write_davis(tmp_path / "DAVIS"), tmp_path / "live.json"
    assert run_cli("bench", "davis", root, "--live", "--sequence", "cows", "--json", file)[0] == 0
    assert (json.loads(file.read_text())["live"], fake_segmenters[0].seen_indices) == (True, [0, 1, 2, 3])


def test_python_api_supports_live_mode(clip, fake_segmenters):
    for video in (clip, make_moving_square(6)):
        results = list(movseg.segment(video, live=True, end=6))
        assert (results[0].index, results[-1].index) == (0, 5)
        assert results[-1].mask.sum() == 144
    with pytest.raises(
        movseg.InputError, match=r"^rtsp stream from cam: a URL can be read only with live=True"
    ):
        movseg.segment("rtsp://admin:secret@cam/")
    with pytest.raises(ValueError, match="requires live=True"):
        movseg.segment(0)


@posix_only
def test_killed_live_run_leaves_readable_videos_and_tables(tmp_path):
    data = write_clip(tmp_path / "a.ts", make_moving_square(100)).read_bytes()
    output = tmp_path / "out"
    with start_cli(
        "segment", "-", "--live", "-o", output, "--export", "objects,events", stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(data)
        process.stdin.flush()
        wait_until(lambda: any(int(path.stem) >= 75 for path in output.glob("*.png")), process)
        process.kill()
    for name in ("mask.mp4", "overlay.mp4"):
        assert read_clip(output / name)[1][-1] >= 1
    assert int((output / "objects.csv").read_text().splitlines()[-1].split(",")[0]) >= 25
    assert (output / "events.csv").read_text().startswith("event,start_seconds")


def test_live_source_that_fails_leaves_complete_outputs_and_an_error(
    run_cli, tmp_path, fake_segmenters, monkeypatch
):
    monkeypatch.setattr("movseg.video.stream.READ_TIMEOUT_SECONDS", 1)
    data = write_clip(tmp_path / "a.ts", make_moving_square(30)).read_bytes()
    with serve_http(data, then_stall=True) as (url, _):
        exit_code, _, stderr = run_cli("segment", url, "--live", "-o", tmp_path / "out")
    assert (exit_code, "the results up to that point are in" in stderr) == (4, True)
    assert load_verified_report(tmp_path / "out")["losses"]
