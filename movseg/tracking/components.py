"""Corrects connected components with the tracks' predictions: splits merged objects and joins fragments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from movseg.image.boxes import (
    compute_box_areas,
    compute_box_intersections,
    compute_box_iou,
    get_box_center,
    get_box_size,
    repeat_xy,
)
from movseg.segmentation.instances import MAX_INSTANCE_COUNT, FrameInstances
from movseg.tracking.blobs import Blob, crop_blob, merge_blobs
from movseg.tracking.costs import OCCLUSION_TIMEOUT_SECONDS
from movseg.tracking.track import Observation, Track
from movseg.video.frame import Frame

MIN_COVERED_RATIO = 0.5
"""A component contains a track if its box covers this fraction of the track's predicted box."""
MIN_SHARING_HITS = 3
"""A younger track may be a fragment of another object, and does not claim a part of a component."""
MIN_FRAGMENT_RATIO = 0.6
"""A component is a fragment of a track if this fraction of its box lies in the track's predicted box."""
MAX_FRAGMENTED_SECONDS = 0.5
"""Fragments that stay apart for longer are separate objects."""
MAX_UNION_SIZE_RATIO = 1.4
"""So are fragments that together exceed the track's size by this factor."""
MIN_SIZE_RATIO = 0.95
"""A box below this fraction of its track's size is taken to be partly occluded."""
MAX_SHARED_IOU = 0.5
MAX_HIDDEN_SECONDS = 1.0
"""After this time, only one of two tracks that overlap by more than `MAX_SHARED_IOU` keeps the component."""
SHARED_SCORE = 0.01
"""The weight of a shared component's colors and category, which mix several objects."""


@dataclass(frozen=True)
class _Region:
    """One or more components, and the boxes of the objects that they hold.

    Attributes:
        indices: The components. There are several only if there is one box.
        boxes_xyxy: (N, 4) boxes, occluded parts included.
        tracks: The N tracks that share the component, or none if N is 1.
    """

    indices: list[int]
    boxes_xyxy: np.ndarray
    tracks: Sequence[Track] = ()


def observe_blobs(
    blobs: Sequence[Blob], tracks: Sequence[Track], time_seconds: float
) -> list[tuple[Observation, Blob]]:
    """Return the objects of a frame's connected components, given the `tracks` advanced to its time."""
    observations = []
    for region in _plan_regions(np.reshape([blob.box_xyxy for blob in blobs], (-1, 4)), tracks, time_seconds):
        blob = merge_blobs([blobs[index] for index in region.indices])
        parts: Sequence[Blob | None] = [blob]
        if region.tracks:
            rows, columns = np.ogrid[blob.slices]
            nearest_indices = _find_nearest_boxes(columns + 0.5, rows + 0.5, region.boxes_xyxy)
            parts = [
                crop_blob(blob.mask & (nearest_indices == index), blob.x, blob.y)
                for index in range(len(region.tracks))
            ]
        for box, part in zip(region.boxes_xyxy, parts, strict=True):
            if part:
                observations.append(
                    (
                        Observation(
                            box_xyxy=box,
                            area=part.area,
                            is_shared=bool(region.tracks),
                            is_fragmented=len(region.indices) > 1,
                        ),
                        part,
                    )
                )
    return observations


def observe_instances(
    instances: FrameInstances, min_area: float, tracks: Sequence[Track], frame: Frame
) -> tuple[list[Observation], np.ndarray]:
    """Return the objects among the instances of at least `min_area`, and `instances.labels` for them.

    Only instances that are mere components are split or joined. Labels above the number of objects mark
    the cells of smaller instances.
    """
    is_large = instances.areas >= min_area
    regions = [
        _Region([index], instances.boxes_xyxy[[index]])
        for index in np.flatnonzero(is_large & ~instances.is_component).tolist()
    ]
    component_indices = np.flatnonzero(is_large & instances.is_component)
    for region in _plan_regions(instances.boxes_xyxy[component_indices], tracks, frame.time_seconds):
        regions.append(replace(region, indices=component_indices[region.indices].tolist()))

    rows, columns = np.nonzero(instances.labels)
    instance_indices = instances.labels[rows, columns] - 1
    cell_size = np.divide(frame.size, instances.labels.shape[::-1])
    object_indices = np.full(len(rows), -1)
    observations: list[Observation] = []
    for region in regions:
        is_member = (instance_indices == np.array(region.indices)[:, None]).any(0)
        x, y = (columns[is_member] + 0.5) * cell_size[0], (rows[is_member] + 0.5) * cell_size[1]
        nearest_indices = _find_nearest_boxes(x, y, region.boxes_xyxy)
        object_indices[is_member] = len(observations) + nearest_indices
        largest_index = max(region.indices, key=instances.areas.__getitem__)
        observation = Observation(
            box_xyxy=region.boxes_xyxy[0].astype(float),
            area=float(instances.areas[region.indices].sum()),
            score=float(instances.scores[largest_index]),
            is_fragmented=len(region.indices) > 1,
            is_box_predicted=not instances.is_component[largest_index],
            displacement=instances.displacements[largest_index],
            colors=instances.colors[largest_index],
            category_probabilities=instances.category_probabilities[largest_index],
        )
        if not region.tracks:
            observations.append(observation)
        for index, (track, box) in enumerate(zip(region.tracks, region.boxes_xyxy, strict=False)):
            area = observation.area * np.mean(nearest_indices == index)
            observations.append(
                replace(
                    observation,
                    box_xyxy=box,
                    area=area,
                    score=SHARED_SCORE,
                    is_shared=True,
                    displacement=np.full(2, np.nan),
                    colors=track.colors,
                )
            )
    is_small = object_indices < 0
    object_indices[is_small] = len(observations) + (np.cumsum(~is_large) - 1)[instance_indices[is_small]]
    labels = np.zeros_like(instances.labels)
    labels[rows, columns] = np.minimum(object_indices + 1, MAX_INSTANCE_COUNT)
    return observations[: MAX_INSTANCE_COUNT - 1], labels


def _plan_regions(boxes_xyxy: np.ndarray, tracks: Sequence[Track], time_seconds: float) -> list[_Region]:
    tracks = [
        track
        for track in tracks
        if track.id
        and track.hit_count >= MIN_SHARING_HITS
        and time_seconds - track.last_seconds <= OCCLUSION_TIMEOUT_SECONDS
    ]
    if not tracks or not len(boxes_xyxy):
        return [_Region([index], box[None]) for index, box in enumerate(boxes_xyxy)]
    predicted_boxes = np.array([track.predict_box(time_seconds) for track in tracks])
    intersections = compute_box_intersections(boxes_xyxy, predicted_boxes)
    is_covered = intersections > MIN_COVERED_RATIO * compute_box_areas(predicted_boxes)
    is_covered &= intersections == intersections.max(0)
    fragment_ratios = intersections / compute_box_areas(boxes_xyxy)[:, None]

    regions = []
    fragments_by_track = defaultdict(list)
    for index, (box, covered_row, ratios) in enumerate(
        zip(boxes_xyxy, is_covered, fragment_ratios, strict=True)
    ):
        if covered_row.sum() > 1:
            covered_row[covered_row] = _select_visible_tracks(
                list(compress(tracks, covered_row)),
                _align_boxes(predicted_boxes[covered_row], box),
                time_seconds,
            )
        if covered_row.sum() > 1:
            sharing_tracks = list(compress(tracks, covered_row))
            regions.append(_Region([index], _align_boxes(predicted_boxes[covered_row], box), sharing_tracks))
        elif covered_row.any() or ratios.max() > MIN_FRAGMENT_RATIO:
            fragments_by_track[(covered_row if covered_row.any() else ratios).argmax()].append(index)
        else:
            regions.append(_Region([index], box[None]))
    for track_index, indices in fragments_by_track.items():
        track, boxes = tracks[track_index], boxes_xyxy[indices]
        union_box = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
        is_too_large = (get_box_size(union_box) > MAX_UNION_SIZE_RATIO * track.size).any()
        if len(indices) > 1 and (is_too_large or track.fragmented_seconds > MAX_FRAGMENTED_SECONDS):
            regions += [_Region([index], boxes_xyxy[[index]]) for index in indices]
        else:
            regions.append(
                _Region(indices, _complete_box(union_box, predicted_boxes[track_index], track.size)[None])
            )
    return regions


def _select_visible_tracks(
    tracks: Sequence[Track], boxes_xyxy: np.ndarray, time_seconds: float
) -> np.ndarray:
    """Return False for each track that has long shared a component in which it coincides with another."""
    is_coincident = compute_box_iou(boxes_xyxy, boxes_xyxy) > MAX_SHARED_IOU
    is_visible = np.zeros(len(tracks), bool)
    for index, track in sorted(enumerate(tracks), key=lambda item: -item[1].last_unshared_seconds):
        is_recent = time_seconds - track.last_unshared_seconds <= MAX_HIDDEN_SECONDS
        is_visible[index] = is_recent or not (is_coincident[index] & is_visible).any()
    return is_visible


def _complete_box(visible_box: np.ndarray, predicted_box: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Extend a box that has shrunk below `size`, on the sides that are farther from their prediction."""
    missing_size = np.maximum(MIN_SIZE_RATIO * size - get_box_size(visible_box), 0)
    errors = np.abs(visible_box - predicted_box)
    is_start_occluded = errors[:2] > errors[2:]
    return visible_box + np.concatenate(
        [-missing_size * is_start_occluded, missing_size * ~is_start_occluded]
    )


def _align_boxes(boxes_xyxy: np.ndarray, outer_box: np.ndarray) -> np.ndarray:
    """Move the outermost box on each side to the edge of `outer_box`, and the others inside it."""
    boxes_xyxy = boxes_xyxy.copy()
    outermost_indices = [*boxes_xyxy[:, :2].argmin(0), *boxes_xyxy[:, 2:].argmax(0)]
    for edge, index in enumerate(outermost_indices):
        boxes_xyxy[index, edge % 2 :: 2] += outer_box[edge] - boxes_xyxy[index, edge]
    overhangs = np.maximum(outer_box[:2] - boxes_xyxy[:, :2], 0) - np.maximum(
        boxes_xyxy[:, 2:] - outer_box[2:], 0
    )
    return boxes_xyxy + repeat_xy(overhangs)


def _find_nearest_boxes(x: np.ndarray, y: np.ndarray, boxes_xyxy: np.ndarray) -> np.ndarray:
    """Return each point's index of the box whose center is nearest, relative to its size."""
    if len(boxes_xyxy) == 1:
        return np.zeros(np.broadcast(x, y).shape, int)
    distances = [
        ((x - center_x) / width) ** 2 + ((y - center_y) / height) ** 2
        for (center_x, center_y), (width, height) in zip(
            get_box_center(boxes_xyxy), get_box_size(boxes_xyxy), strict=True
        )
    ]
    return np.argmin(distances, axis=0)
