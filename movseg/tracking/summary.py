"""What is known about each track as a whole. Importing this module does not import NumPy."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from movseg.categories import CATEGORIES, CategoryName

if TYPE_CHECKING:
    from movseg.tracking.base import TrackedFrame


@dataclass(kw_only=True, slots=True)
class TrackSummary:
    """A track, from its first frame to the last one so far.

    Attributes:
        id: Track id.
        category: As in `TrackedObject`, like `confidence`.
        first_frame: Zero-based index of the first frame that shows the object.
        last_frame: That of the last, inclusive.
        start_seconds: Start of the first frame.
        end_seconds: End of the last frame.
        peak_area: The largest pixel count.
        entry_point: (x, y) center of the first box, in pixels.
        exit_point: That of the last box.
    """

    id: int
    category: CategoryName = "other"
    confidence: float = 0
    first_frame: int
    last_frame: int = 0
    start_seconds: float
    end_seconds: float = 0
    peak_area: int = 0
    entry_point: tuple[float, float]
    exit_point: tuple[float, float] = (0, 0)


def update_summaries(summaries: dict[int, TrackSummary], tracked_frame: "TrackedFrame") -> None:
    """Add the next frame to `summaries`, which is keyed by id."""
    frame = tracked_frame.frame
    for item in tracked_frame.objects:
        if item.id not in summaries:
            summaries[item.id] = TrackSummary(
                id=item.id, first_frame=frame.index, start_seconds=frame.time_seconds, entry_point=item.center
            )
        summary = summaries[item.id]
        summary.category, summary.confidence = item.category, item.confidence
        summary.last_frame = frame.index
        summary.end_seconds = frame.time_seconds + (frame.duration_seconds or 0)
        summary.peak_area = max(summary.peak_area, item.blob.area)
        summary.exit_point = item.center


def count_categories(summaries: Iterable[TrackSummary]) -> dict[CategoryName, int]:
    """Return the number of tracks for each of `CATEGORIES`, in that order."""
    counts = Counter(summary.category for summary in summaries)
    return {category: counts[category] for category in CATEGORIES}
