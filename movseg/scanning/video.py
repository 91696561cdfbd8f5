"""Finds the events of a video."""

import math
from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from movseg.concurrency import prefetch
from movseg.export.event_detection import Event, EventDetector, FrameInterval
from movseg.export.zones import render_zone_mask
from movseg.jobs.task import SegmenterGetter
from movseg.profiling import profile_iterator
from movseg.progress import ProgressCallback
from movseg.scanning.activity import ActivityClassifier, LabeledSample
from movseg.scanning.change import ChangeGate
from movseg.scanning.evidence import EventEvidence
from movseg.scanning.observation import SnippetObserver
from movseg.scanning.options import ScanOptions
from movseg.scanning.results import ScanCheckpoint, format_optional_time
from movseg.scanning.sampling import Sample, sample_frames
from movseg.video.base import Source
from movseg.video.decoding import LazyFrame
from movseg.video.file import VideoFile
from movseg.video.frame import Frame
from movseg.video.frame_range import make_empty_range_error

MAX_BUFFER_BYTES = 96 << 20
"""For each of the two buffers of decoded samples: the reader's queue and the classifier's look-ahead."""
BUFFER_SAMPLE_RANGE = (10, 40)
DECODED_BYTES_PER_PIXEL = 1.5
CHECKPOINT_PERIOD_SECONDS = 30.0


class VideoScanner:
    """Scans one video.

    Args:
        source: A video file.
        options: What counts as an event.
        thread_count: Maximum number of decoder threads.

    Raises:
        InputError: If a zone exceeds the frame.
    """

    def __init__(self, source: Source, options: ScanOptions, thread_count: int | None = None) -> None:
        options.event_options.validate_roi(source.size, source.location)
        self.source = source
        self.location = source.location
        self.expected_frame_count = options.frame_range.estimate_frame_count(
            source.frame_count, float(source.frame_rate)
        )
        self._options = options
        self._thread_count = thread_count

    @property
    def decode_errors(self) -> list[str]:
        return self.source.losses

    @property
    def warnings(self) -> list[str]:
        return self.source.warnings

    def describe_input(self) -> dict[str, Any]:
        """Return the `input` entry of the report."""
        width, height = self.source.size
        return {
            "name": self.source.name,
            "width": width,
            "height": height,
            "rate": str(self.source.frame_rate),
            "capture_time": format_optional_time(self.source.capture_time),
        }

    def iter_checkpoints(
        self,
        get_segmenter: SegmenterGetter,
        on_progress: ProgressCallback,
        *,
        start_index: int = 0,
        event_count: int = 0,
    ) -> Generator[ScanCheckpoint]:
        """Scan from frame `start_index`, after `event_count` earlier events. A thread decodes ahead.

        Raises:
            InputError: If the frame range is empty.
        """
        source, event_options = self.source, self._options.event_options
        zone_mask = render_zone_mask(event_options.roi, event_options.ignore, source.size)
        gate = ChangeGate(source.size, event_options.get_min_area(source.size), zone_mask)
        observer = SnippetObserver(get_segmenter, self._options, source.size)
        buffer_size = int(MAX_BUFFER_BYTES / DECODED_BYTES_PER_PIXEL / math.prod(source.size))
        buffer_size = min(max(buffer_size, BUFFER_SAMPLE_RANGE[0]), BUFFER_SAMPLE_RANGE[1])
        classifier = ActivityClassifier(gate, observer.observe_snippet, buffer_size)
        detector = EventDetector(event_options, source.frame_rate)
        period_seconds = max(CHECKPOINT_PERIOD_SECONDS, 2 * event_options.pad_seconds)

        def read_samples() -> Generator[Sample]:
            with closing(self.read_frames(start_index)) as frames:
                yield from gate.measure_changes(sample_frames(frames, source, gate.thumbnail_size))

        with closing(prefetch(profile_iterator("decoding", read_samples()), buffer_size)) as samples:
            builder = _CheckpointBuilder(source.location, detector, event_count, period_seconds)
            yield from builder.build_checkpoints(classifier.label_samples(samples), on_progress)
        if builder.is_empty and start_index == 0:
            raise make_empty_range_error(source.location, self._options.frame_range)

    def read_frames(self, start_index: int) -> Generator[LazyFrame | Frame]:
        """Yield the frames of the range from `start_index` on. `LiveScanner` overrides it."""
        assert isinstance(self.source, VideoFile)
        frame_range = self._options.frame_range
        start = frame_range.start
        frames = self.source.iter_lazy_frames(
            start_index=max(start_index, start if isinstance(start, int) else 0),
            start_seconds=start if isinstance(start, float) else 0.0,
            thread_count=self._thread_count,
        )
        with closing(frames):
            for frame in frames:
                if frame_range.is_end_reached(frame.index, frame.timing.time_seconds):
                    return
                yield frame


class _CheckpointBuilder:
    """Turns labeled samples into events, with a checkpoint after each one and periodically between them."""

    def __init__(
        self, location: Path | str, detector: EventDetector, event_count: int, period_seconds: float
    ) -> None:
        self._location = location
        self._detector = detector
        self._event_count = event_count
        self._period_seconds = period_seconds
        self._evidence = EventEvidence()
        self._next_index: int | None = None

    @property
    def is_empty(self) -> bool:
        return self._next_index is None

    def build_checkpoints(
        self, labeled_samples: Iterable[LabeledSample], on_progress: ProgressCallback
    ) -> Generator[ScanCheckpoint]:
        interval = idle_start = None
        for labeled in labeled_samples:
            gap_seconds = labeled.sample.gap_seconds
            for interval in labeled.sample.intervals:
                if self._next_index is None:
                    self._next_index = interval.frame_index
                if event := self._detector.process_interval(
                    interval, is_active=labeled.is_active, gap_seconds=gap_seconds
                ):
                    yield self._make_checkpoint(event.last, event)
                gap_seconds = 0.0
                on_progress()
            if labeled.is_active and labeled.observation and labeled.observation.detections:
                self._evidence.add_observation(labeled.observation)
            last = labeled.sample.intervals[-1]
            idle_start = None if self._detector.open_event else idle_start or last
            if idle_start and last.start_seconds >= idle_start.end_seconds + self._period_seconds:
                # It lags by a period, so that the padding of the next event cannot reach back beyond it.
                yield self._make_checkpoint(idle_start, None)
                idle_start = last
        if interval:
            yield self._make_checkpoint(interval, self._detector.close_event())

    def _make_checkpoint(self, last: FrameInterval, event: Event | None) -> ScanCheckpoint:
        scan_event = None
        if event and self._evidence.has_detections:
            self._event_count += 1
            scan_event = self._evidence.build_event(
                self._location, self._event_count, event.first, event.last
            )
            self._evidence = EventEvidence()
        assert self._next_index is not None
        frame_count, self._next_index = last.frame_index + 1 - self._next_index, last.frame_index + 1
        return ScanCheckpoint(
            frame_count=frame_count,
            next_index=self._next_index,
            end_seconds=last.end_seconds,
            event=scan_event,
        )
