"""Runs exporters over a stream of segmentation results and summarizes it, for file and live jobs alike."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from movseg.concurrency import CpuLimiter, closing_if_generator, map_in_threads
from movseg.export.base import ExportContext
from movseg.export.masks import get_mask_filename
from movseg.export.pipeline import open_export_pipeline
from movseg.image.listing import list_image_files
from movseg.image.transforms import get_working_size
from movseg.jobs.task import ClipResult
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.settings import Settings
from movseg.tracking.base import TrackedFrame
from movseg.tracking.summary import count_categories
from movseg.video.base import Source

if TYPE_CHECKING:
    from movseg.tracking.classifier import TrackClassifier

MAX_WRITE_QUEUE_BYTES = 32 << 20
_NUMBERED_MASK_NAME = re.compile(r"\d{5,}\.png")


@dataclass(frozen=True, kw_only=True)
class JobResult(ClipResult):
    """The summary of a segmented clip.

    Attributes:
        has_motion: Whether the clip has an event.
        motion_frame_count: Frames whose mask is not empty.
        dropped_frame_count: None unless the run was live.
        label_counts: Number of tracks for each detector class. None without `--label`.
        category_counts: Number of tracks for each category. None if nothing required tracking.
    """

    device: str
    has_motion: bool
    motion_frame_count: int
    mean_foreground_fraction: float
    peak_foreground_fraction: float
    dropped_frame_count: int | None = None
    label_counts: dict[str, int] | None = None
    category_counts: dict[str, int] | None = None
    capture_time: str | None = None

    def format_label_counts(self) -> str:
        return ", ".join(f"{label} ({count})" for label, count in (self.label_counts or {}).items())

    def to_summary_cells(self) -> dict[str, str]:
        return {
            **super().to_summary_cells(),
            "has_motion": "true" if self.has_motion else "false",
            "frames_with_motion": str(self.motion_frame_count),
            "mean_moving_share": f"{self.mean_foreground_fraction:.8f}",
            "peak_moving_share": f"{self.peak_foreground_fraction:.8f}",
            "labels": self.format_label_counts(),
            **{category: str(count) for category, count in (self.category_counts or {}).items()},
            "capture_time": self.capture_time or "",
        }


def build_job_result(
    source: Source, output_directory: Path, report: dict[str, Any], *, was_already_complete: bool
) -> JobResult:
    summary = report["summary"]
    return JobResult(
        input_path=source.location,
        output_directory=output_directory,
        device=report["device"],
        decode_errors=report["losses"],
        warnings=list(source.warnings),
        was_already_complete=was_already_complete,
        frame_count=summary["frames"],
        has_motion=summary["has_motion"],
        motion_frame_count=summary["frames_with_motion"],
        mean_foreground_fraction=summary["mean_moving_share"],
        peak_foreground_fraction=summary["peak_moving_share"],
        dropped_frame_count=report.get("dropped_frames"),
        label_counts=summary.get("labels"),
        category_counts=summary.get("categories"),
        capture_time=_format_capture_time(source),
    )


def _format_capture_time(source: Source) -> str | None:
    return source.capture_time.isoformat() if source.capture_time else None


class FrameStatistics:
    """Accumulates the report's summary. Per-frame records go to `spool_file`, so that memory stays flat."""

    def __init__(self, spool_file: IO[str]) -> None:
        self._spool_file = spool_file
        self._frame_count = 0
        self._motion_frame_count = 0
        self._fraction_sum = 0.0
        self._peak_fraction = 0.0

    def add_result(self, result: SegmentationResult) -> None:
        fraction = result.moving_share
        self._frame_count += 1
        self._motion_frame_count += fraction > 0
        self._fraction_sum += fraction
        self._peak_fraction = max(self._peak_fraction, fraction)
        record = {
            "index": result.index,
            "name": result.frame.name,
            "time_seconds": round(result.time_seconds, 6),
            "moving_share": round(fraction, 8),
        }
        self._spool_file.write(json.dumps(record) + "\n")

    def to_report_entries(self, context: ExportContext) -> dict[str, Any]:
        """Describe the input and the results, after the pipeline of `context` has closed."""
        source = context.source
        summary: dict[str, Any] = {
            "frames": self._frame_count,
            "frames_with_motion": self._motion_frame_count,
            "mean_moving_share": round(self._fraction_sum / self._frame_count, 8),
            "peak_moving_share": round(self._peak_fraction, 8),
            "has_motion": context.has_motion,
        }
        if context.force_tracking or context.options.needs_tracking or context.selection:
            summary["categories"] = count_categories(context.tracks.values())
        entries: dict[str, Any] = {
            "input": {
                "name": source.name,
                "width": source.size[0],
                "height": source.size[1],
                "rate": str(source.frame_rate),
                "is_rate_guessed": source.is_frame_rate_guessed,
                "capture_time": _format_capture_time(source),
            },
            "losses": source.losses + [str(error) for error in context.audio_errors],
            "warnings": list(source.warnings),
            "summary": summary,
        }
        if context.classifier:
            labels = context.classifier.get_labels()
            summary["labels"] = dict(Counter(labels.values()).most_common())
            entries["objects"] = [{"id": track_id, "label": label} for track_id, label in labels.items()]
        self._spool_file.seek(0)
        return {**entries, "frames": map(json.loads, self._spool_file)}


def run_exporters(
    context: ExportContext,
    exporter_names: Sequence[str],
    results: Iterable[SegmentationResult],
    cpu_limiter: CpuLimiter,
    on_result: Callable[[SegmentationResult], None] = lambda result: None,
) -> None:
    """Write each result in a second thread while the next ones are computed, and close `results`.

    Args:
        on_result: Called in that thread with each result as it was written.
    """
    size = context.source.size
    result_bytes = math.prod(size) + 3 * math.prod(get_working_size(size))
    queue_size = 1 if context.is_live else max(2, MAX_WRITE_QUEUE_BYTES // result_bytes)

    def on_frame(tracked_frame: TrackedFrame) -> None:
        on_result(tracked_frame.result)

    with (
        closing_if_generator(results),
        open_export_pipeline(context, exporter_names, on_frame=on_frame) as write_result,
        closing(
            map_in_threads(cpu_limiter.acquire_slot()(write_result), results, 1, queue_size)
        ) as completions,
    ):
        for _ in completions:
            pass


def create_classifier(settings: Settings) -> "TrackClassifier":
    from movseg.detection.detector import Detector
    from movseg.tracking.classifier import TrackClassifier

    return TrackClassifier(Detector(None, settings.device, settings.backbone))


def build_mask_name_test(input_path: Path | None) -> Callable[[str], bool]:
    """Return a test for the names that the masks of an input may have. Images give theirs their stems."""
    image_paths = list_image_files(input_path) if input_path and input_path.is_dir() else []
    names = {get_mask_filename(path.stem) for path in image_paths}
    return lambda name: name in names or bool(_NUMBERED_MASK_NAME.fullmatch(name))
