"""Matches two lists of events."""

from collections.abc import Sequence
from dataclasses import dataclass

MIN_REFERENCE_SECONDS = 0.5
BOUNDARY_TOLERANCE_SECONDS = 0.5
ROUNDING_SECONDS = 0.001

TimeSpan = tuple[float, float]
"""Start and end in seconds, without padding."""


@dataclass(frozen=True)
class EventAgreement:
    """Counts of events.

    Attributes:
        reference_count: Reference events of at least `MIN_REFERENCE_SECONDS`.
        matched_count: Those that a predicted event overlaps.
        aligned_count: Those whose two boundaries are within `BOUNDARY_TOLERANCE_SECONDS` of one's.
        extra_count: Predicted events that overlap no reference event of any length.
    """

    reference_count: int
    matched_count: int
    aligned_count: int
    extra_count: int


def compare_events(predicted: Sequence[TimeSpan], reference: Sequence[TimeSpan]) -> EventAgreement:
    long_spans = [span for span in reference if span[1] - span[0] >= MIN_REFERENCE_SECONDS - ROUNDING_SECONDS]
    return EventAgreement(
        reference_count=len(long_spans),
        matched_count=sum(any(_do_overlap(span, other) for other in predicted) for span in long_spans),
        aligned_count=sum(any(_are_aligned(span, other) for other in predicted) for span in long_spans),
        extra_count=sum(not any(_do_overlap(span, other) for other in reference) for span in predicted),
    )


def _do_overlap(first: TimeSpan, second: TimeSpan) -> bool:
    return max(first[0], second[0]) < min(first[1], second[1])


def _are_aligned(first: TimeSpan, second: TimeSpan) -> bool:
    error_seconds = max(abs(first[0] - second[0]), abs(first[1] - second[1]))
    return _do_overlap(first, second) and error_seconds <= BOUNDARY_TOLERANCE_SECONDS + ROUNDING_SECONDS
