"""Multi-object tracking: gives the instances of each frame ids, and divides its mask among them.

Association reads only `FrameInstances` and the frames' times, never pixels or masks. Stored instances
therefore give the same ids on every later export, also after a mask has been edited. Pixels without an
instance are tracked separately, as connected components.
"""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from movseg.image.boxes import get_box_size, repeat_xy
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.instances import FrameInstances
from movseg.tracking.association import TrackAssociator
from movseg.tracking.base import TrackedFrame, TrackedObject
from movseg.tracking.blobs import Blob, find_blobs
from movseg.tracking.components import observe_blobs, observe_instances
from movseg.tracking.partition import partition_mask
from movseg.tracking.summary import TrackSummary, update_summaries
from movseg.tracking.track import Observation, Track

FIRST_ADDED_TRACK_ID = 100_001
"""Objects that an edit adds to a mask get ids from here on, so that they shift no other id."""
MAX_GAP_SECONDS = 2.0
"""A longer gap in the recording ends every track."""
MIN_OBSERVATION_AREA_RATIO = 1 / 4
"""Regions below this fraction of `min_area` are not tracked, even as the rest of an occluded object."""

MAX_LOOK_AHEAD_SECONDS = 0.8
MAX_LOOK_AHEAD_PIXELS = 16 * 3840 * 2160
MIN_OCCLUDED_RATIO = 0.1
"""A box edge leaves the visible pixels only if the prediction exceeds them by this fraction of its size."""

_NO_CAMERA_MOTION = np.eye(2, 3)


@dataclass(frozen=True)
class _PendingFrame:
    """A result whose instances have been assigned to tracks, some of which may be tentative."""

    result: SegmentationResult
    is_discontinuous: bool
    tracks: Sequence[Track] = ()
    observations: Sequence[Observation] = ()
    labels: np.ndarray | None = None

    @property
    def is_decided(self) -> bool:
        return all(track.id or track.is_ended for track in self.tracks)


class Tracker:
    """Tracks the objects of one video.

    Args:
        min_area: Pixels that an object needs to be reported.
        look_ahead: Whether to hold frames back until their new tracks are confirmed or rejected. If False,
            an object is missing from the frames before its confirmation.

    Attributes:
        summaries: The tracks of the frames that have been returned, by id.
    """

    def __init__(self, min_area: int, *, look_ahead: bool = True) -> None:
        self.summaries: dict[int, TrackSummary] = {}
        self._min_area = min_area
        self._look_ahead = look_ahead
        self._pending_frames: deque[_PendingFrame] = deque()
        track_ids = count(1)
        self._instance_tracks = TrackAssociator(min_area, track_ids, confirms_immediately=False)
        self._component_tracks = TrackAssociator(min_area, track_ids, confirms_immediately=True)
        self._added_tracks = TrackAssociator(min_area, count(FIRST_ADDED_TRACK_ID), confirms_immediately=True)

    def track_results(self, results: Iterable[SegmentationResult]) -> Generator[TrackedFrame]:
        """Yield the tracked frame of each result of a whole video, also if `results` then raises."""
        try:
            for result in results:
                yield from self.process_result(result)
        except Exception:
            yield from self.flush_frames()
            raise
        yield from self.flush_frames()

    def process_result(self, result: SegmentationResult) -> list[TrackedFrame]:
        """Take the next result, and return the frames that have become final, in order."""
        is_discontinuous = result.is_shot_start or result.frame.gap_seconds > MAX_GAP_SECONDS
        if is_discontinuous:
            self._instance_tracks.end_tracks()
        self._pending_frames.append(self._assign_instances(result, is_discontinuous))
        tracked_frames = []
        while self._pending_frames and (self._pending_frames[0].is_decided or self._is_look_ahead_full()):
            tracked_frames.append(self._finalize_frame(self._pending_frames.popleft()))
        return tracked_frames

    def flush_frames(self) -> list[TrackedFrame]:
        """End every track, and return the frames that were held back."""
        self._instance_tracks.end_tracks()
        tracked_frames = list(map(self._finalize_frame, self._pending_frames))
        self._pending_frames.clear()
        self._component_tracks.end_tracks()
        self._added_tracks.end_tracks()
        return tracked_frames

    def _assign_instances(self, result: SegmentationResult, is_discontinuous: bool) -> _PendingFrame:
        instances, associator = result.instances, self._instance_tracks
        if instances is None:
            return _PendingFrame(result, is_discontinuous)
        associator.advance_tracks(result.frame, instances.camera_motion)
        min_area = MIN_OBSERVATION_AREA_RATIO * self._min_area
        observations, labels = observe_instances(instances, min_area, associator.tracks, result.frame)
        tracks = associator.assign_observations(observations, result.frame, instances.camera_motion)
        return _PendingFrame(result, is_discontinuous, tracks, observations, labels)

    def _is_look_ahead_full(self) -> bool:
        first, last = self._pending_frames[0].result.frame, self._pending_frames[-1].result.frame
        return (
            not self._look_ahead
            or last.time_seconds - first.time_seconds > MAX_LOOK_AHEAD_SECONDS
            or len(self._pending_frames) * first.size[0] * first.size[1] > MAX_LOOK_AHEAD_PIXELS
        )

    def _finalize_frame(self, pending_frame: _PendingFrame) -> TrackedFrame:
        result = pending_frame.result
        if pending_frame.is_discontinuous:
            self._component_tracks.end_tracks()
            self._added_tracks.end_tracks()
        if result.instances is None:
            blobs = find_blobs(result.mask, MIN_OBSERVATION_AREA_RATIO * self._min_area)
            objects = _track_components(self._component_tracks, blobs, result)
        else:
            objects, added_blobs = _build_instance_objects(pending_frame, result.instances)
            objects += _track_components(self._added_tracks, added_blobs, result)
        objects.sort(key=lambda item: item.id)
        tracked_frame = TrackedFrame(
            result,
            [item for item in objects if item.blob.area >= self._min_area],
            [item for item in objects if item.blob.area < self._min_area],
        )
        update_summaries(self.summaries, tracked_frame)
        return tracked_frame


def _build_instance_objects(
    pending_frame: _PendingFrame, instances: FrameInstances
) -> tuple[list[TrackedObject], list[Blob]]:
    """Return the objects of the confirmed tracks, and the components that an edit added to the mask."""
    result = pending_frame.result
    assert pending_frame.labels is not None
    tracks = [track.successor or track for track in pending_frame.tracks]
    boxes = {
        index: item.box_xyxy for index, item in enumerate(pending_frame.observations) if tracks[index].id
    }
    blobs, added_blobs = partition_mask(result.mask, pending_frame.labels, boxes, int(instances.mask_area))
    objects = []
    for index, blob in blobs.items():
        observation, box = pending_frame.observations[index], blob.box_xywh
        if added_blobs is None and (observation.is_box_predicted or observation.is_shared):
            box = _snap_box_to_blob(blob, observation.box_xyxy.clip(0, repeat_xy(result.frame.size)))
        objects.append(_build_object(tracks[index], blob, box, result))
    return objects, added_blobs or []


def _snap_box_to_blob(blob: Blob, amodal_box_xyxy: np.ndarray) -> tuple[int, int, int, int]:
    """Return an (x, y, width, height) box with the blob's edges where the prediction agrees with them."""
    is_different = np.abs(amodal_box_xyxy - blob.box_xyxy) > MIN_OCCLUDED_RATIO * repeat_xy(
        get_box_size(amodal_box_xyxy)
    )
    left, top, right, bottom = (
        np.where(is_different, amodal_box_xyxy, blob.box_xyxy).round().astype(int).tolist()
    )
    return left, top, max(right - left, 1), max(bottom - top, 1)


def _track_components(
    associator: TrackAssociator, blobs: list[Blob], result: SegmentationResult
) -> list[TrackedObject]:
    camera_motion = result.instances.camera_motion if result.instances else _NO_CAMERA_MOTION
    associator.advance_tracks(result.frame, camera_motion)
    observed_blobs = observe_blobs(blobs, associator.tracks, result.time_seconds)
    observations = [observation for observation, _ in observed_blobs]
    tracks = [
        track.successor or track
        for track in associator.assign_observations(observations, result.frame, camera_motion)
    ]
    return [
        _build_object(track, blob, blob.box_xywh, result)
        for track, (_, blob) in zip(tracks, observed_blobs, strict=True)
        if track.id
    ]


def _build_object(
    track: Track, blob: Blob, box: tuple[int, int, int, int], result: SegmentationResult
) -> TrackedObject:
    assert track.id is not None
    category, confidence = track.get_category()
    return TrackedObject(
        id=track.id,
        category=category,
        confidence=confidence,
        box=box,
        blob=blob,
        frame_size=result.frame.size,
    )
