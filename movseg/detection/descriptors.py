"""Local descriptors on a grid over the image: DINOv2 patches, dense SIFT (Lowe, 2004) and color moments."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np

from movseg.detection.feature_spec import DescriptorName
from movseg.detection.fisher import Vocabulary
from movseg.image.transforms import resize_image
from movseg.networks.config import BACKBONE_CHANNELS
from movseg.networks.feature_extractor import FeatureExtractor
from movseg.networks.runtime.base import Runtime
from movseg.networks.runtime.factory import load_runtime

GRID_CELL_COUNT = 768
"""Approximate number of grid cells per image: 32×24 at an aspect ratio of 4:3."""
MAX_CACHED_GRID_SIZES = 32

GRID_CELL_SIZES = (16, 11, 8, 5)
"""Scales of SIFT and color: the image is resized so that a grid cell is this many pixels wide."""
KEYPOINTS_PER_SIDE = 2
"""Keypoints along each side of a grid cell, at each scale."""
SPATIAL_BINS_PER_SIDE = 4
SPATIAL_BIN_SIZE = 3
"""In pixels of the resized image."""
ORIENTATION_BIN_COUNT = 8
SIFT_NORM_OFFSET = 8.0
"""Added to the L1 norm, in gray levels, so that normalization does not amplify noise in flat patches."""

DescriptorExtractor = Callable[[np.ndarray, tuple[int, int]], np.ndarray]
"""Maps an (H, W, 3) uint8 RGB image and a (w, h) grid size to (h, w, n, d): n descriptors per grid cell."""


class DinoDescriptorExtractor:
    """Extracts (h, w, 1, 768) int8 descriptors: the outputs of DINOv2's blocks 9 and 12."""

    def __init__(self, runtime: Runtime) -> None:
        self._get_feature_extractor = lru_cache(MAX_CACHED_GRID_SIZES)(partial(FeatureExtractor, runtime))

    def __call__(self, image: np.ndarray, grid_size: tuple[int, int]) -> np.ndarray:
        (features,) = self._get_feature_extractor(grid_size).extract_features([image])
        return np.ascontiguousarray(features[BACKBONE_CHANNELS:].transpose(1, 2, 0)[:, :, None])


def load_descriptor_extractors(
    names: Iterable[DescriptorName], device: str, backbone_directory: Path | None
) -> dict[DescriptorName, DescriptorExtractor]:
    """Return the extractor of each descriptor. `device` and `backbone_directory` apply only to DINOv2."""
    extractors: dict[DescriptorName, DescriptorExtractor] = {}
    for name in names:
        if name == "dinov2":
            extractors[name] = DinoDescriptorExtractor(load_runtime(device, None, backbone_directory))
        else:
            extractors[name] = {"sift": extract_dense_sift, "colour": extract_dense_color}[name]
    return extractors


def encode_descriptors(name: DescriptorName, vocabulary: Vocabulary, descriptors: np.ndarray) -> np.ndarray:
    """Return the (h, w, length) Fisher gradients of (h, w, n, d) descriptors.

    DINOv2 omits the gradients of the standard deviations, which double the cost and lower the AP.
    """
    return vocabulary.compute_gradients(descriptors, means_only=name == "dinov2")


def extract_dense_sift(image: np.ndarray, grid_size: tuple[int, int]) -> np.ndarray:
    """Return (h, w, 16, 128) RootSIFT descriptors for a uint8 RGB image and a (w, h) grid."""
    gray_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    histograms = _sample_spatial_bins(gray_image, grid_size, _compute_orientation_maps)
    return np.sqrt(histograms / (histograms.sum(3, keepdims=True) + SIFT_NORM_OFFSET))


def extract_dense_color(image: np.ndarray, grid_size: tuple[int, int]) -> np.ndarray:
    """Return (h, w, 16, 96) descriptors: each spatial bin's RGB mean and standard deviation, in [0, 1]."""
    return _sample_spatial_bins(image, grid_size, _compute_color_moment_maps)


def compute_polar_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 gradient magnitude and angle, in radians, each with the shape of `image`."""
    gradient_x = cv2.Sobel(image, cv2.CV_32F, 1, 0, ksize=1)
    gradient_y = cv2.Sobel(image, cv2.CV_32F, 0, 1, ksize=1)
    return cv2.cartToPolar(gradient_x, gradient_y)


def _compute_orientation_maps(gray_image: np.ndarray) -> np.ndarray:
    """Return (H, W, 8) gradient magnitudes, linearly interpolated over orientation and position."""
    magnitudes, angles = compute_polar_gradients(gray_image)
    orientations = angles.ravel() * np.float32(ORIENTATION_BIN_COUNT / (2 * np.pi))
    lower_bins = orientations.astype(np.int32)
    upper_weights = magnitudes.ravel() * (orientations - lower_bins.astype(np.float32))
    pixel_indices = np.arange(gray_image.size)
    maps = np.zeros((gray_image.size, ORIENTATION_BIN_COUNT), np.float32)
    maps[pixel_indices, lower_bins % ORIENTATION_BIN_COUNT] = magnitudes.ravel() - upper_weights
    maps[pixel_indices, (lower_bins + 1) % ORIENTATION_BIN_COUNT] = upper_weights
    box_kernel = np.ones(SPATIAL_BIN_SIZE)
    triangle_kernel = np.convolve(box_kernel, box_kernel) / SPATIAL_BIN_SIZE**2
    return cv2.sepFilter2D(maps.reshape(*gray_image.shape, -1), -1, triangle_kernel, triangle_kernel)


def _compute_color_moment_maps(image: np.ndarray) -> np.ndarray:
    """Return (H, W, 6): the local mean and standard deviation of each channel."""
    colors = image / np.float32(255)
    kernel_size = SPATIAL_BIN_SIZE, SPATIAL_BIN_SIZE
    means = cv2.blur(colors, kernel_size)
    variances = cv2.blur(colors**2, kernel_size) - means**2
    return np.dstack([means, np.sqrt(variances.clip(0))])


def _sample_spatial_bins(
    image: np.ndarray, grid_size: tuple[int, int], compute_maps: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Sample the feature maps of each scale at the 4×4 bin centers around every keypoint."""
    grid_width, grid_height = grid_size
    descriptors_per_scale = []
    for cell_size in GRID_CELL_SIZES:
        maps = compute_maps(resize_image(image, (cell_size * grid_width, cell_size * grid_height)))
        # Axes: grid row, grid column, keypoint row, keypoint column, bin row, bin column.
        rows = _compute_bin_centers(grid_height, cell_size)[:, None, :, None, :, None]
        columns = _compute_bin_centers(grid_width, cell_size)[None, :, None, :, None, :]
        samples = maps.reshape(-1, maps.shape[2]).take(rows * maps.shape[1] + columns, 0)
        descriptors_per_scale.append(samples.reshape(grid_height, grid_width, KEYPOINTS_PER_SIDE**2, -1))
    return np.concatenate(descriptors_per_scale, 2)


def _compute_bin_centers(cell_count: int, cell_size: int) -> np.ndarray:
    """Return (cell_count, KEYPOINTS_PER_SIDE, SPATIAL_BINS_PER_SIDE) pixel indices along one axis."""
    keypoints = (np.arange(cell_count * KEYPOINTS_PER_SIDE) + 0.5) * cell_size / KEYPOINTS_PER_SIDE
    bin_offsets = SPATIAL_BIN_SIZE * (np.arange(SPATIAL_BINS_PER_SIDE) - (SPATIAL_BINS_PER_SIDE - 1) / 2)
    centers = keypoints.reshape(cell_count, KEYPOINTS_PER_SIDE, 1) + bin_offsets
    return centers.astype(int).clip(0, cell_count * cell_size - 1)
