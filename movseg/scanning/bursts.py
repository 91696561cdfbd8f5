"""Groups the stills of one directory into bursts, from their headers alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from movseg.errors import InputError
from movseg.image.io import read_image_info

MAX_BURST_GAP_SECONDS = 20
MAX_BURST_SIZE = 10
"""A longer run, such as a time-lapse, is split into bursts of nearly equal size."""


@dataclass(frozen=True)
class Still:
    """An image file's header. `size` is None if it is unreadable."""

    path: Path
    size: tuple[int, int] | None
    capture_time: datetime | None = None

    @property
    def local_time(self) -> datetime | None:
        """The camera's clock, which is comparable whether or not the file states a UTC offset."""
        return self.capture_time and self.capture_time.replace(tzinfo=None)


def read_still_header(path: Path) -> Still:
    try:
        info = read_image_info(path)
    except InputError:
        return Still(path, None)
    return Still(path, info.size, info.capture_time)


def group_bursts(stills: Iterable[Still]) -> list[list[Still]]:
    """Return bursts that hold each of `stills`, which are in name order, once.

    Stills with a capture time come first, in that order, and the others follow in name order. A burst ends
    at a pause of more than `MAX_BURST_GAP_SECONDS` and at a change of size. An unreadable still is alone.
    """
    ordered_stills = sorted(stills, key=lambda still: (not still.size, still.local_time or datetime.max))
    runs: list[list[Still]] = []
    for still in ordered_stills:
        if runs and _is_same_burst(runs[-1][-1], still):
            runs[-1].append(still)
        else:
            runs.append([still])
    return [burst for run in runs for burst in _split_evenly(run)]


def _is_same_burst(earlier: Still, later: Still) -> bool:
    if later.size is None or earlier.size != later.size:
        return False
    if earlier.local_time and later.local_time:
        return (later.local_time - earlier.local_time).total_seconds() <= MAX_BURST_GAP_SECONDS
    return earlier.local_time is None


def _split_evenly(run: Sequence[Still]) -> list[list[Still]]:
    burst_count = math.ceil(len(run) / MAX_BURST_SIZE)
    return [
        list(run[index * len(run) // burst_count : (index + 1) * len(run) // burst_count])
        for index in range(burst_count)
    ]
