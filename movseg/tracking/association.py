"""Assigns observations to tracks, confirms or rejects new tracks, and allocates ids."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import lap
import numpy as np

from movseg.image.boxes import compute_box_areas, compute_box_intersections, get_box_center
from movseg.tracking.base import PALETTE_INDEX_COUNT, get_palette_index
from movseg.tracking.costs import (
    OCCLUSION_TIMEOUT_SECONDS,
    can_stop_in_view,
    compute_link_cost,
    compute_match_costs,
)
from movseg.tracking.track import Observation, Track
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame

STOP_TIMEOUT_SECONDS = 35.0
TENTATIVE_TIMEOUT_SECONDS = 0.15
MIN_TIMEOUT_FRAMES = 2
"""No track ends before it has missed this many frames, however far apart they are."""

MAX_MATCH_COST = 8.5
MAX_LOST_MATCH_COST = 5.5
MAX_LINK_COST = 6.4
TENTATIVE_PENALTY = 1.0

MIN_TRACK_SECONDS = 0.3
MIN_FAST_TRACK_HITS = 3
MIN_FAST_TRACK_SIZES = 2.0
"""A shorter track counts if it has `MIN_FAST_TRACK_HITS` and has traveled this many times its size."""
LARGE_AREA_RATIO = 20
"""With this multiple of the minimum area, one observation confirms a track that is cut off."""
MAX_CONTAINED_RATIO = 0.75
"""A new track with more of its box inside a larger track's box is taken for a part of that object."""
MAX_PART_SECONDS = 2.0
"""Such a track is confirmed nevertheless after this time."""
TIME_TOLERANCE_SECONDS = 0.001


class TrackAssociator:
    """Maintains the tracks of one video.

    Args:
        min_area: Pixels that a track must reach to be confirmed.
        track_ids: The ids to allocate, in order.
        confirms_immediately: Whether one observation confirms a track.
    """

    def __init__(
        self, min_area: int, track_ids: Iterator[int] | None = None, *, confirms_immediately: bool
    ) -> None:
        self.tracks: list[Track] = []
        self._min_area = min_area
        self._track_ids = track_ids or count(1)
        self._confirms_immediately = confirms_immediately
        self._start_seconds: float | None = None
        self._frame_seconds = 0.0
        self._is_shot_short = True

    def advance_tracks(self, frame: Frame, camera_motion: np.ndarray) -> None:
        """Move the tracks to the next frame, and end those that have timed out or left it."""
        if self._start_seconds is None:
            self._start_seconds = frame.time_seconds
        self._frame_seconds = frame.duration_seconds or float(1 / DEFAULT_FRAME_RATE)
        self._is_shot_short = frame.time_seconds - self._start_seconds < MIN_TRACK_SECONDS
        has_camera_moved = (camera_motion != np.eye(2, 3)).any()
        for track in self.tracks:
            if has_camera_moved:
                track.apply_camera_motion(camera_motion)
            is_kept = not track.miss_count or (self._is_shot_short and track.id is None)
            track.is_ended = not is_kept and _has_expired(track, frame)
            track.miss_count += 1
        self._remove_ended_tracks()

    def assign_observations(
        self, observations: Sequence[Observation], frame: Frame, camera_motion: np.ndarray
    ) -> list[Track]:
        """Return each observation's track, which may be new. Call `advance_tracks` first."""
        time_seconds = frame.time_seconds
        candidates = [track for track in self.tracks if _is_matchable(track, time_seconds)]
        matches: dict[int, Track] = {}
        if candidates and observations:
            costs = compute_match_costs(candidates, observations, time_seconds, camera_motion)
            for row, track in zip(costs, candidates, strict=True):
                if track.miss_count > MIN_TIMEOUT_FRAMES and not self._confirms_immediately:
                    row[row > MAX_LOST_MATCH_COST] = math.inf
                row += TENTATIVE_PENALTY * (track.id is None)
            matches = {column: candidates[row] for row, column in _solve_assignment(costs, MAX_MATCH_COST)}

        assigned_tracks = []
        for index, observation in enumerate(observations):
            if index in matches:
                matches[index].add_observation(observation, time_seconds)
            else:
                matches[index] = Track(observation, time_seconds, frame.size)
                self.tracks.append(matches[index])
            assigned_tracks.append(matches[index])
        self._confirm_tracks(
            [track for track in assigned_tracks if self._is_confirmable(track, MIN_TRACK_SECONDS)]
        )
        return assigned_tracks

    def end_tracks(self) -> None:
        """End every track. A tentative one needs less time to be confirmed if this cuts it off."""
        self._confirm_tracks(
            [track for track in self.tracks if self._is_confirmable(track, self._get_cut_off_seconds(track))]
        )
        for track in self.tracks:
            track.is_ended = True
        self.tracks = []
        self._start_seconds = None

    def _get_cut_off_seconds(self, track: Track) -> float:
        """Return the duration that confirms a track at the end of its shot."""
        is_large = track.peak_area >= LARGE_AREA_RATIO * self._min_area
        if track.miss_count:
            # In a burst of stills, an object can move too far between frames to be matched.
            return 0 if is_large and self._is_shot_short else math.inf
        return 0 if is_large or track.first_seconds == self._start_seconds else MIN_TRACK_SECONDS / 2

    def _is_confirmable(self, track: Track, min_seconds: float) -> bool:
        if track.id is not None or track.peak_area < self._min_area:
            return False
        if self._confirms_immediately:
            return True
        visible_seconds = track.last_seconds - track.first_seconds + self._frame_seconds
        distance = math.dist(track.first_center, get_box_center(track.last_box_xyxy))
        is_fast = (
            track.hit_count >= MIN_FAST_TRACK_HITS and distance > MIN_FAST_TRACK_SIZES * track.size.max()
        )
        return (is_fast or visible_seconds + TIME_TOLERANCE_SECONDS >= min_seconds) and (
            visible_seconds > MAX_PART_SECONDS or not self._is_inside_larger_track(track)
        )

    def _is_inside_larger_track(self, track: Track) -> bool:
        area = track.observation.area
        boxes = [
            other.last_box_xyxy
            for other in self.tracks
            if not other.miss_count and other.observation.area > area
        ]
        intersections = compute_box_intersections(track.last_box_xyxy[None], np.reshape(boxes, (-1, 4)))
        return bool((intersections > MAX_CONTAINED_RATIO * compute_box_areas(track.last_box_xyxy)).any())

    def _confirm_tracks(self, new_tracks: list[Track]) -> None:
        """Let each of `new_tracks` continue a lost track, or else give it an id."""
        if not new_tracks:
            return
        lost_tracks = [track for track in self.tracks if track.id is not None and track.miss_count]
        costs = np.array([[compute_link_cost(lost, new) for new in new_tracks] for lost in lost_tracks])
        for row, column in _solve_assignment(costs, MAX_LINK_COST):
            lost_tracks[row].absorb_track(new_tracks[column])
            new_tracks[column].is_ended = True
        for track in sorted(new_tracks, key=lambda track: -track.peak_area):
            if not track.successor:
                track.id = self._allocate_track_id()
        self._remove_ended_tracks()

    def _allocate_track_id(self) -> int | None:
        """Return an id whose palette index is free, or None if visible tracks hold them all."""
        confirmed_tracks = [track for track in self.tracks if track.id is not None and not track.is_ended]
        if len(confirmed_tracks) >= PALETTE_INDEX_COUNT:
            stalest_track = max(confirmed_tracks, key=lambda track: track.miss_count)
            if not stalest_track.miss_count:
                return None
            stalest_track.is_ended = True
        used_indices = {
            get_palette_index(track.id) for track in self.tracks if track.id and not track.is_ended
        }
        return next(
            track_id for track_id in self._track_ids if get_palette_index(track_id) not in used_indices
        )

    def _remove_ended_tracks(self) -> None:
        self.tracks = [track for track in self.tracks if not track.is_ended]


def _is_matchable(track: Track, time_seconds: float) -> bool:
    """After an occlusion's timeout, only a confirmed new track can continue a track."""
    return (
        track.miss_count <= MIN_TIMEOUT_FRAMES
        or time_seconds - track.last_seconds <= OCCLUSION_TIMEOUT_SECONDS
    )


def _has_expired(track: Track, frame: Frame) -> bool:
    lost_seconds = frame.time_seconds - track.last_seconds
    if not can_stop_in_view(track):
        center = get_box_center(track.predict_box(frame.time_seconds))
        if ((center < 0) | (center > frame.size)).any():
            return True
        timeout_seconds = OCCLUSION_TIMEOUT_SECONDS
    else:
        timeout_seconds = STOP_TIMEOUT_SECONDS
    if track.id is None:
        timeout_seconds = TENTATIVE_TIMEOUT_SECONDS
    return track.miss_count >= MIN_TIMEOUT_FRAMES and lost_seconds > timeout_seconds


def _solve_assignment(costs: np.ndarray, max_cost: float) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of the minimum-cost matching among the costs below `max_cost`."""
    if not costs.size:
        return []
    _, columns, _ = lap.lapjv(costs.clip(max=2 * max_cost), extend_cost=True, cost_limit=max_cost)
    return [(row, column) for row, column in enumerate(columns.tolist()) if column >= 0]
