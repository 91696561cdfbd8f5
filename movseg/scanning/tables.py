"""`events.csv` and `stills.csv`."""

import csv
import io
from collections.abc import Iterable, Sequence

from movseg.categories import CATEGORIES
from movseg.export.event_detection import FrameInterval
from movseg.export.events import format_event_cells, get_event_columns
from movseg.jobs.summary import escape_csv_formula
from movseg.scanning.clip_result import ScannedInput, ScanResult, format_has_motion
from movseg.scanning.results import ScanEvent, format_optional_time, sum_category_counts

EVENTS_FILE_NAME = "events.csv"
STILLS_FILE_NAME = "stills.csv"
STILL_COLUMNS = ("file", "has_motion", "burst", "capture_time", "categories", "confidence", "problem")


def format_events_csv(events: Iterable[ScanEvent]) -> str:
    """Return the table that `segment --export events` writes, with the counts of `ScanEvent.counts`."""
    columns = get_event_columns()
    rows: list[Sequence[object]] = [columns]
    for event in events:
        first = FrameInterval(
            event.first_frame, event.start_seconds, event.start_seconds, event.capture_start
        )
        last = FrameInterval(event.last_frame, event.end_seconds, event.end_seconds, event.capture_end)
        cells = {
            **format_event_cells(event.id, first, last),
            "peak_frame": event.peak_frame,
            "peak_area": event.peak_area,
            "objects": sum(event.counts.values()),
        }
        cells.update(sum_category_counts([event]).items())
        rows.append([cells[column] for column in columns])
    return format_csv(rows)


def format_stills_csv(scanned_inputs: Iterable[ScannedInput]) -> str:
    """Return a row for each still of the inputs."""
    rows: list[Sequence[object]] = [STILL_COLUMNS]
    for scanned_input in scanned_inputs:
        for still in scanned_input.result.stills if isinstance(scanned_input.result, ScanResult) else ():
            categories = {detection.category for detection in still.detections}
            rows.append(
                (
                    scanned_input.get_still_name(still.file),
                    format_has_motion(still.has_motion),
                    still.burst,
                    format_optional_time(still.capture_time),
                    " ".join(category for category in CATEGORIES if category in categories),
                    max((detection.confidence for detection in still.detections), default=None),
                    still.undecided_reason,
                )
            )
    return format_csv(rows)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return lines that end with a line feed. None is a blank cell, and no text is a spreadsheet formula."""
    lines = []
    for row in rows:
        # With its default terminator, the writer quotes a cell that contains either kind of line break.
        csv.writer(line := io.StringIO()).writerow(
            escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in row
        )
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)
