"""What a scan finds, and its form in `report.json`. Importing this module does not import NumPy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from movseg.categories import CATEGORIES, CategoryName

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class ScanDetection:
    """A moving object in one frame.

    Attributes:
        frame: The frame's index, or the still's position among its directory's.
        category: One of `CATEGORIES`.
        confidence: Probability of the category, from 0 to 1.
        box: (x, y, width, height) as fractions of the frame.
    """

    frame: int
    category: CategoryName
    confidence: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, kw_only=True)
class ScanEvent:
    """A range of frames, or a burst of stills, with moving objects.

    Attributes:
        path: The video, the directory of stills or the live source.
        id: 1-based position among the input's events.
        start_seconds: From the start of the video, or from the directory's first still.
        end_seconds: The same, for the end of the last frame.
        capture_start: Date and time of the first frame, if the input states it.
        capture_end: The same, for the end of the last frame.
        peak_frame: The evaluated frame with the largest object area.
        peak_area: That area, in pixels.
        counts: The most objects seen at once, for each category that occurs.
        detections: The objects of the peak frame and of each category's most confident frame.
        files: The names of a burst's stills. Empty for a video.
        thumbnail: The peak frame, as (h, w, 3) uint8 RGB. None in an event that was read from a report.
        strip: Up to six frames in one image of the same kind.
    """

    path: Path | str
    id: int
    start_seconds: float
    end_seconds: float
    first_frame: int
    last_frame: int
    capture_start: datetime | None
    capture_end: datetime | None
    peak_frame: int
    peak_area: int
    counts: dict[CategoryName, int]
    detections: tuple[ScanDetection, ...]
    files: tuple[str, ...] = ()
    thumbnail: np.ndarray | None = field(default=None, repr=False, compare=False)
    strip: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def categories(self) -> list[CategoryName]:
        return list(self.counts)

    @property
    def confidence(self) -> float:
        """The highest confidence of any detection."""
        return max(detection.confidence for detection in self.detections)

    def to_record(self) -> dict[str, Any]:
        """Return the JSON form, which has no path and no images."""
        return {
            "event": self.id,
            "start_seconds": self.start_seconds,
            "end_seconds": self.end_seconds,
            "first_frame": self.first_frame,
            "last_frame": self.last_frame,
            "capture_start": format_optional_time(self.capture_start),
            "capture_end": format_optional_time(self.capture_end),
            "peak_frame": self.peak_frame,
            "peak_area": self.peak_area,
            "counts": self.counts,
            "detections": [asdict(detection) for detection in self.detections],
            "files": list(self.files),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path | str) -> ScanEvent:
        values = {key: value for key, value in record.items() if key != "event"}
        values["capture_start"] = _parse_optional_time(record["capture_start"])
        values["capture_end"] = _parse_optional_time(record["capture_end"])
        values["detections"] = _parse_detections(record["detections"])
        values["files"] = tuple(record["files"])
        return cls(path=path, id=record["event"], **values)


@dataclass(frozen=True, kw_only=True)
class StillResult:
    """The result for one still.

    Attributes:
        file: Its name within its directory.
        burst: 1-based position of its burst among the directory's.
        has_motion: Whether its burst has an event. None if undecided, for the reason in `undecided_reason`.
        detections: Its objects. Where the burst has an event and this still has none, those of the peak
            frame with a confidence of 0.
    """

    file: str
    burst: int
    capture_time: datetime | None
    has_motion: bool | None
    undecided_reason: str = ""
    detections: tuple[ScanDetection, ...] = ()

    def to_record(self) -> dict[str, Any]:
        return {**asdict(self), "capture_time": format_optional_time(self.capture_time)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> StillResult:
        values = dict(record)
        values["capture_time"] = _parse_optional_time(record["capture_time"])
        values["detections"] = _parse_detections(record["detections"])
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class ScanCheckpoint:
    """The results since the previous checkpoint. A scan can resume at any checkpoint.

    Attributes:
        frame_count: Frames or stills since the previous checkpoint.
        next_index: The frame or still at which a resumed scan starts.
        end_seconds: The time that the scan has reached.
        event: The event that ends here, if any.
        stills: The results of the burst that ends here.
        decode_errors: One line for each of its stills that is unreadable.
    """

    frame_count: int
    next_index: int
    end_seconds: float
    event: ScanEvent | None = None
    stills: tuple[StillResult, ...] = ()
    decode_errors: tuple[str, ...] = ()

    def to_record(self) -> dict[str, Any]:
        stills = [still.to_record() for still in self.stills]
        return {**vars(self), "event": self.event and self.event.to_record(), "stills": stills}

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path | str) -> ScanCheckpoint:
        values = dict(record)
        values["event"] = record["event"] and ScanEvent.from_record(record["event"], path)
        values["stills"] = tuple(map(StillResult.from_record, record["stills"]))
        return cls(**values)


def sum_category_counts(events: Iterable[ScanEvent]) -> dict[CategoryName, int]:
    """Return the sum of the events' counts, for all categories in order."""
    counts = [event.counts for event in events]
    return {category: sum(count.get(category, 0) for count in counts) for category in CATEGORIES}


def format_optional_time(time: datetime | None) -> str | None:
    return time.isoformat(timespec="milliseconds") if time else None


def _parse_optional_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _parse_detections(records: Iterable[dict[str, Any]]) -> tuple[ScanDetection, ...]:
    return tuple(ScanDetection(**{**record, "box": tuple(record["box"])}) for record in records)
