"""Groups the foreground pixels of a frame into instances, by the boxes that they predict."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from movseg.image.boxes import compute_box_areas, compute_box_iou
from movseg.networks.config import BOX_CHANNELS, BOX_DISTANCE_SCALE, CATEGORY_CHANNELS, QUALITY_CHANNEL
from movseg.segmentation.order_statistics import select_evenly
from movseg.segmentation.regions import find_regions
from movseg.video.frame import Frame

MAX_INSTANCE_COUNT = 255
MAX_CANDIDATE_COUNT = 384
VOTE_IOU = 0.6
"""A cell votes for each candidate box that overlaps its own by this IoU."""
SUPPRESSION_IOU = 0.5
MIN_SUPPORT = 0.06
"""A box needs votes, weighted by their quality, from this fraction of its area."""
MIN_REGION_QUALITY = 0.75
"""A region whose cells predict a lower mean quality is one instance, with its own bounding box."""
COLOR_STRIPE_COUNT = 4

CAMERA_SAMPLE_STRIDE = 8
MIN_CAMERA_SAMPLE_COUNT = 8
CAMERA_INLIER_DISTANCE = 0.25
MIN_CAMERA_DISPLACEMENT = 0.02
"""In cells. Less is flow noise, which would accumulate on a fixed camera."""


@dataclass(frozen=True, slots=True)
class ObjectFields:
    """Dense predictions about the objects in a frame, on cells of a quarter of the decoder's resolution.

    Attributes:
        predictions: (OBJECT_CHANNELS, 4h, 4w) float32, laid out as in `networks.config`.
        backward_flow: (4h, 4w, 2) float32 flow to the previous frame, or None if it is zero or unknown.
    """

    predictions: np.ndarray
    backward_flow: np.ndarray | None


@dataclass(frozen=True, slots=True)
class FrameInstances:
    """The K instances of one frame: all that tracking reads. Their order means nothing across frames.

    Coordinates and areas are in pixels of the frame.

    Attributes:
        labels: (4h, 4w) uint8 over the whole frame: 0 for no instance, else 1 + its index.
        boxes_xyxy: (K, 4) float32 amodal boxes, clipped to the frame.
        scores: (K,) float32 predicted IoU of each box with the true one.
        is_component: (K,) bool, True where the predicted boxes were unreliable. The instance is then a
            connected region with its bounding box, and may hold several objects or part of one.
        category_probabilities: (K, 4) float32, in the order of `CATEGORIES`.
        displacements: (K, 2) float32 mean motion since the previous frame.
        areas: (K,) float32 visible areas.
        colors: (K, COLOR_STRIPE_COUNT, 3) float32 mean RGB of horizontal stripes of each box, from the top.
        camera_motion: (2, 3) float32 affine map of the background from the previous frame to this one.
        mask_area: () int64 pixel count of the mask that was grouped. Another count reveals an edit.
    """

    labels: np.ndarray
    boxes_xyxy: np.ndarray
    scores: np.ndarray
    is_component: np.ndarray
    category_probabilities: np.ndarray
    displacements: np.ndarray
    areas: np.ndarray
    colors: np.ndarray
    camera_motion: np.ndarray
    mask_area: np.ndarray

    def clear_motion(self) -> "FrameInstances":
        """Return the instances of a duplicate of this frame."""
        identity = np.eye(2, 3, dtype=np.float32)
        return replace(self, displacements=np.zeros_like(self.displacements), camera_motion=identity)


def group_instances(
    fields: ObjectFields, logits: np.ndarray, mask: np.ndarray, frame: Frame
) -> FrameInstances:
    """Group the foreground of a frame.

    Args:
        fields: The model's predictions for `frame`.
        logits: (h, w) float32 at any resolution, >= 0 on the foreground.
        mask: (H, W) bool, the same foreground at `frame.size`.
        frame: Provides the size and the colors.
    """
    height, width = fields.predictions.shape[1:]
    foreground = (logits >= 0) * np.uint8(255)
    coverage = cv2.resize(foreground, (width, height), interpolation=cv2.INTER_AREA)
    rows, columns = np.nonzero(coverage)
    coverages = coverage[rows, columns] / np.float32(255)
    predictions = fields.predictions[:, rows, columns].T
    centers = np.stack([columns, rows], 1).astype(np.float32) + 0.5
    distances = BOX_DISTANCE_SCALE * np.exp(predictions[:, BOX_CHANNELS].clip(-4, 4))
    cell_boxes = np.hstack([centers - distances[:, :2], centers + distances[:, 2:]])
    qualities = 1 / (1 + np.exp(-predictions[:, QUALITY_CHANNEL].clip(-8, 8)))
    cell_weights = qualities * coverages**2

    region_map, region_boxes = find_regions(foreground, coverage)
    boxes, assignments, is_component = _assign_cells(
        cell_boxes, qualities, cell_weights, region_map[rows, columns], region_boxes
    )
    labels = np.zeros((height, width), np.uint8)
    labels[rows, columns] = assignments + 1

    membership = assignments == np.arange(len(boxes))[:, None]
    weights = membership * cell_weights
    weights /= weights.sum(1, keepdims=True)
    category_scores = np.exp(predictions[:, CATEGORY_CHANNELS].clip(-20, 20))
    flows = np.zeros_like(centers) if fields.backward_flow is None else fields.backward_flow[rows, columns]
    scale = np.divide(frame.size, (width, height))
    return FrameInstances(
        labels=labels,
        boxes_xyxy=np.clip(boxes * np.tile(scale, 2), 0, np.tile(frame.size, 2)).astype(np.float32),
        scores=weights @ qualities,
        is_component=is_component,
        category_probabilities=weights @ (category_scores / category_scores.sum(1, keepdims=True)),
        displacements=(-weights @ flows * scale).astype(np.float32),
        areas=(membership @ coverages * scale.prod()).astype(np.float32),
        colors=_compute_stripe_colors(
            frame.image, centers, (width, height), boxes, assignments, cell_weights
        ),
        camera_motion=_estimate_camera_motion(fields.backward_flow, coverage, scale).astype(np.float32),
        mask_area=np.array(np.count_nonzero(mask), np.int64),
    )


def _select_boxes(cell_boxes: np.ndarray, cell_weights: np.ndarray) -> np.ndarray:
    """Return the (K, 4) modes of the cells' boxes, by voting and non-maximum suppression."""
    indices = np.array(select_evenly(range(len(cell_boxes)), MAX_CANDIDATE_COUNT), int)
    candidates, weights = cell_boxes[indices], cell_weights[indices]
    ious = compute_box_iou(candidates, candidates)
    votes = (ious > VOTE_IOU) * weights
    cells_per_candidate = len(cell_boxes) / max(len(indices), 1)
    is_available = np.ones(len(indices), bool)
    boxes: list[np.ndarray] = []
    for index in np.argsort(-votes.sum(1) * weights):
        if not is_available[index]:
            continue
        own_votes = votes[index] * is_available
        support = own_votes.sum() * cells_per_candidate / compute_box_areas(candidates[index])
        if support >= MIN_SUPPORT or not boxes:
            boxes.append(own_votes @ candidates / own_votes.sum())
            is_available &= ious[index] <= SUPPRESSION_IOU
    return np.array(boxes, np.float32).reshape(-1, 4)


def _assign_cells(
    cell_boxes: np.ndarray,
    qualities: np.ndarray,
    cell_weights: np.ndarray,
    region_indices: np.ndarray,
    region_boxes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the instances' boxes, each cell's index among them, and `is_component`."""
    is_reliable = np.bincount(region_indices, cell_weights * (qualities - MIN_REGION_QUALITY)) >= 0
    is_voting = is_reliable[region_indices]
    voted_boxes = _select_boxes(cell_boxes[is_voting], cell_weights[is_voting])
    box_indices = region_indices + len(voted_boxes)
    if len(voted_boxes):
        box_indices[is_voting] = compute_box_iou(cell_boxes[is_voting], voted_boxes).argmax(1)
    used_indices, assignments, cell_counts = np.unique(box_indices, return_inverse=True, return_counts=True)
    if len(used_indices) > MAX_INSTANCE_COUNT:  # The smallest instances become one.
        order = np.argsort(-cell_counts, kind="stable")
        assignments = np.minimum(order.argsort()[assignments], MAX_INSTANCE_COUNT - 1)
        used_indices = used_indices[order[:MAX_INSTANCE_COUNT]]
    return np.vstack([voted_boxes, region_boxes])[used_indices], assignments, used_indices >= len(voted_boxes)


def _compute_stripe_colors(
    image: np.ndarray,
    centers: np.ndarray,
    grid_size: tuple[int, int],
    boxes: np.ndarray,
    assignments: np.ndarray,
    cell_weights: np.ndarray,
) -> np.ndarray:
    """Return the `colors` of `FrameInstances`. A stripe without cells gets the mean of its instance."""
    subsample_offsets = np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]])[:, None] / 4
    x, y = ((centers + subsample_offsets) * image.shape[1::-1] / grid_size).astype(int).T
    weighted_colors = np.column_stack([image[y, x].mean(1), np.ones(len(centers))]) * cell_weights[:, None]
    top, bottom = boxes[assignments, 1], boxes[assignments, 3]
    stripes = (COLOR_STRIPE_COUNT * (centers[:, 1] - top) / (bottom - top)).clip(0, COLOR_STRIPE_COUNT - 1)
    sums = np.zeros((len(boxes), COLOR_STRIPE_COUNT, 4))
    np.add.at(sums, (assignments, stripes.astype(int)), weighted_colors)
    sums += sums.sum(1, keepdims=True) / 100
    return (sums[..., :3] / sums[..., 3:]).astype(np.float32)


def _estimate_camera_motion(
    backward_flow: np.ndarray | None, coverage: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Fit a similarity transform to the background's flow. `scale` is the (x, y) size of a cell in pixels."""
    offset = CAMERA_SAMPLE_STRIDE // 2
    is_background = coverage[offset::CAMERA_SAMPLE_STRIDE, offset::CAMERA_SAMPLE_STRIDE] == 0
    rows, columns = np.multiply(np.nonzero(is_background), CAMERA_SAMPLE_STRIDE) + offset
    if backward_flow is None or len(rows) < MIN_CAMERA_SAMPLE_COUNT:
        return np.eye(2, 3)
    flows = backward_flow[rows, columns]
    if np.median(np.hypot(*flows.T)) < MIN_CAMERA_DISPLACEMENT:
        return np.eye(2, 3)
    points = np.stack([columns, rows], 1) + 0.5
    transform, _ = cv2.estimateAffinePartial2D(
        (points + flows) * scale,
        points * scale,
        ransacReprojThreshold=CAMERA_INLIER_DISTANCE * scale.max(),
        maxIters=50,
    )
    return np.eye(2, 3) if transform is None else transform
