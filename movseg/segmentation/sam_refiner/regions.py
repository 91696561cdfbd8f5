"""Selects the image regions that SAM processes, and merges SAM's logits with the coarse logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

MARGIN_RATIO = 0.2
"""Relative to a component's size. Components whose margins touch form one region, such as rider and horse."""
MIN_MARGIN_PIXELS = 2
MIN_CROP_SIZE = 96
MAX_CROP_ASPECT_RATIO = 1.5
MAX_REGION_COUNT = 3
MIN_REGION_AREA_RATIO = 0.03
"""Relative to the largest region's foreground area. Smaller regions keep their coarse logits."""
MAX_BORDER_FOREGROUND_FRACTION = 0.03
"""If more of a crop's border is foreground, the object extends beyond the crop."""

BACKGROUND_LOGIT = -12
STATIC_LOGIT = -7
"""SAM adds nothing where all nearby coarse logits are below this, to exclude similar static objects."""
FOREGROUND_LOGIT = 2
HIGH_CONFIDENCE_LOGIT = 5
COARSE_LOGIT_WEIGHT = 0.1
BOUNDARY_TOLERANCE_RATIO = 0.025
"""The expected error of a coarse boundary, relative to the crop's size."""

BoxXywh = tuple[int, int, int, int]


@dataclass(frozen=True, slots=True)
class ObjectRegion:
    """A group of adjacent foreground components, and the crop around them.

    Attributes:
        frame_logits: (H, W) float32 coarse logits, with the other regions set to BACKGROUND_LOGIT.
        region_mask: (H, W) bool, True on the components' bounding boxes and margins.
        box_xywh: The crop, in pixels.
    """

    frame_logits: np.ndarray
    region_mask: np.ndarray
    box_xywh: BoxXywh

    @property
    def crop_slices(self) -> tuple[slice, slice]:
        return get_crop_slices(self.box_xywh)

    @property
    def coarse_logits(self) -> np.ndarray:
        """`frame_logits` inside the crop."""
        return self.frame_logits[self.crop_slices]

    def expand_crop(self, crop_logits: np.ndarray) -> "ObjectRegion | None":
        """Return the region with a larger crop, or None if `crop_logits` has no foreground at its border."""
        x, y, width, height = self.box_xywh
        step = max(width, height) // 2
        truncated_sides = find_truncated_sides(crop_logits, self.box_xywh, self.frame_logits.shape)
        left, top, right, bottom = (step * is_truncated for is_truncated in truncated_sides)
        if not (left or top or right or bottom):
            return None
        box_xywh = x - left, y - top, width + left + right, height + top + bottom
        return replace(self, box_xywh=fit_crop_to_frame(box_xywh, self.frame_logits.shape))


def find_object_regions(logits: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, list[ObjectRegion]]:
    """Return `logits` resized to the (H, W, 3) `image`, and their largest regions in descending area."""
    logits = cv2.resize(logits, image.shape[1::-1])
    foreground = logits > 0
    component_boxes = cv2.connectedComponentsWithStats(foreground.view(np.uint8))[2][1:, :4]
    box_mask = np.zeros(logits.shape, np.uint8)
    for box_xywh in component_boxes:
        cv2.rectangle(box_mask, _add_margin(box_xywh.tolist()), 1, cv2.FILLED)
    _, labels = cv2.connectedComponents(box_mask)
    areas = np.bincount(labels[foreground])
    regions = []
    for label in np.argsort(-areas, stable=True)[:MAX_REGION_COUNT]:
        if areas[label] > MIN_REGION_AREA_RATIO * areas.max():
            region_mask = labels == label
            box_xywh = _add_margin(cv2.boundingRect((foreground & region_mask).view(np.uint8)))
            frame_logits = np.where(region_mask | (labels == 0), logits, BACKGROUND_LOGIT)
            regions.append(ObjectRegion(frame_logits, region_mask, fit_crop_to_frame(box_xywh, logits.shape)))
    return logits, regions


def get_crop_slices(box_xywh: BoxXywh) -> tuple[slice, slice]:
    """Return the rows and columns of a box that lies inside the frame."""
    x, y, width, height = box_xywh
    return np.s_[y : y + height, x : x + width]


def compute_box_distance(first_xywh: BoxXywh, second_xywh: BoxXywh) -> int:
    """Return the L1 distance between the corners of two boxes."""
    return int(np.abs(np.subtract(first_xywh, second_xywh).reshape(2, 2).cumsum(0)).sum())


def find_truncated_sides(
    crop_logits: np.ndarray, box_xywh: BoxXywh, frame_shape: tuple[int, ...]
) -> list[bool]:
    """Return whether the foreground extends beyond the crop's left, top, right and bottom into the frame."""
    x, y, width, height = box_xywh
    borders = crop_logits[:, 0], crop_logits[0], crop_logits[:, -1], crop_logits[-1]
    are_interior = x > 0, y > 0, x + width < frame_shape[1], y + height < frame_shape[0]
    return [
        is_interior and bool((border > 0).mean() > MAX_BORDER_FOREGROUND_FRACTION)
        for border, is_interior in zip(borders, are_interior, strict=True)
    ]


def compute_stability_score(logits: np.ndarray) -> float:
    """Return the IoU of the masks at a high and a low threshold. Stable masks are rarely wrong."""
    high_threshold_area = int(np.count_nonzero(logits > FOREGROUND_LOGIT))
    low_threshold_area = int(np.count_nonzero(logits > -FOREGROUND_LOGIT))
    return high_threshold_area / max(1, low_threshold_area)


def compute_coverage(coarse_logits: np.ndarray, sam_logits: np.ndarray) -> float:
    """Return the fraction of the coarse foreground inside SAM's mask, weighted by the coarse logits."""
    weights = np.maximum(coarse_logits, 0)
    return float(weights[sam_logits > 0].sum() / weights.sum())


def merge_logits(coarse_logits: np.ndarray, sam_logits: np.ndarray) -> np.ndarray:
    """Return SAM's logits on the coarse mask's objects, and restore confident objects that SAM omits.

    The arguments and the result are float32 arrays of the crop's size.
    """
    tolerance_pixels = round(BOUNDARY_TOLERANCE_RATIO * coarse_logits.size**0.5)
    kernel = np.ones((2 * tolerance_pixels + 1,) * 2, np.uint8)
    coarse_mask = coarse_logits > 0
    upper_bound = 2 * (cv2.dilate(coarse_logits, kernel) - STATIC_LOGIT)
    merged = np.minimum(sam_logits + COARSE_LOGIT_WEIGHT * coarse_logits, upper_bound)
    merged = np.where(select_seeded_components(merged > 0, coarse_mask), merged, -np.abs(merged))

    # Coarse foreground attached to an object of SAM's is more often a shadow or a gap than another object.
    merged_mask = merged > 0
    is_attached = select_seeded_components(coarse_mask, merged_mask)
    min_logits = np.where(is_attached, HIGH_CONFIDENCE_LOGIT, FOREGROUND_LOGIT)
    omitted_mask = coarse_mask & ~_dilate_mask(merged_mask, kernel)
    restored_mask = select_seeded_components(omitted_mask, coarse_logits > min_logits)
    return np.where(_dilate_mask(restored_mask, kernel), np.maximum(merged, coarse_logits), merged)


def select_seeded_components(mask: np.ndarray, seed_mask: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that contain a pixel of `seed_mask`."""
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    is_seeded = np.bincount(labels[seed_mask & mask], minlength=label_count) > 0
    return is_seeded[np.asarray(labels, int)]


def _dilate_mask(mask: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), kernel).view(bool)


def _add_margin(box_xywh: Sequence[int]) -> BoxXywh:
    x, y, width, height = box_xywh
    margin = MIN_MARGIN_PIXELS + round(MARGIN_RATIO * (width * height) ** 0.5)
    return x - margin, y - margin, width + 2 * margin, height + 2 * margin


def fit_crop_to_frame(box_xywh: BoxXywh, frame_shape: tuple[int, ...]) -> BoxXywh:
    """Grow a box to MIN_CROP_SIZE and MAX_CROP_ASPECT_RATIO, and shift it inside the frame."""
    x, y, width, height = box_xywh
    min_length = max(MIN_CROP_SIZE, round(max(width, height) / MAX_CROP_ASPECT_RATIO))

    def fit_interval(start: int, length: int, frame_length: int) -> tuple[int, int]:
        new_length = min(max(length, min_length), frame_length)
        new_start = np.clip(start + (length - new_length) // 2, 0, frame_length - new_length)
        return int(new_start), int(new_length)

    x, width = fit_interval(x, width, frame_shape[1])
    y, height = fit_interval(y, height, frame_shape[0])
    return x, y, width, height
