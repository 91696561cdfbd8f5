"""`events.csv`, and contact sheets in `events/` that show the peak frame of each event."""

import math
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

import cv2
import numpy as np

from movseg.categories import CATEGORIES
from movseg.export.base import ExportContext, FrameWriter, OutputSink
from movseg.export.event_detection import Event, EventDetector, FrameInterval
from movseg.export.options import ExportOptions
from movseg.export.overlay import draw_mask_overlay, draw_zones
from movseg.export.tables import open_csv_table
from movseg.image.encoding import encode_jpeg
from movseg.image.transforms import resize_area, tile_images
from movseg.tracking.base import TrackedFrame
from movseg.tracking.summary import count_categories

COLUMNS = (
    "event",
    "start_seconds",
    "end_seconds",
    "first_frame",
    "last_frame",
    "frames",
    "peak_frame",
    "peak_area",
    "objects",
)
LABEL_COLUMN = "labels"
CAPTURE_COLUMNS = ("capture_start", "capture_end")

TILES_PER_ROW = 4
TILES_PER_SHEET = 24
THUMBNAIL_LONG_SIDE = 400
MIN_CAPTION_WIDTH = 300
CAPTION_HEIGHT = 26
TILE_MARGIN = 4
BACKGROUND_COLOR = (24, 24, 24)
TEXT_COLOR = (255, 255, 255)


@contextmanager
def open_event_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write a row and a tile per event. With a classifier, add a column with the label of each track."""
    classifier = context.classifier
    detector = EventDetector(context.options, context.source.frame_rate)
    contact_sheets = ContactSheetWriter(context.output, context.options)

    def format_record(record: tuple[Event, int]) -> dict[str, object]:
        event, peak_frame_index = record
        row = {
            **format_event_cells(event.id, event.first, event.last),
            "peak_frame": peak_frame_index,
            "peak_area": event.peak_area,
            "objects": len(event.track_ids),
        }
        row.update(count_categories(context.tracks[track_id] for track_id in event.track_ids).items())
        if classifier:
            row[LABEL_COLUMN] = " ".join(sorted(map(classifier.get_label, event.track_ids)))
        return row

    def write_event(event: Event) -> None:
        table.add_row(_make_record(event))
        contact_sheets.add_event(event)

    def write_frame(tracked_frame: TrackedFrame) -> None:
        if event := detector.process_frame(tracked_frame):
            write_event(event)
        if detector.open_event and context.is_live:
            table.set_pending_rows([_make_record(detector.open_event)])

    columns = get_event_columns(has_labels=classifier is not None)
    with open_csv_table(context, "events.csv", columns, format_record) as table:
        yield write_frame
        if last_event := detector.close_event():
            write_event(last_event)
        contact_sheets.flush_sheet()


def get_event_columns(has_labels: bool = False) -> list[str]:
    return [*COLUMNS, *([LABEL_COLUMN] if has_labels else []), *CATEGORIES, *CAPTURE_COLUMNS]


def format_event_cells(event_id: int, first: FrameInterval, last: FrameInterval) -> dict[str, object]:
    """Return the cells that depend only on an event's first and last frames."""
    return {
        "event": event_id,
        "start_seconds": f"{first.start_seconds:.3f}",
        "end_seconds": f"{last.end_seconds:.3f}",
        "first_frame": first.frame_index,
        "last_frame": last.frame_index,
        "frames": last.frame_index - first.frame_index + 1,
        "capture_start": _format_capture_time(first.capture_time, 0),
        "capture_end": _format_capture_time(last.capture_time, last.end_seconds - last.start_seconds),
    }


def _format_capture_time(capture_time: datetime | None, offset_seconds: float) -> str:
    if capture_time is None:
        return ""
    return (capture_time + timedelta(seconds=offset_seconds)).isoformat(timespec="milliseconds")


def _make_record(event: Event) -> tuple[Event, int]:
    """Replace the peak frame, whose pixels must not be spooled, with its index."""
    assert event.peak is not None
    return replace(event, peak=None), event.peak.frame.index


class ContactSheetWriter:
    """Writes a captioned thumbnail per event to `events/sheet-NNN.jpg`, `TILES_PER_SHEET` to a file."""

    def __init__(self, output: OutputSink, options: ExportOptions) -> None:
        self._output = output
        self._options = options
        self._tiles: list[np.ndarray] = []
        self._sheet_count = 0

    def add_event(self, event: Event) -> None:
        self._tiles.append(_render_tile(event, self._options))
        if len(self._tiles) == TILES_PER_SHEET:
            self.flush_sheet()

    def flush_sheet(self) -> None:
        """Write the pending tiles, if any."""
        if not self._tiles:
            return
        sheet = tile_images(self._tiles, TILES_PER_ROW, BACKGROUND_COLOR)
        self._tiles = []
        self._sheet_count += 1
        self._output.write_bytes(f"events/sheet-{self._sheet_count:03d}.jpg", encode_jpeg(sheet))


def _render_tile(event: Event, options: ExportOptions) -> np.ndarray:
    assert event.peak is not None
    frame = event.peak.frame
    scale = THUMBNAIL_LONG_SIDE / max(frame.size)
    width, height = (math.ceil(scale * length) for length in frame.size)
    thumbnail = draw_mask_overlay(resize_area(frame.image, (width, height)), event.peak.mask, tinted=False)
    thumbnail = thumbnail.copy()  # It can be the frame's own image, which other exporters read.
    draw_zones(thumbnail, options, frame.size)

    tile_shape = (
        height + CAPTION_HEIGHT + 2 * TILE_MARGIN,
        max(width, MIN_CAPTION_WIDTH) + 2 * TILE_MARGIN,
        3,
    )
    tile = np.full(tile_shape, BACKGROUND_COLOR, np.uint8)
    tile[TILE_MARGIN : TILE_MARGIN + height, TILE_MARGIN : TILE_MARGIN + width] = thumbnail
    start_time = _format_timestamp(event.first.start_seconds)
    end_time = _format_timestamp(event.last.end_seconds)
    caption = f"{event.id}:  {start_time} to {end_time}"
    origin = TILE_MARGIN, height + CAPTION_HEIGHT - 2
    cv2.putText(tile, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, TEXT_COLOR, 1, cv2.LINE_AA)
    return tile


def _format_timestamp(seconds: float) -> str:
    """Format as H:MM:SS.S."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"
