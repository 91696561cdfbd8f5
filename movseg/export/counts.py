"""`counts.csv`: the crossings of each line, by direction and category."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from movseg.categories import CATEGORIES
from movseg.export.base import ExportContext, FrameWriter
from movseg.export.tables import Row, open_csv_table
from movseg.tracking.base import TrackedFrame

COLUMNS = ("line", "x1", "y1", "x2", "y2", "direction", "category", "count")


@contextmanager
def open_count_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write a row for every line, direction and category, also if its count is 0."""
    written_count = -1

    def write_frame(_: TrackedFrame) -> None:
        nonlocal written_count
        crossing_count = sum(counter.direction_counts.total() for counter in context.line_counters)
        if crossing_count != written_count:
            table.set_pending_rows(_iter_rows(context))
            written_count = crossing_count

    with open_csv_table(context, "counts.csv", COLUMNS) as table:
        yield write_frame
        for row in _iter_rows(context):
            table.add_row(row)


def _iter_rows(context: ExportContext) -> Iterator[Row]:
    for line_number, counter in enumerate(context.line_counters, 1):
        counts: Counter[tuple[str, str]] = Counter()
        for (direction, track_id), crossing_count in counter.crossing_counts.items():
            counts[direction, context.tracks[track_id].category] += crossing_count
        for direction in counter.directions:
            for category in CATEGORIES:
                yield line_number, *counter.line, direction, category, counts[direction, category]
