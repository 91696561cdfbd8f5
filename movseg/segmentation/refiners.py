"""The refiner registry, and the refiners that process each frame independently."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from movseg.concurrency import WorkerPool
from movseg.extras import require_extra
from movseg.profiling import profile_section
from movseg.segmentation.base import FramePrediction, Refiner
from movseg.segmentation.masks import (
    group_duplicate_predictions,
    logits_to_probabilities,
    probabilities_to_logits,
    replace_logits,
)
from movseg.segmentation.sam_refiner.refiner import load_sam_refiner
from movseg.segmentation.settings import RefinerName

GUIDED_FILTER_RADIUS_RATIO = 1 / 200
"""Relative to the image's diagonal."""
GUIDED_FILTER_EPSILON = 50
CRF_MIN_PROBABILITY = 1e-4
CRF_ITERATION_COUNT = 5


@dataclass
class FrameRefiner:
    """A Refiner that applies `refine_function(logits, image)` to each frame independently."""

    refine_function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    context_frame_count: int = 0

    def refine_frame(self, logits: np.ndarray, image: np.ndarray) -> np.ndarray:
        return self.refine_function(logits, image)

    def refine_sequence(
        self, predictions: Iterable[FramePrediction], pool: WorkerPool
    ) -> Iterator[FramePrediction]:
        groups = group_duplicate_predictions(predictions)
        return chain.from_iterable(pool.map_items(self._refine_group, groups))

    @profile_section("edges")
    def _refine_group(self, group: list[FramePrediction]) -> list[FramePrediction]:
        return replace_logits(group, self.refine_function(group[0].logits, group[0].frame.image))


def skip_refinement(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    return logits


def apply_guided_filter(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Apply He et al.'s guided filter to the probabilities inside the foreground's bounding box."""
    probabilities = _upsample_probabilities(logits, image)
    radius = max(1, round(GUIDED_FILTER_RADIUS_RATIO * float(np.hypot(*probabilities.shape))))
    x, y, width, height = cv2.boundingRect((probabilities > 0.5).view(np.uint8))
    if width:
        margin = 2 * radius
        crop = np.s_[max(0, y - margin) : y + height + margin, max(0, x - margin) : x + width + margin]
        probabilities[crop] = cv2.ximgproc.guidedFilter(
            image[crop], probabilities[crop], radius, GUIDED_FILTER_EPSILON
        )
    return probabilities_to_logits(probabilities)


def apply_dense_crf(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Apply Krähenbühl and Koltun's DenseCRF, with the paper's kernel parameters.

    Unlike in the paper, the scores are not min-max normalized: that creates an object in an empty frame.
    """
    from pydensecrf.densecrf import DenseCRF2D

    if logits.max() < 0:
        return logits
    probabilities = _upsample_probabilities(logits, image).ravel()
    probabilities = np.clip(probabilities, CRF_MIN_PROBABILITY, 1 - CRF_MIN_PROBABILITY)
    height, width = image.shape[:2]
    crf = DenseCRF2D(width, height, 2)
    crf.setUnaryEnergy(-np.log(np.stack([1 - probabilities, probabilities])))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    crf.addPairwiseBilateral(sxy=50, srgb=10, rgbim=image.copy(), compat=5)
    _, foreground_marginals = np.asarray(crf.inference(CRF_ITERATION_COUNT))
    return probabilities_to_logits(foreground_marginals.reshape(height, width))


def _upsample_probabilities(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    return logits_to_probabilities(cv2.resize(logits, image.shape[1::-1]))


def _load_crf_refiner(device: str, backbone_directory: Path | None) -> Refiner:
    require_extra("crf", "--refine crf")
    return FrameRefiner(apply_dense_crf)


REFINER_LOADERS: dict[RefinerName, Callable[[str, Path | None], Refiner]] = {
    "none": lambda *_: FrameRefiner(skip_refinement),
    "guided": lambda *_: FrameRefiner(apply_guided_filter),
    "crf": _load_crf_refiner,
    "sam": load_sam_refiner,
}


def load_refiner(name: RefinerName, device: str = "cpu", backbone_directory: Path | None = None) -> Refiner:
    """Load a refiner. One with a pretrained model reads it from `backbone_directory` and runs on `device`.

    Raises:
        SetupError: If its optional package or pretrained model is unavailable.
    """
    return REFINER_LOADERS[name](device, backbone_directory)
