"""The output of a tracker."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from movseg.categories import CategoryName
from movseg.segmentation.base import SegmentationResult
from movseg.tracking.blobs import Blob
from movseg.video.frame import Frame

PALETTE_INDEX_COUNT = 254
"""Usable indices of a palette PNG: 0 is the background, and DAVIS reserves 255 for unlabeled pixels."""


@dataclass(frozen=True, kw_only=True)
class TrackedObject:
    """A moving object in one frame.

    Attributes:
        id: Track id. Ids start at 1 and are never reused.
        category: The most probable category over the track's frames so far.
        confidence: Its mean probability, from 0 to 1. It is 0 if the model predicts no categories.
        box: (x, y, width, height) in zero-based pixels. It includes occluded parts if they are known.
        blob: The visible pixels, cropped.
        frame_size: (width, height) of the frame.
    """

    id: int
    category: CategoryName
    confidence: float
    box: tuple[int, int, int, int]
    blob: Blob = field(repr=False)
    frame_size: tuple[int, int] = field(repr=False)

    @property
    def mask(self) -> np.ndarray:
        """A new (H, W) bool array of the frame's size, True on the visible pixels."""
        mask = np.zeros(self.frame_size[::-1], bool)
        mask[self.blob.slices] = self.blob.mask
        return mask

    @property
    def center(self) -> tuple[float, float]:
        """The (x, y) center of `box`."""
        x, y, width, height = self.box
        return x + width / 2, y + height / 2

    @property
    def visibility(self) -> float:
        """The fraction of `box` that the bounding box of the visible pixels has in area, at most 1."""
        return min(1, self.blob.mask.size / (self.box[2] * self.box[3]))

    @property
    def palette_index(self) -> int:
        """The id wrapped to [1, `PALETTE_INDEX_COUNT`]."""
        return get_palette_index(self.id)


@dataclass(frozen=True)
class TrackedFrame:
    """A frame's segmentation and its disjoint objects.

    Attributes:
        result: The segmentation.
        objects: The objects of at least the minimum area, sorted by id.
        small_objects: Tracks that are below the minimum area in this frame. They are not exported, but
            selecting a track selects these pixels too.
    """

    result: SegmentationResult
    objects: Sequence[TrackedObject] = ()
    small_objects: Sequence[TrackedObject] = ()

    @property
    def frame(self) -> Frame:
        return self.result.frame

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool at `frame.size`."""
        return self.result.mask


def get_palette_index(track_id: int) -> int:
    return (track_id - 1) % PALETTE_INDEX_COUNT + 1
