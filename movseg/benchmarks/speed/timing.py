"""Runs `movseg` commands in subprocesses and measures their resource usage."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from movseg.errors import MovsegError
from movseg.segmentation.settings import Settings

T = TypeVar("T")

# -P prevents importing a `movseg` package from the working directory.
PROFILED_COMMAND = [sys.executable, "-P", "-m", "movseg.benchmarks.speed.profiled_command"]
WARM_UP_FRAME_COUNT = 8

StepCallback = Callable[[str], None]
"""Receives a description of each step before it starts."""


@dataclass(frozen=True, kw_only=True)
class ProcessUsage:
    seconds: float
    """Wall time from start to exit."""
    cpu_seconds: float
    section_cpu_seconds: dict[str, float]
    peak_memory_bytes: int | None

    @property
    def busy_core_count(self) -> float:
        return self.cpu_seconds / self.seconds

    @property
    def section_fractions(self) -> dict[str, float]:
        """Each profiled section's fraction of the CPU time in descending order, then the remainder."""
        sections = sorted(self.section_cpu_seconds.items(), key=lambda item: -item[1])
        fractions = {name: seconds / self.cpu_seconds for name, seconds in sections}
        return {**fractions, "other": max(0.0, 1 - sum(fractions.values()))}


def time_command(
    arguments: Sequence[str],
    input_path: Path,
    output_directory: Path,
    environment: Mapping[str, str] | None = None,
) -> ProcessUsage:
    """Run `movseg ARGUMENTS --output OUTPUT_DIRECTORY INPUT_PATH`, with additional environment variables.

    Raises:
        MovsegError: If the exit code is not 0. The message includes the command's stderr.
    """
    usage_path = output_directory.with_name(f"{output_directory.name}-usage.json")
    command = [
        *PROFILED_COMMAND,
        str(usage_path),
        *arguments,
        f"--output={output_directory}",
        "--",
        str(input_path),
    ]
    start_time = time.perf_counter()
    process = subprocess.run(
        command, env={**os.environ, **(environment or {})}, capture_output=True, text=True, errors="replace"
    )
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise MovsegError(
            f"the timed command exited with code {process.returncode}: {process.stderr.strip()}"
        )
    return ProcessUsage(seconds=seconds, **json.loads(usage_path.read_text()))


def format_segment_arguments(settings: Settings) -> list[str]:
    """Return the arguments of a `segment` command that uses `settings`."""
    options = {
        "--preset": settings.preset,
        "--refine": settings.refine,
        "--threshold": settings.threshold,
        "--device": settings.device,
        "--threads": settings.threads,
        "--weights": settings.weights,
        "--backbone": settings.backbone,
        "--flow": settings.flow,
        "--checkpoint": settings.checkpoint,
        "--flow-from": settings.flow_from,
    }
    return ["segment", *(f"{option}={value}" for option, value in options.items() if value is not None)]


def call_in_subprocess(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that needs much memory: on Linux, a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()
