"""`index.html`: one page for reviewing the events, which needs no server and no network."""

import json
import os
from collections.abc import Generator, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from movseg.errors import MovsegError
from movseg.export.clips import get_clip_name
from movseg.scanning.clip_result import ScannedInput, ScanResult
from movseg.scanning.layout import get_strip_name, get_thumbnail_name
from movseg.scanning.results import ScanEvent, format_optional_time
from movseg.scanning.tables import format_csv
from movseg.storage.hashing import hash_config

REVIEW_PAGE_NAME = "index.html"
DECISION_COLUMNS = (
    "input",
    "event",
    "start_seconds",
    "end_seconds",
    "capture_start",
    "categories",
    "decision",
)
_KEY_LENGTH = 16


def render_review_page(scanned_inputs: Sequence[ScannedInput], page_directory: Path) -> str:
    """Return the page. It links to thumbnails, clips and inputs relative to `page_directory`."""
    data: dict[str, Any] = {"csvHeader": ",".join(DECISION_COLUMNS), "inputs": [], "entries": []}
    for input_index, scanned_input in enumerate(scanned_inputs):
        result, path = scanned_input.result, scanned_input.path
        is_video = not isinstance(result, ScanResult) or not result.stills
        url = _get_url(path, page_directory) if path else None
        data["inputs"].append(
            {
                "directory": scanned_input.directory_name,
                "sourceUrl": url if is_video else None,
                "endSeconds": result.end_seconds if isinstance(result, ScanResult) else 0,
            }
        )
        entries = _build_entries(scanned_input, url, page_directory)
        data["entries"] += [{"input": input_index, **entry} for entry in entries]
    page_files = files(__package__) / "page"
    return Template((page_files / "index.html").read_text("utf-8")).substitute(
        style=(page_files / "review.css").read_text("utf-8"),
        script=(page_files / "review.js").read_text("utf-8"),
        # Without "<", no text can end the script element or open a comment in it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _build_entries(
    scanned_input: ScannedInput, url: str | None, page_directory: Path
) -> Generator[dict[str, Any]]:
    """Yield the input's events, and then whatever is undecided."""
    result = scanned_input.result
    if isinstance(result, MovsegError):
        yield _build_undecided_entry(scanned_input.name, result.reason, "", None)
        return

    def link_still(file_name: str) -> list[str]:
        still_url = f"{url}/{quote(os.fsencode(file_name))}" if scanned_input.is_directory else str(url)
        return [scanned_input.get_still_name(file_name), still_url]

    output_url = _get_url(result.output_directory, page_directory)
    for event in result.events:
        links = list(map(link_still, event.files))
        name = links[0][0] if links else scanned_input.name
        entry = _build_event_entry(name, event, output_url)
        # A directory's fingerprint changes when a still is added, and its decisions must not be lost.
        identity = entry["captureTime"] if links else (result.input_fingerprint, event.first_frame)
        entry["key"] = hash_config((name, identity), _KEY_LENGTH)
        if links:
            entry["files"] = links
        elif result.has_clips:
            entry["clip"] = f"{output_url}/{get_clip_name(event.id)}"
        yield entry
    if result.undecided_reason:
        yield _build_undecided_entry(
            scanned_input.name, result.undecided_reason, result.input_fingerprint, None
        )
    for still in result.undecided_stills:
        name, still_url = link_still(still.file)
        capture_time = format_optional_time(still.capture_time)
        entry = _build_undecided_entry(name, still.undecided_reason, capture_time, capture_time)
        yield {**entry, "thumbnail": still_url, "files": [[name, still_url]]}


def _build_event_entry(name: str, event: ScanEvent, output_url: str) -> dict[str, Any]:
    capture_time = format_optional_time(event.capture_start)
    times = f"{event.start_seconds:.3f}", f"{event.end_seconds:.3f}"
    return {
        "name": name,
        "start": event.start_seconds,
        "end": event.end_seconds,
        "captureTime": capture_time,
        "counts": event.counts,
        "confidence": event.confidence,
        "boxes": [
            [detection.category, *detection.box]
            for detection in event.detections
            if detection.frame == event.peak_frame
        ],
        "thumbnail": f"{output_url}/{get_thumbnail_name(event.id)}",
        "strip": f"{output_url}/{get_strip_name(event.id)}",
        "csv": _format_csv_line(name, event.id, *times, capture_time, " ".join(event.categories)),
    }


def _build_undecided_entry(
    name: str, reason: str, identity: object, capture_time: str | None
) -> dict[str, Any]:
    return {
        "key": hash_config((name, identity), _KEY_LENGTH),
        "name": name,
        "undecidedReason": reason,
        "captureTime": capture_time,
        "csv": _format_csv_line(name, None, None, None, capture_time, "undecided"),
    }


def _format_csv_line(*cells: object) -> str:
    """Return the cells of `DECISION_COLUMNS` before the decision, which the page appends."""
    return format_csv([cells]).removesuffix("\n")


def _get_url(path: Path, page_directory: Path) -> str:
    real_path = Path(os.path.realpath(path))
    try:
        relative_path = Path(os.path.relpath(real_path, os.path.realpath(page_directory)))
    except ValueError:  # Another drive on Windows.
        return real_path.as_uri()
    return quote(os.fsencode(relative_path.as_posix()))
