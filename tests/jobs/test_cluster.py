import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from movseg.errors import SetupError
from movseg.jobs.segment import segment_files
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange
from tests.clips import make_moving_square, read_clip, write_clip
from tests.jobs.helpers import PROJECT_ROOT, read_output_files, wait_until

distributed = pytest.importorskip("distributed")

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
WORKER_SCRIPT = f"""
import asyncio, sys
from distributed import Worker
from movseg.segmentation import factory
from tests.fakes import FakeSegmenter

def load_segmenter(settings):
    print("loaded", flush=True)
    return FakeSegmenter(settings)

async def run_worker():
    async with Worker(sys.argv[1], nthreads=1, local_directory=sys.argv[2], **{LOOPBACK}) as worker:
        await worker.finished()

factory.load_segmenter = load_segmenter
asyncio.run(run_worker())
"""


def run_batch(output, **options):
    results = segment_files([Path("clips")], Path(output), Settings(), FrameRange(), **options)
    return [str(result).replace(output, "") for result in results]


def test_cluster_results_match_a_local_run_when_a_worker_is_killed(tmp_path, monkeypatch, fake_segmenters):
    monkeypatch.chdir(tmp_path)
    Path("clips").mkdir()
    for frame_count in range(9, 13):
        write_clip(Path(f"clips/{frame_count}.mp4"), make_moving_square(frame_count))
    Path("clips/empty.mp4").touch()
    with ExitStack() as stack:
        executor = stack.enter_context(ThreadPoolExecutor(1))
        cluster = stack.enter_context(
            distributed.LocalCluster(
                n_workers=0,
                protocol="tcp",
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs=LOOPBACK,
            )
        )
        blocked_worker, healthy_worker = workers = [
            subprocess.Popen(
                [sys.executable, "-c", WORKER_SCRIPT, cluster.scheduler_address, tmp_path / "dask"],
                cwd=PROJECT_ROOT,
                env=os.environ | {"BLOCK_AT_FRAME": block_at_frame},
                stdout=subprocess.PIPE,
                text=True,
            )
            for block_at_frame in ("6", "never")
        ]
        for worker in workers:
            stack.enter_context(worker)
            stack.callback(worker.kill)
        wait_until(lambda: len(cluster.scheduler.workers) == 2, blocked_worker)
        remote = executor.submit(run_batch, "remote", cluster_address=cluster.scheduler_address)
        assert [blocked_worker.stdout.readline(), blocked_worker.stdout.readline()] == [
            "loaded\n",
            "blocked\n",
        ]
        blocked_worker.kill()
        assert remote.result(120) == run_batch("local")
        healthy_worker.kill()
        assert healthy_worker.stdout.read() == "loaded\n"
    assert read_output_files("remote") == read_output_files("local")
    assert len(read_output_files("remote")) == 42 + 4 * 4 + 1


def test_unreachable_scheduler_raises_setup_error(clip, tmp_path, monkeypatch):
    monkeypatch.setattr("movseg.jobs.cluster.CONNECT_TIMEOUT_SECONDS", 0.1)
    with socket.socket() as closed, pytest.raises(SetupError, match="no Dask scheduler responds"):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        next(segment_files([clip], tmp_path / "out", Settings(), FrameRange(), cluster_address=address))


def test_one_clip_is_split_among_the_workers_of_a_cluster(tmp_path, monkeypatch, fake_segmenters):
    monkeypatch.setattr("movseg.jobs.cluster.ClusterWorkers.min_chunk_frames", 1)
    path = write_clip(tmp_path / "long.mp4", make_moving_square(25) * 4)
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
        protocol="tcp",
        host="127.0.0.1",
    ) as cluster:
        for name, address in (("local", None), ("remote", cluster.scheduler_address)):
            list(segment_files([path], tmp_path / name, Settings(), FrameRange(), cluster_address=address))
    assert len(read_clip(tmp_path / "remote/overlay.mp4")[0]) == 100
    assert (tmp_path / "remote/overlay.mp4").read_bytes() != (tmp_path / "local/overlay.mp4").read_bytes()
    encoded_names = dict.fromkeys(["mask.mp4", "overlay.mp4", "report.json"])
    assert (
        read_output_files(tmp_path / "remote") | encoded_names
        == read_output_files(tmp_path / "local") | encoded_names
    )
