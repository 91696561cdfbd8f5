"""The images that scenes are composed of, grouped by what they show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import cv2
import numpy as np
from numpy.random import Generator

from movseg.categories import CATEGORIES, CategoryName
from movseg.training.synthetic.layers import UNKNOWN_CATEGORY, Sprite

PoolName = Literal["person", "pedestrian", "animal", "car", "vehicle", "other"]
"""`pedestrian` is the subset of `person` that shows one upright body; `vehicle` excludes cars."""
Prior = Mapping[PoolName, float]
"""The relative probability of each pool."""

POOL_CATEGORIES: dict[PoolName, CategoryName] = {
    "person": "person",
    "pedestrian": "person",
    "animal": "animal",
    "car": "vehicle",
    "vehicle": "vehicle",
    "other": "other",
}
MOBILE_PRIOR: Prior = {"person": 27, "pedestrian": 12, "animal": 32, "car": 13, "vehicle": 11, "other": 5}
MIXED_PRIOR: Prior = {"person": 26, "pedestrian": 6, "animal": 27, "car": 12, "vehicle": 9, "other": 20}
STATIC_PRIOR: Prior = {"person": 10, "animal": 8, "car": 11, "vehicle": 6, "other": 65}


class MaskedImage(Protocol):
    def read_rgba(self) -> np.ndarray:
        """Return (H, W, 4) uint8 RGB with the object mask as alpha."""


@dataclass(frozen=True)
class ImageCatalog:
    """Sources of objects and backgrounds.

    Attributes:
        images: Every image. They replace an empty pool, with an unknown category.
        pools: The images of each known kind.
        backgrounds: Functions that return (H, W, 3) uint8 RGB scenes with no prominent object that can move.
    """

    images: Sequence[MaskedImage]
    pools: Mapping[PoolName, Sequence[MaskedImage]]
    backgrounds: Sequence[Callable[[], np.ndarray]] = ()

    @classmethod
    def from_unlabeled(cls, images: Sequence[MaskedImage]) -> Self:
        return cls(images, {})

    def sample_image(self, prior: Prior, rng: Generator) -> Sprite:
        """Return a random image at its own size, mirrored half of the time."""
        pool_name = sample_pool_name(prior, rng)
        pool = self.pools.get(pool_name)
        category_index = CATEGORIES.index(POOL_CATEGORIES[pool_name]) if pool else UNKNOWN_CATEGORY
        pool = pool or self.images
        rgba = pool[int(rng.integers(len(pool)))].read_rgba()
        rgba = cv2.flip(rgba, 1) if rng.random() < 0.5 else rgba.copy()
        # Masks may have compression noise or hard edges; this gives all of them the same soft edge.
        rgba[..., 3] = cv2.GaussianBlur((rgba[..., 3] > 127) * np.uint8(255), (3, 3), 0.6)
        return Sprite(rgba, category_index)


def sample_pool_name(prior: Prior, rng: Generator) -> PoolName:
    weights = np.array(list(prior.values()), float)
    return list(prior)[rng.choice(len(prior), p=weights / weights.sum())]
