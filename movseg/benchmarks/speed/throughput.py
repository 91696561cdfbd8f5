"""The frame rate of a complete `movseg segment` process, relative to that of the ResNet baseline."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from movseg.benchmarks.speed.timing import (
    WARM_UP_FRAME_COUNT,
    ProcessUsage,
    StepCallback,
    call_in_subprocess,
    format_segment_arguments,
    time_command,
)
from movseg.benchmarks.speed.timing_clip import write_timing_clip
from movseg.concurrency import get_cpu_count
from movseg.segmentation.settings import Settings
from movseg.storage.report import read_report
from movseg.video.source import open_source

REFERENCE_FRAME_COUNT, REFERENCE_SIZE = 900, (854, 480)
"""The speed ratio is defined for at least this many frames of this height."""
BASELINE_FRAME_COUNT = 15
"""Timed before the `segment` process, and again after it."""
MAX_BUSY_CORES_PER_THREAD = 1.05


@dataclass(frozen=True, kw_only=True)
class SpeedResult:
    video_path: Path | None
    """None for the generated clip."""
    frame_count: int
    width: int
    height: int
    settings: dict[str, str]
    device: str
    thread_count: int
    weights_sha256: str
    mean_foreground_fraction: float
    usage: ProcessUsage
    baseline_seconds_before: list[float]
    baseline_seconds_after: list[float]

    @property
    def frames_per_second(self) -> float:
        return self.frame_count / self.usage.seconds

    @property
    def baseline_frames_per_second(self) -> float:
        return 1 / statistics.median(self.baseline_seconds_before + self.baseline_seconds_after)

    @property
    def speed_ratio(self) -> float:
        return self.frames_per_second / self.baseline_frames_per_second

    @property
    def warnings(self) -> list[str]:
        """The reasons, if any, why `speed_ratio` is not comparable with other runs."""
        warnings = []
        if self.frame_count < REFERENCE_FRAME_COUNT:
            warnings.append(
                f"{self.frame_count} frames are too few: the ratio is defined for at least "
                f"{REFERENCE_FRAME_COUNT}, where start-up time matters less. Pass a longer video, or none"
            )
        if min(self.width, self.height) != min(REFERENCE_SIZE):
            warnings.append(
                f"the video is {self.width}x{self.height}, but the ratio is defined at {min(REFERENCE_SIZE)}p"
            )
        busy_core_count = self.usage.busy_core_count
        if self.device == "cpu" and busy_core_count > MAX_BUSY_CORES_PER_THREAD * self.thread_count:
            warnings.append(
                f"movseg kept {busy_core_count:.1f} cores busy and the baseline had {self.thread_count}; "
                "restrict both to the same cores, for example with taskset"
            )
        return warnings

    def to_json(self) -> dict[str, Any]:
        return {
            "ratio": self.speed_ratio,
            "frames_per_second": self.frames_per_second,
            "baseline_frames_per_second": self.baseline_frames_per_second,
            "stage_shares": self.usage.section_fractions,
            "caveats": self.warnings,
            "video": str(self.video_path) if self.video_path else None,
            "frames": self.frame_count,
            "width": self.width,
            "height": self.height,
            "settings": self.settings,
            "device": self.device,
            "threads": self.thread_count,
            "weights_sha256": self.weights_sha256,
            "mean_moving_share": self.mean_foreground_fraction,
            "seconds": self.usage.seconds,
            "cpu_seconds": self.usage.cpu_seconds,
            "stage_cpu_seconds": self.usage.section_cpu_seconds,
            "peak_memory_bytes": self.usage.peak_memory_bytes,
            "baseline_seconds_before": self.baseline_seconds_before,
            "baseline_seconds_after": self.baseline_seconds_after,
        }


def measure_speed(
    video_path: Path | None, settings: Settings, on_step: StepCallback = lambda description: None
) -> SpeedResult:
    """Time `movseg segment` on `video_path`, or on a generated clip, between two runs of the baseline."""
    if video_path:
        open_source(video_path)
    arguments = format_segment_arguments(settings)
    thread_count = settings.threads or get_cpu_count()
    with TemporaryDirectory(prefix="movseg-speed-") as name:
        directory = Path(name)
        input_path = video_path or directory / "clip.mp4"
        if video_path is None:
            on_step("Generating a clip")
            write_timing_clip(input_path, REFERENCE_FRAME_COUNT, REFERENCE_SIZE)
        on_step("Warming the model cache")
        time_command([*arguments, f"--end={WARM_UP_FRAME_COUNT}"], input_path, directory / "warm-up")
        device = read_report(directory / "warm-up")["device"]
        on_step("Timing the baseline")
        baseline_seconds_before = call_in_subprocess(_time_baseline, device, thread_count)
        on_step("Timing movseg segment")
        usage = time_command(arguments, input_path, directory / "timed")
        on_step("Timing the baseline again")
        baseline_seconds_after = call_in_subprocess(_time_baseline, device, thread_count)
        report = read_report(directory / "timed")
    return SpeedResult(
        video_path=video_path,
        frame_count=report["summary"]["frames"],
        width=report["input"]["width"],
        height=report["input"]["height"],
        settings={**report["settings"], "flow": report["flow"]},
        device=device,
        thread_count=thread_count,
        weights_sha256=report["weights_sha256"],
        mean_foreground_fraction=report["summary"]["mean_moving_share"],
        usage=usage,
        baseline_seconds_before=baseline_seconds_before,
        baseline_seconds_after=baseline_seconds_after,
    )


def _time_baseline(device: str, thread_count: int) -> list[float]:
    """Import torch only in the subprocess."""
    from movseg.benchmarks.speed.resnet_baseline import time_baseline

    return time_baseline(device, thread_count, BASELINE_FRAME_COUNT)
