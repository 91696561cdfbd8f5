"""Passes the newest frames of a live source to the model, and drops those that it has no time for."""

import atexit
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from pathlib import Path
from threading import Condition, Thread
from typing import TypeVar

from movseg.segmentation.base import SegmentationResult
from movseg.video.frame import Frame
from movseg.video.frame_range import FrameRange, filter_frames, make_empty_range_error

IndexedT = TypeVar("IndexedT", SegmentationResult, Frame)

MAX_LAG_FRAMES = 5
"""Frames by which the source may be ahead of a result."""
MAX_CONSECUTIVE_DROPS = 6
"""Consecutive late results that are dropped. Beyond that, the machine cannot meet `MAX_LAG_FRAMES`."""
MAX_IN_FLIGHT_FRAME_GAP = 2
"""A frame enters the model only if the oldest frame in flight is at most this many frames older."""
MAX_READ_SPEED_FACTOR = 4
"""Limit on a stream's read speed relative to its clock, so that a burst is not dropped entirely."""
MAX_FRAME_INTERVAL_SECONDS = 1
"""Longer timestamp gaps in a stream do not delay reading any further."""
READER_JOIN_TIMEOUT_SECONDS = 0.5


class LiveFrameQueue:
    """Reads frames in a thread that never waits for the model. Close it after use.

    The constructor blocks until the first frame arrives or the source ends.

    Args:
        frames: The source's frames.
        is_recording: Whether to wait for `iter_results` and then play the frames at their timestamps.

    Attributes:
        first_frame: None if the source has no frames.
        peak_lag_frames: Largest lag of an emitted result.
    """

    def __init__(self, frames: Generator[Frame], *, is_recording: bool) -> None:
        self.first_frame: Frame | None = None
        self.peak_lag_frames = 0
        self._is_recording = is_recording
        self._condition = Condition()
        self._pending_frames: deque[Frame] = deque(maxlen=MAX_IN_FLIGHT_FRAME_GAP)
        self._in_flight_indices: deque[int] = deque()
        self._newest_index = 0
        self._read_count = 0
        self._emitted_count = 0
        self._is_playing = not is_recording
        self._has_ended = False
        self._is_closed = False
        self._error: BaseException | None = None
        # A daemon, because a thread that is blocked on an idle pipe cannot be interrupted.
        self._reader_thread = Thread(target=self._run_reader, args=[frames], daemon=True)
        self._reader_thread.start()
        atexit.register(self.close)
        try:
            with self._condition:
                self._condition.wait_for(lambda: self.first_frame or self._has_ended)
            if self._error and not self.first_frame:
                raise self._error
        except BaseException:
            self.close()
            raise

    @property
    def dropped_frame_count(self) -> int:
        """Frames that were read and have no result."""
        return self._read_count - self._emitted_count

    def iter_results(
        self, segment_frames: Callable[[Iterable[Frame]], Generator[IndexedT]]
    ) -> Generator[IndexedT]:
        """Yield the timely results of `segment_frames` until the source ends or `stop_reading` is called."""
        with closing(self), closing(segment_frames(self._dequeue_frames())) as results:
            newest_index_at_request = self._newest_index
            late_count = 0
            for result in results:
                with self._condition:
                    self._in_flight_indices.popleft()
                    self._condition.notify_all()
                if newest_index_at_request - result.index > MAX_LAG_FRAMES:
                    continue  # It was late before it was requested, and a newer result follows.
                lag = self._newest_index - result.index
                late_count = late_count + 1 if lag > MAX_LAG_FRAMES else 0
                if 0 < late_count <= MAX_CONSECUTIVE_DROPS:
                    continue
                self.peak_lag_frames = max(self.peak_lag_frames, lag)
                self._emitted_count += 1
                yield result
                newest_index_at_request = self._newest_index
        if self._error:
            raise self._error

    def stop_reading(self) -> None:
        """End the source now, so that `iter_results` drains and returns. Safe in a signal handler."""
        with self._condition:
            self._has_ended = True
            self._condition.notify_all()

    def close(self) -> None:
        self._is_closed = True
        self.stop_reading()
        atexit.unregister(self.close)
        self._reader_thread.join(timeout=READER_JOIN_TIMEOUT_SECONDS)

    def _run_reader(self, frames: Generator[Frame]) -> None:
        try:
            with closing(frames):
                self._enqueue_frames(frames)
        except BaseException as error:
            self._error = None if self._has_ended else error
        self.stop_reading()

    def _enqueue_frames(self, frames: Generator[Frame]) -> None:
        due_time = 0.0
        previous_frame = None
        for frame in frames:
            with self._condition:
                if previous_frame:
                    due_time += self._get_read_delay(frame.time_seconds - previous_frame.time_seconds)
                    self._condition.wait_for(lambda: self._has_ended, due_time - time.monotonic())
                if self._has_ended:
                    return
                self.first_frame = self.first_frame or frame
                self._pending_frames.append(frame)
                self._newest_index = frame.index
                self._read_count += 1
                self._condition.notify_all()
                if not previous_frame:
                    self._condition.wait_for(lambda: self._is_playing or self._has_ended)
                    due_time = time.monotonic()
            previous_frame = frame

    def _get_read_delay(self, interval_seconds: float) -> float:
        if self._is_recording:
            return interval_seconds
        return min(interval_seconds, MAX_FRAME_INTERVAL_SECONDS) / MAX_READ_SPEED_FACTOR

    def _dequeue_frames(self) -> Generator[Frame]:
        expected_index = None
        while True:
            with self._condition:
                self._is_playing = True
                self._condition.notify_all()
                self._condition.wait_for(self._can_dequeue)
                if self._is_closed or not self._pending_frames:
                    return
                frame = self._pending_frames.popleft()
                if frame.index != expected_index and self._pending_frames:
                    continue  # The sequence already has a gap, so skip to the newest frame.
                self._in_flight_indices.append(frame.index)
            expected_index = frame.index + 1
            yield frame

    def _can_dequeue(self) -> bool:
        if self._is_closed or not self._pending_frames:
            return self._has_ended
        if not self._in_flight_indices:
            return True
        return self._pending_frames[0].index - self._in_flight_indices[0] <= MAX_IN_FLIGHT_FRAME_GAP


def open_live_queue(
    frames: Generator[Frame], frame_range: FrameRange, location: Path | str, *, is_recording: bool
) -> LiveFrameQueue:
    """Start reading the frames that lie in `frame_range`.

    Raises:
        InputError: If the source at `location` ends before the range starts.
    """
    queue = LiveFrameQueue(filter_frames(frames, frame_range), is_recording=is_recording)
    if queue.first_frame is None:
        queue.close()
        raise make_empty_range_error(location, frame_range)
    return queue
