import threading
from contextlib import closing
from queue import SimpleQueue

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.concurrency import prefetch
from movseg.errors import InputError
from movseg.jobs.live_queue import MAX_LAG_FRAMES, LiveFrameQueue
from movseg.segmentation.base import SegmentationResult
from movseg.video.frame import Frame

PIXEL = np.zeros((1, 1, 3), np.uint8)


class FakeLiveSource:
    """A source that sends frames on request."""

    def __init__(self):
        self.sent_count = 0
        self._requests, self._consumed = SimpleQueue(), threading.Semaphore(0)
        self._requests.put(0)
        self.queue = LiveFrameQueue(self._generate_frames(), is_recording=False)
        self._consumed.acquire()

    def send_frames(self, count):
        for _ in range(count):
            self.sent_count += 1
            self._requests.put(self.sent_count)
            assert self._consumed.acquire(timeout=20), "the source was made to wait for the model"

    def end_stream(self, error=None):
        self._requests.put(error)

    def _generate_frames(self):
        while (request := self._requests.get()) is not None:
            if isinstance(request, Exception):
                raise request
            yield Frame(request, str(request), request * 1e-9, (1, 1), PIXEL)
            self._consumed.release()


def segment_frames(frames):
    with closing(prefetch(frames, 4)) as prefetched_frames:
        yield from (SegmentationResult(frame, PIXEL[..., 0] > 0) for frame in prefetched_frames)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 12), max_size=15))
def test_lag_is_bounded_for_any_consumer_speed(bursts):
    source = FakeLiveSource()
    results = source.queue.iter_results(segment_frames)
    indices = [next(results).index]
    for burst in bursts:
        source.send_frames(burst)
        indices.append(next(results).index)
        assert source.sent_count - indices[-1] <= MAX_LAG_FRAMES
    source.end_stream()
    indices += [result.index for result in results]
    assert indices == sorted(set(indices))
    assert indices[-1] == source.sent_count
    assert source.queue.dropped_frame_count == source.sent_count + 1 - len(indices)
    assert source.queue.peak_lag_frames <= MAX_LAG_FRAMES


def test_no_frame_is_dropped_while_the_model_keeps_up():
    source = FakeLiveSource()
    results = source.queue.iter_results(segment_frames)
    assert next(results).index == 0
    for index in range(1, 20, 2):
        source.send_frames(2)
        assert [next(results).index, next(results).index] == [index, index + 1]
    source.end_stream()
    assert (list(results), source.queue.dropped_frame_count) == ([], 0)


def test_late_results_are_dropped_unless_the_model_is_always_late():
    def segment_slowly(frames):
        for frame in frames:
            source.send_frames(9)
            yield SegmentationResult(frame, PIXEL[..., 0] > 0)

    source = FakeLiveSource()
    with closing(source.queue.iter_results(segment_slowly)) as results:
        assert [next(results).index for _ in range(4)] == [54, 63, 72, 81]
        source.end_stream()
    assert source.queue.peak_lag_frames == 9


def test_stop_reading_ends_the_results_of_an_idle_source():
    source = FakeLiveSource()
    results = source.queue.iter_results(segment_frames)
    next(results)
    source.queue.stop_reading()
    assert list(results) == []
    source.end_stream()


def test_source_error_is_raised_after_its_frames():
    source = FakeLiveSource()
    source.end_stream(InputError("connection reset"))
    results = source.queue.iter_results(segment_frames)
    assert next(results).index == 0
    with pytest.raises(InputError, match="connection reset"):
        next(results)


def test_recording_waits_for_the_model_and_then_for_each_timestamp():
    frames = (Frame(index, "", 3600.0 * index, (1, 1), PIXEL) for index in range(3))
    queue = LiveFrameQueue(frames, is_recording=True)
    results = queue.iter_results(segment_frames)
    assert next(results).index == 0
    queue.stop_reading()
    assert (list(results), queue.dropped_frame_count) == ([], 0)
