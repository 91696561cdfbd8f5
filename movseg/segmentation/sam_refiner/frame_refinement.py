"""Refines the object regions of one frame: by interpolation if possible, and otherwise with SAM."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from movseg.networks.runtime.base import DeviceArray, Runtime
from movseg.segmentation.sam_refiner.interpolation import SegmentedCrop, interpolate_logits
from movseg.segmentation.sam_refiner.memory_bank import MemoryEntry, select_memories
from movseg.segmentation.sam_refiner.predictor import SamCropPredictor
from movseg.segmentation.sam_refiner.regions import (
    BACKGROUND_LOGIT,
    BoxXywh,
    ObjectRegion,
    compute_box_distance,
    compute_coverage,
    compute_stability_score,
    find_object_regions,
    get_crop_slices,
    merge_logits,
)

MAX_CROPS_PER_FRAME = 4
MIN_COVERAGE = 0.5
"""A prediction from other frames that covers less of the coarse mask is of a different object."""
INTERPOLATED_COARSE_WEIGHT = 0.4
"""Interpolated logits are less reliable than SAM's, so the coarse logits get this additional weight."""


@dataclass(frozen=True, slots=True)
class RefinedFrame:
    """An (H, W, 3) uint8 RGB `image`, its refined logits, and the last crop of each object region."""

    image: np.ndarray
    logits: np.ndarray
    boxes_xywh: Sequence[BoxXywh] = ()

    def get_matching_crop(self, box_xywh: BoxXywh) -> SegmentedCrop:
        """Return a crop with the size of another frame's `box_xywh`, centered on the most similar box."""
        x, y, width, height = min(self.boxes_xywh, key=lambda box: compute_box_distance(box, box_xywh))
        crop_width, crop_height = box_xywh[2:]
        left = min(max(x + (width - crop_width) // 2, 0), self.image.shape[1] - crop_width)
        top = min(max(y + (height - crop_height) // 2, 0), self.image.shape[0] - crop_height)
        crop = get_crop_slices((left, top, crop_width, crop_height))
        return SegmentedCrop(self.image[crop], self.logits[crop])


class FrameRefinement:
    """Refines the coarse `logits` of an (H, W, 3) uint8 RGB `image`. SAM encodes each crop at most once."""

    def __init__(self, runtime: Runtime, logits: np.ndarray, image: np.ndarray, frame_index: int = 0) -> None:
        self._runtime = runtime
        self._logits = logits
        self._image = image
        self._frame_index = frame_index
        self._predictors: dict[BoxXywh, SamCropPredictor] = {}

    def encode_memory_entries(self) -> list[MemoryEntry]:
        """Return an entry for each object region that keeps some foreground after it prompts SAM."""
        entries = []
        for region in find_object_regions(self._logits, self._image)[1]:
            predictor = self._get_predictor(region)
            prompted = predictor.predict_from_mask(region.coarse_logits)
            merged_logits = merge_logits(region.coarse_logits, prompted.logits)
            if merged_logits.max() > 0:
                stability_score = compute_stability_score(region.coarse_logits)
                memory = predictor.encode_memory(merged_logits, prompted.output_token)
                entries.append(MemoryEntry(self._frame_index, region.box_xywh, stability_score, memory))
        return entries

    def refine_regions(
        self, entries_by_frame: Sequence[list[MemoryEntry]] = (), neighbors: Sequence[RefinedFrame] = ()
    ) -> RefinedFrame:
        """Return the frame with (H, W) float32 logits, or with the coarse ones if they have no foreground.

        Args:
            entries_by_frame: The memory entries of nearby keyframes.
            neighbors: An earlier and a later frame to interpolate between, if there are both.
        """
        if self._logits.max() <= 0:
            return RefinedFrame(self._image, self._logits)
        logits, regions = find_object_regions(self._logits, self._image)
        for region in regions:
            logits[region.region_mask] = BACKGROUND_LOGIT
        boxes_xywh = []
        for region in regions:
            memories = select_memories(entries_by_frame, self._frame_index, region.box_xywh)
            crop_logits = self._segment_region(region, memories, neighbors)
            for _ in range(MAX_CROPS_PER_FRAME // len(regions) - 1):
                expanded_region = region.expand_crop(crop_logits)
                if expanded_region is None:
                    break
                region = expanded_region
                crop_logits = self._segment_region(region, memories, neighbors)
            logits[region.crop_slices] = np.maximum(logits[region.crop_slices], crop_logits)
            boxes_xywh.append(region.box_xywh)
        self._predictors.clear()
        return RefinedFrame(self._image, logits, boxes_xywh)

    def _segment_region(
        self, region: ObjectRegion, memories: Sequence[DeviceArray], neighbors: Sequence[RefinedFrame]
    ) -> np.ndarray:
        def is_same_object(logits: np.ndarray) -> bool:
            return compute_coverage(region.coarse_logits, logits) >= MIN_COVERAGE

        if neighbors and all(neighbor.boxes_xywh for neighbor in neighbors):
            crops = (neighbor.get_matching_crop(region.box_xywh) for neighbor in neighbors)
            interpolated_logits = interpolate_logits(self._image[region.crop_slices], *crops)
            if interpolated_logits is not None and is_same_object(interpolated_logits):
                interpolated_logits += INTERPOLATED_COARSE_WEIGHT * region.coarse_logits
                return merge_logits(region.coarse_logits, interpolated_logits)
        predictor = self._get_predictor(region)
        if not memories or not is_same_object(logits := predictor.predict_from_memory(memories).logits):
            logits = predictor.predict_from_mask(region.coarse_logits).logits
        return merge_logits(region.coarse_logits, logits)

    def _get_predictor(self, region: ObjectRegion) -> SamCropPredictor:
        if region.box_xywh not in self._predictors:
            self._predictors[region.box_xywh] = SamCropPredictor(self._runtime, self._image, region.box_xywh)
        return self._predictors[region.box_xywh]
