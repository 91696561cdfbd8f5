"""Tracked objects: MOTChallenge boxes in `objects.csv`, DAVIS 2017 palette PNGs and `tracks.csv`."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cache

import cv2
import numpy as np

from movseg.export.base import ExportContext, FrameWriter
from movseg.export.tables import Row, open_csv_table
from movseg.image.encoding import encode_png
from movseg.tracking.association import STOP_TIMEOUT_SECONDS
from movseg.tracking.base import PALETTE_INDEX_COUNT, TrackedFrame, TrackedObject
from movseg.tracking.summary import TrackSummary

CONSTANT_COLUMNS = (1, -1, -1, -1)
"""MOTChallenge's confidence and world coordinates."""
TRACK_ID_COLUMN = 1
TRACK_COLUMNS = (
    "id",
    "category",
    "confidence",
    "first_frame",
    "last_frame",
    "start_seconds",
    "end_seconds",
    "peak_area",
    "entry_x",
    "entry_y",
    "exit_x",
    "exit_y",
)
GOLDEN_ANGLE_TURNS = 0.382
OPENCV_HUE_RANGE = 180


@contextmanager
def open_mot_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write a PNG per frame, a row per box and a row per track. A classifier adds a last column to both."""
    classifier = context.classifier
    open_track_ids: set[int] = set()
    written_track_ids: set[int] = set()
    encode_empty_frame = cache(lambda: encode_index_map([], context.source.size))

    def format_box(row: tuple[int, ...]) -> Row:
        return (*row, *CONSTANT_COLUMNS, *get_label_cells(row[TRACK_ID_COLUMN]))

    def format_track(track_id: int) -> Row:
        return (*_format_summary(context.tracks[track_id]), *get_label_cells(track_id))

    def get_label_cells(track_id: int) -> list[str]:
        return [classifier.get_label(track_id)] if classifier else []

    def write_frame(tracked_frame: TrackedFrame) -> None:
        frame, objects = tracked_frame.frame, tracked_frame.objects
        data = encode_index_map(objects, frame.size) if objects else encode_empty_frame()
        context.output.write_bytes(f"objects/{frame.name}.png", data)
        for item in objects:
            x, y, width, height = item.box
            box_table.add_row((frame.index + 1, item.id, x + 1, y + 1, width, height))
        if context.is_live:
            update_live_tracks(tracked_frame)

    def update_live_tracks(tracked_frame: TrackedFrame) -> None:
        open_track_ids.update(item.id for item in tracked_frame.objects if item.id not in written_track_ids)
        for track_id in sorted(open_track_ids):
            if context.tracks[track_id].end_seconds + STOP_TIMEOUT_SECONDS < tracked_frame.frame.time_seconds:
                track_table.add_row(track_id)
                written_track_ids.add(track_id)
                open_track_ids.remove(track_id)
        track_table.set_pending_rows(sorted(open_track_ids))

    track_columns = [*TRACK_COLUMNS, "label"] if classifier else TRACK_COLUMNS
    with (
        open_csv_table(context, "objects.csv", (), format_box) as box_table,
        open_csv_table(context, "tracks.csv", track_columns, format_track) as track_table,
    ):
        yield write_frame
        for track_id in sorted(context.tracks.keys() - written_track_ids):
            track_table.add_row(track_id)


def encode_index_map(objects: Sequence[TrackedObject], frame_size: tuple[int, int]) -> bytes:
    """Return a palette PNG in which each object has its own index."""
    index_map = np.zeros(frame_size[::-1], np.uint8)
    free_indices = set(range(1, PALETTE_INDEX_COUNT + 1))
    for item in objects[:PALETTE_INDEX_COUNT]:
        # Only an object that an edit added can clash, and it comes after the others.
        index = item.palette_index if item.palette_index in free_indices else max(free_indices)
        free_indices.remove(index)
        np.copyto(index_map[item.blob.slices], np.uint8(index), where=item.blob.mask)
    return encode_png(index_map, palette=_build_palette())


def _format_summary(summary: TrackSummary) -> Sequence[object]:
    return (
        summary.id,
        summary.category,
        f"{summary.confidence:.3f}",
        summary.first_frame,
        summary.last_frame,
        f"{summary.start_seconds:.3f}",
        f"{summary.end_seconds:.3f}",
        summary.peak_area,
        *map(int, (*summary.entry_point, *summary.exit_point)),
    )


@cache
def _build_palette() -> bytes:
    """Return black, followed by hues a golden angle apart, so that consecutive ids are distinguishable."""
    hsv_colors = np.full((1, 256, 3), 255, np.uint8)
    hsv_colors[..., 0] = (np.arange(256) - 1) * GOLDEN_ANGLE_TURNS % 1 * OPENCV_HUE_RANGE
    hsv_colors[0, 0] = 0
    return cv2.cvtColor(hsv_colors, cv2.COLOR_HSV2RGB).tobytes()
