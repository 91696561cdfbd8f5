"""Groups the frames that contain moving objects into events."""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from movseg.export.options import ExportOptions
from movseg.export.zones import render_zone_mask
from movseg.tracking.base import TrackedFrame

TIMESTAMP_TOLERANCE_SECONDS = 0.001


class FrameInterval(NamedTuple):
    """The presentation interval of a frame, and the capture time of its start, if known."""

    frame_index: int
    start_seconds: float
    end_seconds: float
    capture_time: datetime | None = None


@dataclass
class Event:
    """A range of frames with motion.

    Attributes:
        id: 1-based position among the video's events.
        first: The first frame, including padding.
        last: The last frame, including padding.
        peak: The frame with the largest object area in the zone. Only `process_frame` sets it.
        peak_area: That area, in pixels.
        track_ids: The tracks that intersect the zone during the event.
    """

    id: int
    first: FrameInterval
    last: FrameInterval
    peak: TrackedFrame | None = None
    peak_area: int = 0
    track_ids: set[int] = field(default_factory=set)

    @property
    def frame_indices(self) -> range:
        return range(self.first.frame_index, self.last.frame_index + 1)


class EventDetector:
    """Detects the events of one video online.

    Args:
        options: Provides `roi`, `ignore`, `pad_seconds` and `merge_seconds`.
        frame_rate: Frames per second, for frames without a duration.

    Attributes:
        open_event: The event that has begun and not ended, if any.
    """

    def __init__(self, options: ExportOptions, frame_rate: Fraction) -> None:
        self.open_event: Event | None = None
        self._get_zone_mask = lru_cache(1)(partial(render_zone_mask, options.roi, options.ignore))
        self._frame_rate = frame_rate
        self._pad_seconds = options.pad_seconds + TIMESTAMP_TOLERANCE_SECONDS
        self._max_gap_seconds = options.merge_seconds + TIMESTAMP_TOLERANCE_SECONDS
        # Events whose padding would overlap are merged, so that no frame belongs to two events.
        self._max_idle_seconds = max(self._max_gap_seconds, 2 * self._pad_seconds)
        self._pre_roll: deque[FrameInterval] = deque()
        self._idle_start_seconds: float | None = None
        self._event_count = 0

    def process_frame(self, tracked_frame: TrackedFrame) -> Event | None:
        """Process the next frame, and return the event that ended before it, if any."""
        frame = tracked_frame.frame
        end_seconds = frame.time_seconds + (frame.duration_seconds or 1 / self._frame_rate)
        interval = FrameInterval(frame.index, frame.time_seconds, end_seconds, frame.capture_time)
        areas_by_track = self.measure_objects(tracked_frame)
        ended_event = self.process_interval(
            interval, is_active=bool(areas_by_track), gap_seconds=frame.gap_seconds
        )
        if event := self.open_event:
            event.track_ids.update(areas_by_track)
            if (total_area := sum(areas_by_track.values())) > event.peak_area:
                event.peak, event.peak_area = tracked_frame, total_area
        return ended_event

    def process_interval(
        self, interval: FrameInterval, *, is_active: bool, gap_seconds: float = 0
    ) -> Event | None:
        """Like `process_frame`, for a frame of which only the times and the presence of motion are known."""
        idle_seconds = (
            0 if self._idle_start_seconds is None else interval.start_seconds - self._idle_start_seconds
        )
        is_after_gap = gap_seconds > self._max_gap_seconds
        ended_event = self.close_event() if is_after_gap or idle_seconds > self._max_idle_seconds else None

        if is_after_gap:
            self._pre_roll.clear()
        self._pre_roll.append(interval)
        while self._pre_roll[0].start_seconds < interval.start_seconds - self._pad_seconds:
            self._pre_roll.popleft()

        if is_active:
            self._add_active_frame(interval)
        elif self.open_event:
            self._add_idle_frame(self.open_event, interval)
        return ended_event

    def measure_objects(self, tracked_frame: TrackedFrame) -> dict[int, int]:
        """Return the pixels that each object has in the zone, by id, for the objects that have any."""
        zone_mask = self._get_zone_mask(tracked_frame.frame.size)
        if zone_mask is None:
            return {item.id: item.blob.area for item in tracked_frame.objects}
        return {
            item.id: area
            for item in tracked_frame.objects
            if (area := int(np.count_nonzero(item.blob.mask & zone_mask[item.blob.slices])))
        }

    def close_event(self) -> Event | None:
        """End and return the open event, if any. Call it after the last frame."""
        event = self.open_event
        self.open_event = self._idle_start_seconds = None
        return event

    def _add_active_frame(self, interval: FrameInterval) -> None:
        if self.open_event is None:
            self._event_count += 1
            self.open_event = Event(self._event_count, self._pre_roll[0], interval)
        self._idle_start_seconds = None
        self.open_event.last = interval

    def _add_idle_frame(self, event: Event, interval: FrameInterval) -> None:
        if self._idle_start_seconds is None:
            self._idle_start_seconds = interval.start_seconds
        if interval.end_seconds <= self._idle_start_seconds + self._pad_seconds:
            event.last = interval
