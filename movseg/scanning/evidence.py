"""Summarizes the observations of one event, in memory that does not depend on its length."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

import numpy as np

from movseg.categories import CATEGORIES, CategoryName
from movseg.export.event_detection import FrameInterval
from movseg.image.transforms import resize_image, tile_images
from movseg.scanning.observation import Observation
from movseg.scanning.results import ScanDetection, ScanEvent
from movseg.segmentation.order_statistics import select_evenly

THUMBNAIL_LONG_SIDE = 640
STRIP_LONG_SIDE = 320
STRIP_COLUMN_COUNT = 3
STRIP_FRAME_COUNT = 6
MAX_STRIP_CANDIDATE_COUNT = 4 * STRIP_FRAME_COUNT


class EventEvidence:
    """Accumulates the peak frame, the category counts and the frames of the strip."""

    def __init__(self) -> None:
        self._peak: Observation | None = None
        self._counts: Counter[CategoryName] = Counter()
        self._best_frames: dict[CategoryName, tuple[float, tuple[ScanDetection, ...]]] = {}
        self._strip_images: list[np.ndarray] = []
        self._strip_stride = 1
        self._observation_count = 0

    @property
    def has_detections(self) -> bool:
        return bool(self._counts)

    def add_observation(self, observation: Observation) -> None:
        """Add the event's next evaluated frame."""
        if self._peak is None or observation.area > self._peak.area:
            self._peak = observation
        self._counts |= Counter(detection.category for detection in observation.detections)
        for detection in observation.detections:
            if detection.confidence > self._best_frames.get(detection.category, (-1,))[0]:
                self._best_frames[detection.category] = detection.confidence, observation.detections
        if self._observation_count % self._strip_stride == 0:
            self._strip_images.append(_resize_long_side(observation.frame.image, STRIP_LONG_SIDE))
        self._observation_count += 1
        if len(self._strip_images) == MAX_STRIP_CANDIDATE_COUNT:
            self._strip_images = self._strip_images[::2]
            self._strip_stride *= 2

    def build_event(
        self, path: Path | str, event_id: int, first: FrameInterval, last: FrameInterval
    ) -> ScanEvent:
        """Return the event from `first` to `last`. It requires `has_detections`."""
        assert self._peak is not None
        frames = [self._peak.detections, *(detections for _, detections in self._best_frames.values())]
        detections_by_frame = {detections[0].frame: detections for detections in frames}
        last_duration = timedelta(seconds=last.end_seconds - last.start_seconds)
        return ScanEvent(
            path=path,
            id=event_id,
            start_seconds=round(first.start_seconds, 3),
            end_seconds=round(last.end_seconds, 3),
            first_frame=first.frame_index,
            last_frame=last.frame_index,
            capture_start=first.capture_time,
            capture_end=last.capture_time and last.capture_time + last_duration,
            peak_frame=self._peak.frame.index,
            peak_area=self._peak.area,
            counts={category: self._counts[category] for category in CATEGORIES if self._counts[category]},
            detections=sum((detections for _, detections in sorted(detections_by_frame.items())), ()),
            thumbnail=_resize_long_side(self._peak.frame.image, THUMBNAIL_LONG_SIDE),
            strip=tile_images(select_evenly(self._strip_images, STRIP_FRAME_COUNT), STRIP_COLUMN_COUNT),
        )


def _resize_long_side(image: np.ndarray, long_side: int) -> np.ndarray:
    height, width = image.shape[:2]
    scale = long_side / max(width, height)
    return resize_image(image, (max(1, round(scale * width)), max(1, round(scale * height))))
