"""The result of scanning one input, as `summary.csv`, the review page and MegaDetector's format read it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from movseg.errors import MovsegError
from movseg.jobs.task import ClipResult
from movseg.scanning.results import ScanEvent, StillResult, sum_category_counts

SINGLE_FRAME_REASON = "a single frame shows no motion"


@dataclass(frozen=True, kw_only=True)
class ScanResult(ClipResult):
    """The results in a video or a directory of stills.

    Attributes:
        input_fingerprint: Identifies the input's content, or a live run.
        frame_rate: Frames per second. None for stills.
        capture_time: ISO 8601 start of the recording, if the input states it.
        first_frame: Index of the first frame that was scanned.
        end_seconds: The time that the scan reached.
        stills: The result on each still. Empty for a video.
        has_clips: Whether the output directory holds a clip of each event.
    """

    input_fingerprint: str
    frame_rate: float | None
    capture_time: str | None
    first_frame: int
    end_seconds: float
    events: list[ScanEvent]
    stills: list[StillResult]
    has_clips: bool = False

    @property
    def undecided_stills(self) -> list[StillResult]:
        return [still for still in self.stills if still.has_motion is None]

    @property
    def undecided_reason(self) -> str:
        """Why a video without an event is not known to be empty. Blank if it is, or has an event."""
        if self.events or self.stills:
            return ""
        return "; ".join(self.decode_errors) or (SINGLE_FRAME_REASON if self.frame_count == 1 else "")

    @property
    def has_motion(self) -> bool | None:
        """None if there is no event, but a part of the input is undecided."""
        return (
            None
            if not self.events and (self.undecided_reason or self.undecided_stills)
            else bool(self.events)
        )

    def to_summary_cells(self) -> dict[str, str]:
        event_frame_count = sum(event.last_frame + 1 - event.first_frame for event in self.events)
        return {
            **super().to_summary_cells(),
            "has_motion": format_has_motion(self.has_motion),
            "frames_with_motion": str(event_frame_count),
            **{category: str(count) for category, count in sum_category_counts(self.events).items()},
            "capture_time": self.capture_time or "",
            "events": str(len(self.events)),
            "undecided": str(len(self.undecided_stills) or int(bool(self.undecided_reason))),
        }


@dataclass(frozen=True)
class ScannedInput:
    """One input of a command.

    Attributes:
        name: Its POSIX path from the directory that holds all inputs; "." for that directory itself.
        path: None for a live source.
    """

    name: str
    path: Path | None
    result: ScanResult | MovsegError

    @cached_property
    def is_directory(self) -> bool:
        return self.path is not None and self.path.is_dir()

    @property
    def directory_name(self) -> str:
        if self.path is None:
            return "."
        return self.name if self.is_directory else str(PurePosixPath(self.name).parent)

    def get_still_name(self, file_name: str) -> str:
        """Return the equivalent of `name` for one of the input's stills."""
        return str(PurePosixPath(self.directory_name, file_name))


def format_has_motion(has_motion: bool | None) -> str:
    """Return the CSV cell, which is blank if undecided."""
    return "" if has_motion is None else str(has_motion).lower()
