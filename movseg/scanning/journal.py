"""Accumulates the checkpoints of one input, and records them so that an interrupted scan can resume."""

import json
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from movseg.image.encoding import encode_jpeg
from movseg.scanning.clip_result import ScanResult
from movseg.scanning.layout import get_strip_name, get_thumbnail_name
from movseg.scanning.results import ScanCheckpoint, ScanEvent, StillResult
from movseg.scanning.scanners import Scanner
from movseg.storage.output_directory import OutputDirectory

JOURNAL_FILE_NAME = "checkpoints.jsonl"


class ScanJournal:
    """The results so far, starting with those of an interrupted run in `directory`.

    Attributes:
        next_index: The frame or still to continue at.
        events: Without their images, which are in `directory`.
    """

    def __init__(self, directory: OutputDirectory, scanner: Scanner) -> None:
        self.next_index = 0
        self.events: list[ScanEvent] = []
        self._directory = directory
        self._scanner = scanner
        self._path = directory.resume_state_directory / JOURNAL_FILE_NAME
        self._stills: list[StillResult] = []
        self._decode_errors: list[str] = []
        self._frame_count = 0
        self._end_seconds = 0.0
        self._load_checkpoints()

    def record_checkpoint(self, checkpoint: ScanCheckpoint) -> None:
        """Write the event's thumbnails, and then the checkpoint."""
        if event := checkpoint.event:
            assert event.thumbnail is not None and event.strip is not None
            self._directory.write_bytes(get_thumbnail_name(event.id), encode_jpeg(event.thumbnail))
            self._directory.write_bytes(get_strip_name(event.id), encode_jpeg(event.strip))
        self._add_checkpoint(checkpoint)
        if not self._scanner.decode_errors:  # A resumed scan would skip the damage, and not report it.
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(checkpoint.to_record()) + "\n")

    def to_report_entries(self) -> dict[str, Any]:
        """Return the entries that `read_scan_result` reads."""
        return {
            "input": self._scanner.describe_input(),
            "losses": self._decode_errors + self._scanner.decode_errors,
            "warnings": self._scanner.warnings,
            "summary": {
                "frames": self._frame_count,
                "first_frame": self.next_index - self._frame_count,
                "end_seconds": round(self._end_seconds, 3),
            },
            "events": [event.to_record() for event in self.events],
            "stills": [still.to_record() for still in self._stills],
        }

    def _add_checkpoint(self, checkpoint: ScanCheckpoint) -> None:
        if checkpoint.event:
            self.events.append(replace(checkpoint.event, thumbnail=None, strip=None))
        self._stills += checkpoint.stills
        self._decode_errors += checkpoint.decode_errors
        self._frame_count += checkpoint.frame_count
        self._end_seconds = max(self._end_seconds, checkpoint.end_seconds)
        self.next_index = checkpoint.next_index

    def _load_checkpoints(self) -> None:
        """Keep the lines up to the first that is truncated, or whose thumbnails are missing."""
        valid_lines = []
        with suppress(FileNotFoundError, ValueError):
            for line in self._path.read_bytes().splitlines():
                checkpoint = ScanCheckpoint.from_record(json.loads(line), self._scanner.location)
                event = checkpoint.event
                names = [get_thumbnail_name(event.id), get_strip_name(event.id)] if event else []
                if not all(map(self._directory.has_file, names)):
                    break
                self._add_checkpoint(checkpoint)
                valid_lines.append(line + b"\n")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(b"".join(valid_lines))


def read_scan_result(
    report: dict[str, Any], scanner: Scanner, directory: OutputDirectory, input_fingerprint: str
) -> ScanResult:
    """Return the result that the entries of `ScanJournal.to_report_entries` describe."""
    frame_rate, summary = report["input"].get("rate"), report["summary"]
    return ScanResult(
        input_path=scanner.location,
        output_directory=directory.path,
        input_fingerprint=input_fingerprint,
        was_already_complete=directory.completed_report is not None,
        decode_errors=report["losses"],
        warnings=report["warnings"],
        frame_rate=frame_rate and float(Fraction(frame_rate)),
        capture_time=report["input"]["capture_time"],
        frame_count=summary["frames"],
        first_frame=summary["first_frame"],
        end_seconds=summary["end_seconds"],
        events=[ScanEvent.from_record(record, scanner.location) for record in report["events"]],
        stills=[StillResult.from_record(record) for record in report["stills"]],
    )
