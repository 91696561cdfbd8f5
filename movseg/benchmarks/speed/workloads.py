"""Time and memory of the workloads that the throughput benchmark does not cover."""

import logging
import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from movseg.benchmarks import WorkloadName
from movseg.benchmarks.speed.encoder_floor import measure_encoder_cpu_seconds
from movseg.benchmarks.speed.throughput import REFERENCE_FRAME_COUNT, REFERENCE_SIZE
from movseg.benchmarks.speed.timing import (
    WARM_UP_FRAME_COUNT,
    ProcessUsage,
    StepCallback,
    call_in_subprocess,
    format_segment_arguments,
    time_command,
)
from movseg.benchmarks.speed.timing_clip import TimingScene, write_looped_clip, write_timing_clip
from movseg.concurrency import get_cpu_count
from movseg.errors import SetupError
from movseg.export.masks import get_mask_filename
from movseg.extras import require_extra
from movseg.flow.io import read_flow
from movseg.segmentation.settings import Settings
from movseg.storage.hashing import compute_file_sha256
from movseg.storage.report import read_report
from movseg.video.frame import DEFAULT_FRAME_RATE, format_frame_name
from movseg.video.source import open_source

EXPORT_GROUPS = {"cutout": "cutout", "annotations": "objects,coco,colmap,soft"}
SHORT_RUN_FRAME_COUNT = 10
MEMORY_LENGTH_FACTOR = 3
"""The long clip of the `memory` workload has this many times the frames of the short one."""

Measurements = dict[str, float]
"""Keyed by JSON key. Flags are bools."""


@dataclass(frozen=True, kw_only=True)
class WorkloadConfig:
    """The generated inputs. Sizes are (width, height)."""

    sd_size: tuple[int, int] = REFERENCE_SIZE
    hd_size: tuple[int, int] = (1920, 1080)
    uhd_size: tuple[int, int] = (3840, 2160)
    long_frame_count: int = REFERENCE_FRAME_COUNT
    export_frame_count: int = 100
    flow_frame_count: int = 30
    memory_frame_count: int = 300
    late_start_seconds: int = 600


DEFAULT_WORKLOAD_CONFIG = WorkloadConfig()


@dataclass(frozen=True)
class WorkloadRunner:
    """Generates inputs and times commands in a temporary directory."""

    directory: Path
    settings: Settings
    config: WorkloadConfig
    video_path: Path | None
    on_step: StepCallback

    def generate_clip(self, frame_count: int, size: tuple[int, int], repeat_count: int = 1) -> Path:
        """Return a timing clip that repeats `frame_count` frames `repeat_count` times. Clips are cached."""
        path = self.directory.parent / f"{size[0]}x{size[1]}-{frame_count}-{repeat_count}.mp4"
        if path.exists():
            return path
        if repeat_count > 1:
            write_looped_clip(self.generate_clip(frame_count, size), path, repeat_count)
        else:
            self.on_step(f"Generating {frame_count} frames of {size[0]}x{size[1]}")
            call_in_subprocess(write_timing_clip, path, frame_count, size)
        return path

    def get_long_clip(self) -> Path:
        return self.video_path or self.generate_clip(self.config.long_frame_count, self.config.sd_size)

    def time_segment(
        self,
        run_name: str,
        clip: Path,
        *options: str,
        thread_count: int | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> ProcessUsage:
        """Time `movseg segment`, with its outputs in `directory/run_name`."""
        self.on_step(f"Timing {self.directory.name}: {run_name}")
        settings = replace(self.settings, threads=thread_count or self.settings.threads)
        arguments = [*format_segment_arguments(settings), *options]
        return time_command(arguments, clip, self.directory / run_name, environment)

    def warm_up(self, run_name: str, clip: Path, *options: str) -> None:
        """Fill the caches that a `segment` run with `options` uses."""
        self.time_segment(f"{run_name}-warm-up", clip, *options, f"--end={WARM_UP_FRAME_COUNT}")

    def read_report(self, run_name: str) -> dict[str, Any]:
        return read_report(self.directory / run_name)

    def hash_masks(self, run_name: str) -> list[str]:
        names = [get_mask_filename(frame["name"]) for frame in self.read_report(run_name)["frames"]]
        return [compute_file_sha256(self.directory / run_name / name) for name in names]


def measure_late_start(runner: WorkloadRunner) -> Measurements:
    """Compare a short range late in a long file with the same number of frames at its start."""
    config = runner.config
    start_index = int(config.late_start_seconds * DEFAULT_FRAME_RATE)
    end_index = start_index + SHORT_RUN_FRAME_COUNT
    repeat_count = math.ceil(end_index / config.memory_frame_count)
    clip = runner.generate_clip(config.memory_frame_count, config.sd_size, repeat_count)
    early = runner.time_segment("early", clip, "--start=0", f"--end={SHORT_RUN_FRAME_COUNT}")
    end_seconds = float(end_index / DEFAULT_FRAME_RATE)
    late = runner.time_segment("late", clip, f"--start={config.late_start_seconds}s", f"--end={end_seconds}s")
    indices = [frame["index"] for frame in runner.read_report("late")["frames"]]
    return {
        "early_seconds": early.seconds,
        "late_seconds": late.seconds,
        "added_seconds": late.seconds - early.seconds,
        "indices_correct": indices == list(range(start_index, end_index)),
    }


def measure_first_run(runner: WorkloadRunner) -> Measurements:
    """Compare a run with an empty graph cache with the next run. The downloaded models stay cached."""
    from huggingface_hub.constants import HF_HUB_CACHE

    clip = runner.generate_clip(SHORT_RUN_FRAME_COUNT, runner.config.sd_size)
    cache_directory = runner.directory / "cache"
    environment = {
        "XDG_CACHE_HOME": str(cache_directory),
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": str(cache_directory),
        "HF_HUB_CACHE": HF_HUB_CACHE,
    }
    first = runner.time_segment("first", clip, environment=environment)
    second = runner.time_segment("second", clip, environment=environment)
    return {
        "first_seconds": first.seconds,
        "second_seconds": second.seconds,
        "added_seconds": first.seconds - second.seconds,
        "cache_bytes": sum(path.stat().st_size for path in cache_directory.rglob("*") if path.is_file()),
    }


def measure_exports(runner: WorkloadRunner) -> Measurements:
    """Compare runs with exports with a plain run, and with a plain run plus the encoders' time."""
    clip = runner.generate_clip(runner.config.export_frame_count, runner.config.hd_size)
    plain = runner.time_segment("plain", clip)
    plain_files = set(runner.read_report("plain")["files"])
    thread_count = runner.settings.threads or get_cpu_count()
    measurements = {"plain_seconds": plain.seconds}
    for name, exports in EXPORT_GROUPS.items():
        usage = runner.time_segment(name, clip, f"--export={exports}")
        files = set(runner.read_report(name)["files"]) - plain_files
        paths = [runner.directory / name / file for file in files]
        encoder_cpu_seconds = call_in_subprocess(measure_encoder_cpu_seconds, paths)
        floor_seconds = plain.seconds + encoder_cpu_seconds / thread_count
        measurements |= {
            f"{name}_seconds": usage.seconds,
            f"{name}_ratio": usage.seconds / plain.seconds,
            f"{name}_encoder_cpu_seconds": encoder_cpu_seconds,
            f"{name}_floor_ratio": usage.seconds / floor_seconds,
        }
    return measurements


def measure_flow(runner: WorkloadRunner) -> Measurements:
    """Time `movseg flow` with its default options, and score its files against the scene's true flow."""
    frame_count, size = runner.config.flow_frame_count, runner.config.hd_size
    clip = runner.generate_clip(frame_count, size)
    runner.on_step("Timing flow")
    usage = time_command(["flow"], clip, runner.directory / "flow")
    error_pixels = call_in_subprocess(compute_flow_error, runner.directory / "flow", frame_count, size)
    return {"seconds": usage.seconds, "cpu_seconds": usage.cpu_seconds, "error_pixels": error_pixels}


def compute_flow_error(flow_directory: Path, frame_count: int, size: tuple[int, int]) -> float:
    """Return the mean end-point error, in pixels, of the `.flo` files of a timing clip."""
    scene = TimingScene(size)
    errors = []
    for index in range(frame_count - 1):
        flow, _ = read_flow(flow_directory / f"{format_frame_name(index)}.flo")
        errors.append(np.linalg.norm(flow - scene.compute_flow(index), axis=2).mean())
    return fmean(errors)


def measure_memory(runner: WorkloadRunner) -> Measurements:
    """Measure the peak memory of a short and a long clip at each size, in one process."""
    config = runner.config
    measurements: Measurements = {}
    for size_name, size in (("480p", config.sd_size), ("4k", config.uhd_size)):
        for length_name, repeat_count in (("short", 1), ("long", MEMORY_LENGTH_FACTOR)):
            run_name = f"{size_name}_{length_name}"
            clip = runner.generate_clip(config.memory_frame_count, size, repeat_count)
            usage = runner.time_segment(run_name, clip, "--workers=1")
            if usage.peak_memory_bytes is None:
                raise SetupError("peak memory cannot be measured on this platform; select other cases")
            measurements[f"{run_name}_peak_memory_bytes"] = usage.peak_memory_bytes
    return measurements


def measure_thread_scaling(runner: WorkloadRunner) -> Measurements:
    """Compare one thread with all threads, on one long video."""
    clip = runner.get_long_clip()
    thread_count = runner.settings.threads or get_cpu_count()
    serial = runner.time_segment("serial", clip, thread_count=1)
    parallel = runner.time_segment("parallel", clip, thread_count=thread_count)
    return {"threads": thread_count, **_compare_parallel_run(runner, serial, parallel)}


def measure_worker_scaling(runner: WorkloadRunner) -> Measurements:
    """Compare one single-threaded Dask worker with several, on one long video and the loopback interface."""
    require_extra("cluster", "--case workers")

    from distributed import LocalCluster

    clip = runner.get_long_clip()
    worker_count = runner.settings.threads or get_cpu_count()
    usages = []
    for run_name, count in (("serial", 1), ("parallel", worker_count)):
        with LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            local_directory=str(runner.directory),
        ) as cluster:
            usages.append(
                runner.time_segment(run_name, clip, f"--cluster={cluster.scheduler_address}", thread_count=1)
            )
    return {"workers": worker_count, **_compare_parallel_run(runner, *usages)}


def measure_labels(runner: WorkloadRunner) -> Measurements:
    """Compare `--export objects --label` with a plain run."""
    clip = runner.get_long_clip()
    options = "--export=objects", "--label"
    runner.warm_up("labels", clip, *options)
    plain = runner.time_segment("plain", clip)
    labeled = runner.time_segment("labels", clip, *options)
    return {
        "plain_seconds": plain.seconds,
        "labels_seconds": labeled.seconds,
        "ratio": labeled.seconds / plain.seconds,
    }


WORKLOADS: dict[WorkloadName, Callable[[WorkloadRunner], Measurements]] = {
    "late-start": measure_late_start,
    "first-run": measure_first_run,
    "exports": measure_exports,
    "flow": measure_flow,
    "memory": measure_memory,
    "threads": measure_thread_scaling,
    "workers": measure_worker_scaling,
    "labels": measure_labels,
}


def measure_workloads(
    names: Iterable[WorkloadName],
    settings: Settings,
    video_path: Path | None = None,
    on_step: StepCallback = lambda description: None,
    config: WorkloadConfig = DEFAULT_WORKLOAD_CONFIG,
) -> dict[str, Any]:
    """Run the named workloads with a warm model cache, and return the results as JSON values.

    Args:
        video_path: Replaces the generated clip of `threads`, `workers` and `labels`.
    """
    if video_path:
        open_source(video_path)
    cases = {}
    with TemporaryDirectory(prefix="movseg-workloads-") as root:
        runner = WorkloadRunner(Path(root, "setup"), settings, config, video_path, on_step)
        runner.directory.mkdir()
        runner.warm_up("model", runner.generate_clip(SHORT_RUN_FRAME_COUNT, config.sd_size))
        report = runner.read_report("model-warm-up")
        for name in dict.fromkeys(names):
            runner = replace(runner, directory=Path(root, name))
            runner.directory.mkdir()
            cases[name] = WORKLOADS[name](runner)
            shutil.rmtree(runner.directory)
    return {
        **{key: report[key] for key in ("settings", "flow", "device", "weights_sha256")},
        "threads": settings.threads or get_cpu_count(),
        "video": str(video_path) if video_path else None,
        "cases": cases,
    }


def _compare_parallel_run(
    runner: WorkloadRunner, serial: ProcessUsage, parallel: ProcessUsage
) -> Measurements:
    return {
        "serial_seconds": serial.seconds,
        "parallel_seconds": parallel.seconds,
        "speedup": serial.seconds / parallel.seconds,
        "masks_identical": runner.hash_masks("serial") == runner.hash_masks("parallel"),
    }
