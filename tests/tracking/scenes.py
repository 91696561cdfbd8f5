"""Scenes of moving ellipses, with the noisy object fields that a model would predict for them."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from movseg.categories import CATEGORIES
from movseg.networks.config import BOX_DISTANCE_SCALE
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.instances import ObjectFields
from movseg.segmentation.masks import apply_threshold
from movseg.tracking.base import TrackedObject
from movseg.tracking.tracker import Tracker
from movseg.video.frame import Frame

SIZE = (240, 160)
CELL_SIZE = 4
MIN_AREA = 30
RED, BLUE = (200, 30, 30), (30, 30, 200)


@dataclass
class Ellipse:
    """`centers` has one (x, y) per frame, which is NaN while the ellipse is absent."""

    centers: np.ndarray
    radii: tuple = (14, 14)
    color: tuple = RED
    category: str = "person"


def make_object(track_id, blob, category="other"):
    return TrackedObject(
        id=track_id, category=category, confidence=1, box=blob.box_xywh, blob=blob, frame_size=SIZE
    )


def make_two_lanes(frame_count=30):
    """A person in the upper lane, and from the tenth frame a vehicle in the lower one."""
    vehicle_centers = np.linspace((200, 120), (100, 120), frame_count)
    vehicle_centers[:10] = np.nan
    return [
        Ellipse(np.linspace((30, 40), (130, 40), frame_count)),
        Ellipse(vehicle_centers, (20, 10), BLUE, "vehicle"),
    ]


def render_scene(ellipses, get_occluded_slices=None, *, frame_rate=25, head="reliable", pan=(0, 0)):
    """Return each frame's result and ground truth labels. Later ellipses are in front.

    `head` is "reliable", "unreliable" for random boxes of low quality, or None for no object fields.
    `pan` is the motion of the background per frame, in pixels.
    """
    rng = np.random.default_rng(0)
    scene = []
    for index in range(len(ellipses[0].centers)):
        image = np.full((*SIZE[::-1], 3), 100, np.uint8)
        labels = np.zeros(SIZE[::-1], np.uint8)
        for label, ellipse in enumerate(ellipses, 1):
            if np.isfinite(center := ellipse.centers[index]).all():
                axes = tuple(map(int, ellipse.radii))
                cv2.ellipse(labels, tuple(map(round, center)), axes, 0, 0, 360, label, -1)
                image[labels == label] = ellipse.color
        fields = _predict_fields(ellipses, index, labels, pan, rng) if head else None
        if head == "unreliable":
            fields.predictions[:5] = rng.normal(0, 0.2, fields.predictions[:5].shape)
        if get_occluded_slices:
            labels[get_occluded_slices(index)] = 0
        noise = cv2.resize(rng.normal(0, 0.12, (16, 24)).astype(np.float32), SIZE).clip(-0.4, 0.4)
        logits = 8 * (cv2.blur((labels > 0).astype(np.float32), (5, 5)) + noise - 0.5)
        frame = Frame(index, f"{index:05d}", index / frame_rate, SIZE, image, 1 / frame_rate)
        (result,) = apply_threshold(0.5, [FramePrediction(frame, logits, object_fields=fields)])
        scene.append((result, labels))
    return scene


def _predict_fields(ellipses, index, labels, pan, rng):
    padded_labels = np.where(labels, labels, cv2.dilate(labels, np.ones((11, 11), np.uint8)))
    cell_labels = padded_labels[CELL_SIZE // 2 :: CELL_SIZE, CELL_SIZE // 2 :: CELL_SIZE]
    predictions = np.zeros((9, *cell_labels.shape), np.float32)
    flow = np.full((*cell_labels.shape, 2), np.divide(pan, -CELL_SIZE), np.float32)
    for label, ellipse in enumerate(ellipses, 1):
        rows, columns = np.nonzero(cell_labels == label)
        offsets = np.stack([columns, rows], 1) + 0.5 - ellipse.centers[index] / CELL_SIZE
        radii = np.divide(ellipse.radii, CELL_SIZE)
        distances = np.hstack([radii + offsets, radii - offsets]).clip(0.25)
        predictions[:4, rows, columns] = np.log(distances / BOX_DISTANCE_SCALE).T + rng.normal(
            0, 0.08, (4, 1)
        )
        predictions[4, rows, columns] = 1.5
        predictions[5 + CATEGORIES.index(ellipse.category), rows, columns] = 3
        flow[rows, columns] = (
            np.nan_to_num(ellipse.centers[max(index - 1, 0)] - ellipse.centers[index]) / CELL_SIZE
        )
    return ObjectFields(predictions, flow)


def track_scene(scene, **options):
    """Return the tracker and its frames."""
    tracker = Tracker(MIN_AREA, **options)
    return tracker, list(tracker.track_results(result for result, _ in scene))


def get_ids_by_label(scene):
    """Return, for each ground truth label, the majority track id in each frame where it is mostly visible."""
    ids_by_label = {}
    max_areas = {}
    for (result, labels), tracked_frame in zip(scene, track_scene(scene)[1], strict=True):
        id_map = np.zeros(labels.shape, int)
        for item in tracked_frame.objects:
            assert not id_map[item.mask].any()
            id_map[item.mask] = item.id
        assert not id_map[~result.mask].any()
        for label in range(1, labels.max() + 1):
            pixel_ids = id_map[labels == label]
            max_areas[label] = max(max_areas.get(label, 60), pixel_ids.size)
            if pixel_ids.size > max_areas[label] / 2:
                ids_by_label.setdefault(label, []).append(int(np.bincount(pixel_ids).argmax()))
    return ids_by_label


def get_id_sets(scene):
    return [set(ids) for _, ids in sorted(get_ids_by_label(scene).items())]


def count_id_switches(ids_by_label):
    return sum(previous != current for ids in ids_by_label.values() for previous, current in pairwise(ids))
