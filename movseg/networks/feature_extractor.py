"""Extracts backbone features from images through a runtime. This module does not import torch."""

from collections.abc import Sequence

import cv2
import numpy as np

from movseg.image.transforms import resize_image
from movseg.networks.config import PATCH_SIZE
from movseg.networks.runtime.base import DeviceArray, Runtime, run_batched

MIN_GRID_SIDE = 6
"""In patches. Narrower frames are stretched, because DIS and MP-Net downsample them repeatedly."""


def compute_patch_grid(image_size: tuple[int, int], patch_count: int) -> tuple[int, int]:
    """Return the even (w, h) with about `patch_count` patches that best fits a (width, height) image."""
    long_side, short_side = max(image_size), min(image_size)
    short_count = max(MIN_GRID_SIDE, 2 * round((patch_count * short_side / long_side) ** 0.5 / 2))
    long_count = 2 * round(patch_count / short_count / 2)
    return (long_count, short_count) if image_size[0] >= image_size[1] else (short_count, long_count)


class FeatureExtractor:
    """Runs the backbone on a fixed patch grid.

    Args:
        runtime: Runtime that provides the backbone.
        grid_size: (w, h) in patches. Every image is resized to this grid.
    """

    def __init__(self, runtime: Runtime, grid_size: tuple[int, int]) -> None:
        self._runtime = runtime
        self._input_size = (PATCH_SIZE * grid_size[0], PATCH_SIZE * grid_size[1])
        self._position_embeddings = interpolate_position_embeddings(runtime.position_embeddings, grid_size)

    def extract_features(
        self, images: Sequence[np.ndarray], *, keep_on_device: bool = False
    ) -> list[DeviceArray]:
        """Return (1152, h, w) int8 features for each (H, W, 3) uint8 RGB image, as in `Runtime.run`."""
        samples = [(resize_image(image, self._input_size), self._position_embeddings) for image in images]
        outputs = run_batched(self._runtime, "backbone", samples, keep_on_device=keep_on_device)
        return [features for (features,) in outputs]


def interpolate_position_embeddings(embeddings: np.ndarray, grid_size: tuple[int, int]) -> np.ndarray:
    """Resize position embeddings by bicubic interpolation, as DINOv2 does in training.

    Args:
        embeddings: (C, H, W) float32 embeddings of the pretraining grid.
        grid_size: (w, h) of the target grid.

    Returns:
        (h·w, C) float32 embeddings in row-major order.
    """
    planes = [cv2.resize(plane, grid_size, interpolation=cv2.INTER_CUBIC) for plane in embeddings]
    return np.stack(planes, -1).reshape(-1, len(embeddings))
