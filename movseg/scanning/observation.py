"""Runs the segmenter and the tracker on a few frames, and keeps the objects that count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from movseg.errors import SetupError
from movseg.export.event_detection import EventDetector
from movseg.jobs.task import SegmenterGetter
from movseg.scanning.options import ScanOptions
from movseg.scanning.results import ScanDetection
from movseg.tracking.base import TrackedFrame, TrackedObject
from movseg.tracking.selection import TrackFilter
from movseg.tracking.tracker import Tracker
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame


@dataclass(frozen=True)
class Observation:
    """What the networks found in one frame.

    Attributes:
        detections: The objects that are in the zone and of a kept category.
        area: Their pixels in the zone.
        all_boxes_xywh: The boxes of all objects, in pixels of the frame.
    """

    frame: Frame
    detections: tuple[ScanDetection, ...] = ()
    area: int = 0
    all_boxes_xywh: Sequence[Sequence[float]] = ()


class SnippetObserver:
    """Evaluates snippets of frames of `frame_size` (width, height). The first one loads the segmenter."""

    def __init__(
        self, get_segmenter: SegmenterGetter, options: ScanOptions, frame_size: tuple[int, int]
    ) -> None:
        self._get_segmenter = get_segmenter
        self._track_filter = options.track_filter
        self._min_area = options.event_options.get_min_area(frame_size)
        self._event_detector = EventDetector(options.event_options, DEFAULT_FRAME_RATE)

    def observe_snippet(self, frames: Sequence[Frame]) -> list[Observation]:
        """Return an observation for each frame. No state is shared between snippets.

        Raises:
            SetupError: If the model is unavailable, or cannot predict the categories to keep.
        """
        # Consecutive indices keep the segmenter from adding a keyframe at the end of one of its blocks.
        results = self._get_segmenter().run(
            [replace(frame, index=index) for index, frame in enumerate(frames)]
        )
        tracker = Tracker(self._min_area)
        tracked_frames = list(tracker.track_results(results))
        final_categories = TrackFilter().resolve_selection(tracker.summaries)
        observations = []
        for frame, tracked_frame in zip(frames, tracked_frames, strict=True):
            if tracked_frame.objects:
                tracked_frame = final_categories.filter_frame(tracked_frame)
            else:  # The frames are too far apart to link a fast object, whose tracks then stay unconfirmed.
                (tracked_frame,) = Tracker(self._min_area).track_results([tracked_frame.result])
            observations.append(self._select_objects(frame, tracked_frame))
        return observations

    def _select_objects(self, frame: Frame, tracked_frame: TrackedFrame) -> Observation:
        is_unclassified = tracked_frame.objects and tracked_frame.result.instances is None
        if is_unclassified and not self._track_filter.accepts_track(0, "other"):
            raise SetupError(
                "these weights predict no categories, so --keep without other would report no event"
            )
        areas_by_track = self._event_detector.measure_objects(tracked_frame)
        objects = [
            item
            for item in tracked_frame.objects
            if item.id in areas_by_track and self._track_filter.accepts_track(item.id, item.category)
        ]
        return Observation(
            frame,
            tuple(_build_detection(frame, item) for item in objects),
            sum(areas_by_track[item.id] for item in objects),
            [item.box for item in tracked_frame.objects],
        )


def _build_detection(frame: Frame, item: TrackedObject) -> ScanDetection:
    x, y, width, height = (
        round(value / length, 4) for value, length in zip(item.box, 2 * frame.size, strict=True)
    )
    return ScanDetection(frame.index, item.category, round(float(item.confidence), 3), (x, y, width, height))
