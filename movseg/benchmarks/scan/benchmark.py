"""Runs `movseg scan`, DVR-Scan, the decoder alone and `movseg segment` as processes on the same videos."""

import csv
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from movseg.benchmarks.scan.clips import CONDITIONS, write_condition_clip
from movseg.benchmarks.scan.metrics import TimeSpan, compare_events
from movseg.benchmarks.speed.timing import StepCallback, time_command
from movseg.datasets.duts import read_duts
from movseg.errors import MovsegError, SetupError, translate_os_errors
from movseg.scanning.tables import EVENTS_FILE_NAME
from movseg.video.source import open_source

DECODE_SCRIPT = """
import sys
from pathlib import Path
from movseg.video.file import VideoFile
for _ in VideoFile(Path(sys.argv[1])).iter_lazy_frames():
    pass
"""
UNPADDED_OPTION = "--pad-seconds=0"
"""Padding would let two events overlap that share no frame with motion."""
TOTAL_KEYS = ("reference_count", "matched_count", "aligned_count", "extra_count")
_TIMECODE_PATTERN = re.compile(r"\d+:\d\d:\d\d\.\d+")


@dataclass(frozen=True)
class BenchmarkVideo:
    """`is_empty` states that nothing moves in it, so that every event is false."""

    path: Path
    name: str
    is_empty: bool


def run_scan_comparison(
    videos: Sequence[BenchmarkVideo],
    *,
    duts_root: Path | None,
    dvr_scan_path: Path | None,
    measures_recall: bool,
    weights_path: Path | None,
    on_step: StepCallback,
) -> dict[str, Any]:
    """Return the measurements of each video, and their totals, as JSON values.

    Args:
        videos: The videos to measure.
        duts_root: The `DUTS-TE` directory, from which two clips of each of `CONDITIONS` are generated.
        dvr_scan_path: DVR-Scan's executable. None omits it.
        measures_recall: Whether to compare with `segment --export events` on the videos that are not empty.
        weights_path: Weights to use instead of the packaged ones.
        on_step: Receives a description of each step.
    """
    for video in videos:
        open_source(video.path)
    options = [UNPADDED_OPTION, *([f"--weights={weights_path}"] if weights_path else [])]
    with TemporaryDirectory(prefix="movseg-bench-") as directory_name:
        directory = Path(directory_name)
        videos = [*videos, *(_generate_videos(duts_root, directory, on_step) if duts_root else ())]
        rows = []
        for index, video in enumerate(videos):
            on_step(f"Scanning {video.name}")
            if index == 0:  # Fills the graph cache and the file cache.
                time_command(
                    ["segment", "--export=events", "--end=2", *options], video.path, directory / "warm-up"
                )
            rows.append(
                _measure_video(video, directory / str(index), options, dvr_scan_path, measures_recall)
            )
    empty_rows = [row for row in rows if row["is_empty"]]
    totals = {key: sum(row[key] for row in rows if key in row) for key in TOTAL_KEYS}
    totals["false_event_count"] = sum(row["event_count"] for row in empty_rows)
    if dvr_scan_path:
        totals["dvr_scan_false_event_count"] = sum(row["dvr_scan_event_count"] for row in empty_rows)
    return {"videos": rows, "totals": totals}


def _generate_videos(duts_root: Path, directory: Path, on_step: StepCallback) -> list[BenchmarkVideo]:
    samples = read_duts(duts_root, "TE")
    videos = []
    for condition in CONDITIONS:
        on_step(f"Generating {condition}")
        for is_empty in (True, False):
            name = f"{condition}-{'empty' if is_empty else 'passages'}"
            videos.append(BenchmarkVideo(directory / f"{name}.mp4", name, is_empty))
            write_condition_clip(videos[-1].path, samples, condition, is_empty=is_empty)
    return videos


def _measure_video(
    video: BenchmarkVideo,
    directory: Path,
    options: list[str],
    dvr_scan_path: Path | None,
    measures_recall: bool,
) -> dict[str, Any]:
    directory.mkdir()
    usage = time_command(["scan", *options], video.path, directory / "scan")
    spans = _read_event_spans(directory / "scan")
    row = {
        "name": video.name,
        "is_empty": video.is_empty,
        "event_count": len(spans),
        "seconds": usage.seconds,
        "cpu_seconds": usage.cpu_seconds,
        "peak_memory_bytes": usage.peak_memory_bytes,
        "decode_seconds": _time_process([sys.executable, "-P", "-c", DECODE_SCRIPT, video.path])[0],
    }
    if dvr_scan_path:
        command = [str(dvr_scan_path), "--input", str(video.path.absolute()), "--scan-only", "--quiet"]
        row["dvr_scan_seconds"], output = _time_process(command)
        row["dvr_scan_event_count"] = len(_TIMECODE_PATTERN.findall(output)) // 2
    if measures_recall and not video.is_empty:
        time_command(["segment", "--export=events", *options], video.path, directory / "segment")
        row |= asdict(compare_events(spans, _read_event_spans(directory / "segment")))
    return row


def _time_process(command: Sequence[str | Path]) -> tuple[float, str]:
    """Return the wall time in seconds, and the standard output."""
    start_time = time.perf_counter()
    with translate_os_errors(SetupError, command[0]):
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        message = (process.stderr or process.stdout).strip()
        raise MovsegError(f"exited with code {process.returncode}: {message}", path=command[0])
    return time.perf_counter() - start_time, process.stdout


def _read_event_spans(directory: Path) -> list[TimeSpan]:
    with (directory / EVENTS_FILE_NAME).open(newline="", encoding="utf-8") as file:
        return [(float(row["start_seconds"]), float(row["end_seconds"])) for row in csv.DictReader(file)]
