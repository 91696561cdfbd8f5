"""Finds the bursts with a moving object among the stills of one directory."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from movseg.concurrency import create_worker_pool, get_cpu_count, map_bounded
from movseg.errors import InputError, translate_os_errors
from movseg.export.event_detection import FrameInterval
from movseg.export.zones import render_zone_mask
from movseg.image.io import read_display_image
from movseg.image.transforms import get_working_size, resize_image
from movseg.jobs.task import SegmenterGetter
from movseg.progress import ProgressCallback
from movseg.scanning.bursts import MAX_BURST_GAP_SECONDS, Still, group_bursts, read_still_header
from movseg.scanning.change import ChangeGate
from movseg.scanning.evidence import EventEvidence
from movseg.scanning.observation import Observation, SnippetObserver
from movseg.scanning.options import ScanOptions
from movseg.scanning.results import ScanCheckpoint, ScanEvent, StillResult, format_optional_time
from movseg.scanning.sampling import downsample_to_gray, sample_images
from movseg.video.frame import Frame
from movseg.video.images import require_image_files

MAX_WORKER_COUNT = 4
VIEW_THUMBNAIL_SIZE = (64, 48)
VIEW_BLUR_SIZE = (9, 9)
MIN_VIEW_CORRELATION = 0.5
"""Of the detail in two stills of one view. Unrelated views correlate near 0."""
LONE_STILL_REASON = f"no other still within {MAX_BURST_GAP_SECONDS} s to compare it with"
OTHER_VIEW_REASON = "the adjacent stills show a different view"


@dataclass
class _BurstResult:
    """Observations and reasons by the stills' indices."""

    observations: dict[int, Observation] = field(default_factory=dict)
    undecided_reasons: dict[int, str] = field(default_factory=dict)
    decode_errors: list[str] = field(default_factory=list)


class StillScanner:
    """Scans the images directly in a directory, or a single image. Indices follow the order of the bursts.

    Raises:
        InputError: If the directory is unreadable or has no images.
    """

    def __init__(self, path: Path, options: ScanOptions, thread_count: int | None = None) -> None:
        with translate_os_errors(InputError, path):
            self._paths = require_image_files(path) if path.is_dir() else [path]
        self.location = path
        self.expected_frame_count: int | None = len(self._paths)
        self.decode_errors: list[str] = []  # Checkpoints report them, so that they survive a resume.
        self.warnings: list[str] = []
        self._options = options
        self._worker_count = min(thread_count or get_cpu_count(), MAX_WORKER_COUNT)

    @cached_property
    def _bursts(self) -> list[list[Still]]:
        return group_bursts(map(read_still_header, self._paths))

    def describe_input(self) -> dict[str, Any]:
        """Return the `input` entry of the report."""
        capture_time = format_optional_time(self._bursts[0][0].capture_time)
        return {"name": self.location.name, "capture_time": capture_time}

    def iter_checkpoints(
        self,
        get_segmenter: SegmenterGetter,
        on_progress: ProgressCallback,
        *,
        start_index: int = 0,
        event_count: int = 0,
    ) -> Generator[ScanCheckpoint]:
        """Yield a checkpoint for each burst from still `start_index` on, after `event_count` events."""
        first_indices = accumulate(map(len, self._bursts), initial=0)
        bursts = [
            (burst_id, dict(enumerate(burst, first_index)))
            for burst_id, (burst, first_index) in enumerate(zip(self._bursts, first_indices, strict=False), 1)
            if first_index >= start_index
        ]
        if any(len(stills) > 1 for _, stills in bursts):
            get_segmenter()  # Loads it in this thread, and not once in each worker.
        evaluate_burst = partial(self._evaluate_burst, get_segmenter)
        with create_worker_pool(self._worker_count) as executor:
            results = map_bounded(
                evaluate_burst, (stills for _, stills in bursts), executor, self._worker_count + 1
            )
            with closing(results):
                for (burst_id, stills), result in zip(bursts, results, strict=True):
                    event = self._build_event(event_count + 1, stills, result)
                    event_count += event is not None
                    yield ScanCheckpoint(
                        frame_count=len(stills),
                        next_index=max(stills) + 1,
                        end_seconds=self._get_interval(max(stills), stills).end_seconds,
                        event=event,
                        stills=_build_still_results(burst_id, stills, result, event),
                        decode_errors=tuple(result.decode_errors),
                    )
                    for _ in stills:
                        on_progress()

    def _evaluate_burst(self, get_segmenter: SegmenterGetter, stills: dict[int, Still]) -> _BurstResult:
        result = _BurstResult()
        frames = []
        for index, still in stills.items():
            try:
                if still.size:
                    self._options.event_options.validate_roi(still.size, still.path)
                frames.append(_read_frame(index, still.path))
            except InputError as error:
                result.undecided_reasons[index] = error.reason
                result.decode_errors.append(f"{still.path.name}: {error.reason}")
        if len(frames) < 2:
            result.undecided_reasons |= {frame.index: LONE_STILL_REASON for frame in frames}
            return result
        result.undecided_reasons |= dict.fromkeys(_find_unmatched_views(frames), OTHER_VIEW_REASON)
        size, event_options = frames[0].size, self._options.event_options
        zone_mask = render_zone_mask(event_options.roi, event_options.ignore, size)
        gate = ChangeGate(size, event_options.get_min_area(size), zone_mask)
        samples = gate.measure_changes(sample_images(frames, gate.thumbnail_size))
        if any(sample.change_map is not None for sample in samples):
            observations = SnippetObserver(get_segmenter, self._options, size).observe_snippet(frames)
            result.observations = {observation.frame.index: observation for observation in observations}
        return result

    def _build_event(self, event_id: int, stills: dict[int, Still], result: _BurstResult) -> ScanEvent | None:
        evidence = EventEvidence()
        for observation in result.observations.values():
            evidence.add_observation(observation)
        if not evidence.has_detections:
            return None
        first, last = self._get_interval(min(stills), stills), self._get_interval(max(stills), stills)
        event = evidence.build_event(self.location, event_id, first, last)
        return replace(event, files=tuple(still.path.name for still in stills.values()))

    def _get_interval(self, index: int, stills: dict[int, Still]) -> FrameInterval:
        """A still has no duration. Its time counts from the first still's, or is 0 without a capture time."""
        start_time, time = self._bursts[0][0].local_time, stills[index].local_time
        seconds = (time - start_time).total_seconds() if time and start_time else 0.0
        return FrameInterval(index, seconds, seconds, stills[index].capture_time)


def _read_frame(index: int, path: Path) -> Frame:
    """Return the still as a frame, one second after the previous one: its real time may be unknown."""
    image = read_display_image(path)
    size = image.shape[1], image.shape[0]
    return Frame(index, path.stem, float(index), size, resize_image(image, get_working_size(size)), 1.0)


def _find_unmatched_views(frames: Sequence[Frame]) -> set[int]:
    """Return the indices of the frames that share their view with neither neighbor."""
    details = {}
    for frame in frames:
        thumbnail = downsample_to_gray(frame.image, VIEW_THUMBNAIL_SIZE).astype(np.float32)
        details[frame.index] = thumbnail - cv2.blur(thumbnail, VIEW_BLUR_SIZE)
    unmatched_indices = set(details)
    for first, second in pairwise(details):
        if (
            cv2.matchTemplate(details[first], details[second], cv2.TM_CCORR_NORMED)[0, 0]
            >= MIN_VIEW_CORRELATION
        ):
            unmatched_indices -= {first, second}
    return unmatched_indices


def _build_still_results(
    burst_id: int, stills: dict[int, Still], result: _BurstResult, event: ScanEvent | None
) -> tuple[StillResult, ...]:
    still_results = []
    for index, still in stills.items():
        reason = result.undecided_reasons.get(index, "")
        still_result = StillResult(
            file=still.path.name,
            burst=burst_id,
            capture_time=still.capture_time,
            has_motion=None if reason else False,
            undecided_reason=reason,
        )
        if event and index in result.observations:
            detections = result.observations[index].detections or tuple(
                replace(detection, frame=index, confidence=0.0)
                for detection in result.observations[event.peak_frame].detections
            )
            still_result = replace(still_result, has_motion=True, undecided_reason="", detections=detections)
        still_results.append(still_result)
    return tuple(still_results)
