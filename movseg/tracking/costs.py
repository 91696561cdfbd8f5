"""The costs of continuing a track, on the scale of negative log-likelihoods."""

import math
from collections.abc import Sequence

import numpy as np

from movseg.image.boxes import get_box_center, get_box_size, repeat_xy
from movseg.tracking.track import Observation, Track

OCCLUSION_TIMEOUT_SECONDS = 2.6
"""An occlusion of 2 s, plus the time in which too little of the object is visible."""

POSITION_NOISE_RATIO = 0.2
"""Error of a predicted position, relative to the box's size."""
VELOCITY_NOISE_RATIO = 0.25
"""Its growth with the predicted distance."""
DRIFT_SIZES_PER_SECOND = 0.35
"""Its growth with time."""
UNKNOWN_SPEED_SIZES_PER_SECOND = 5
"""That growth for a track of one observation, which has no velocity."""
MAX_UNKNOWN_DRIFT_SIZES = 1.5
SHARED_DRIFT_SIZES = 0.5
"""The error of a position that was inferred inside a component shared with other objects."""
SIZE_WEIGHT = 2.0
COLOR_SCALE = 9.0
"""The mean difference of the stripe colors, out of 255, that costs 1."""
MAX_COLOR_COST = 5.0
STOP_PENALTY = 1.5
MAX_STOP_SPEED_SIZES_PER_SECOND = 0.5
"""A track that was faster when it reached the border has left the frame."""
REVERSAL_PENALTY = 2.0


def compute_match_costs(
    tracks: Sequence[Track],
    observations: Sequence[Observation],
    time_seconds: float,
    camera_motion: np.ndarray,
) -> np.ndarray:
    """Return the (track_count, observation_count) costs of assigning each observation to each track."""
    boxes = np.array([observation.box_xyxy for observation in observations])
    sizes = np.array([track.size for track in tracks])[:, None]
    predicted_boxes = np.array([track.predict_box(time_seconds) for track in tracks])[:, None]
    deviations = np.array([_estimate_deviation(track, time_seconds) for track in tracks])[:, None]
    was_shared = np.array([track.observation.is_shared for track in tracks])[:, None, None]
    shared_deviations = SHARED_DRIFT_SIZES * was_shared * np.sqrt(sizes.prod(-1, keepdims=True))
    costs = _compute_position_costs(predicted_boxes, boxes, sizes, np.hypot(deviations, shared_deviations))

    if observations[0].displacement is not None:
        centers = get_box_center(boxes)
        camera_shifts = centers @ camera_motion[:, :2].T + camera_motion[:, 2] - centers
        own_shifts = np.array([observation.displacement for observation in observations]) - camera_shifts
        last_boxes = np.array([track.last_box_xyxy for track in tracks])[:, None]
        flow_costs = _compute_position_costs(
            last_boxes, boxes - repeat_xy(own_shifts), sizes, shared_deviations
        )
        was_visible = np.array([track.miss_count == 1 for track in tracks])
        costs[was_visible] = np.fmin(costs, flow_costs)[was_visible]

    colors = np.array([() if item.colors is None else item.colors.ravel() for item in observations])
    track_colors = np.array([track.colors for track in tracks])[:, None]
    return (
        costs + _compute_size_costs(sizes, get_box_size(boxes)) + _compute_color_costs(track_colors, colors)
    )


def compute_link_cost(lost_track: Track, new_track: Track) -> float:
    """Return the cost of `new_track` continuing `lost_track` after an occlusion or a stop."""
    elapsed_seconds = new_track.first_seconds - lost_track.last_seconds
    if elapsed_seconds <= 0:
        return math.inf
    size = lost_track.size
    first_box = np.concatenate(
        [new_track.first_center - new_track.size / 2, new_track.first_center + new_track.size / 2]
    )

    position_cost = math.inf
    if can_stop_in_view(lost_track):
        position_cost = STOP_PENALTY + float(
            _compute_position_costs(lost_track.last_box_xyxy, first_box, size, 0)
        )
    if elapsed_seconds <= OCCLUSION_TIMEOUT_SECONDS:
        mean_velocity = (lost_track.velocity + new_track.velocity) / 2
        predicted_box = lost_track.last_box_xyxy + repeat_xy(mean_velocity * elapsed_seconds)
        deviation = _estimate_deviation(lost_track, new_track.first_seconds)
        # Positive if the two velocities oppose each other, up to 1 if both are fast.
        opposition = -lost_track.velocity @ new_track.velocity / size.prod()
        motion_cost = _compute_position_costs(predicted_box, first_box, size, deviation)
        position_cost = min(position_cost, float(motion_cost + REVERSAL_PENALTY * np.clip(opposition, 0, 1)))
    size_cost = _compute_size_costs(size, new_track.size)
    return position_cost + float(size_cost + _compute_color_costs(lost_track.colors, new_track.colors))


def can_stop_in_view(track: Track) -> bool:
    """Return False if the track was last seen leaving the frame."""
    speed_limit = MAX_STOP_SPEED_SIZES_PER_SECOND * math.sqrt(track.size.prod())
    return not track.is_at_border or math.hypot(*track.velocity) < speed_limit


def _estimate_deviation(track: Track, time_seconds: float) -> np.ndarray:
    """Return the (x, y) error, in pixels, that extrapolating the track to `time_seconds` adds."""
    elapsed_seconds = time_seconds - track.last_seconds
    side_length = math.sqrt(track.size.prod())
    if track.hit_count == 1:
        drift_sizes = min(UNKNOWN_SPEED_SIZES_PER_SECOND * elapsed_seconds, MAX_UNKNOWN_DRIFT_SIZES)
        return np.full(2, drift_sizes * side_length)
    return (
        VELOCITY_NOISE_RATIO * np.abs(track.velocity) + DRIFT_SIZES_PER_SECOND * side_length
    ) * elapsed_seconds


def _compute_position_costs(
    predicted_boxes: np.ndarray, boxes: np.ndarray, sizes: np.ndarray, deviations: np.ndarray | float
) -> np.ndarray:
    errors = np.abs(boxes - predicted_boxes)
    center_errors = np.abs(get_box_center(boxes) - get_box_center(predicted_boxes))
    # A partial occlusion displaces the center but leaves one of two opposite edges in position.
    edge_errors = np.minimum(np.minimum(errors[..., :2], errors[..., 2:]), center_errors)
    base_deviations = POSITION_NOISE_RATIO * (sizes + np.sqrt(sizes.prod(-1, keepdims=True))) / 2
    total_deviations = np.hypot(base_deviations, deviations)
    squared_distances = (((center_errors + edge_errors) / 2 / total_deviations) ** 2).sum(-1)
    return squared_distances / 2 + np.log(total_deviations / base_deviations).mean(-1)


def _compute_size_costs(sizes1: np.ndarray, sizes2: np.ndarray) -> np.ndarray:
    return SIZE_WEIGHT * np.abs(np.log(sizes1 / sizes2)).mean(-1)


def _compute_color_costs(colors1: np.ndarray, colors2: np.ndarray) -> np.ndarray | float:
    if not colors1.size:
        return 0.0
    return np.minimum(np.abs(colors1 - colors2).mean(-1) / COLOR_SCALE, MAX_COLOR_COST)
