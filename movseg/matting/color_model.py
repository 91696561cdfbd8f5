"""Local Gaussian models of the foreground's and the background's colors, and their linear discriminant.

A pixel with coverage `alpha` has the color `alpha * F + (1 - alpha) * B`, so its projection on any axis that
separates F from B is linear in `alpha`. Fisher's discriminant is the axis that texture disturbs least.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from movseg.image.transforms import downsample_2x

COLOR_OFFSET = 128
"""Subtracted from colors, to keep float32 second moments accurate."""
NOISE_VARIANCE = 16.0
"""Added to each color variance, in squared 8-bit levels."""
_PRODUCT_CHANNELS = [0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]
"""The upper triangle of a 3×3 matrix, in row-major order."""


def compute_color_terms(image: np.ndarray) -> np.ndarray:
    """Return (10, H, W) float32 for an (H, W, 3) uint8 image: 1, the centered colors, and their products."""
    terms = np.empty((10, *image.shape[:2]), np.float32)
    terms[0] = 1
    colors = np.subtract(cv2.split(image), COLOR_OFFSET, terms[1:4], dtype=np.float32)
    for product, first, second in zip(terms[4:], *_PRODUCT_CHANNELS, strict=True):
        np.multiply(colors[first], colors[second], product)
    return terms


def accumulate_moments(terms: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Return the (10, H/2, W/2) sums of `weights * terms` in Gaussian windows of `sigma` input samples."""
    return np.array([cv2.GaussianBlur(downsample_2x(weights * term), (0, 0), sigma / 2) for term in terms])


@dataclass(frozen=True)
class ColorModel:
    """The statistics of each window, as float32 planes of one size.

    Attributes:
        foreground_mean: (3, h, w) centered color.
        background_mean: (3, h, w) centered color.
        discriminant: (4, h, w) coefficients of the first four color terms. They give `-separation / 2` for
            the background's mean and `separation / 2` for the foreground's.
        separation: (h, w) squared Mahalanobis distance between the means.
    """

    foreground_mean: np.ndarray
    background_mean: np.ndarray
    discriminant: np.ndarray
    separation: np.ndarray

    @classmethod
    def from_moments(cls, foreground_moments: np.ndarray, background_moments: np.ndarray) -> Self:
        """Fit the model to two results of `accumulate_moments`."""
        foreground_mean, foreground_covariance = _normalize_moments(foreground_moments)
        background_mean, background_covariance = _normalize_moments(background_moments)
        difference = foreground_mean - background_mean
        axis = _solve_regularized((foreground_covariance + background_covariance) / 2, difference)
        axis *= (foreground_moments[0] > 0) & (background_moments[0] > 0)
        bias = (axis * (foreground_mean + background_mean)).sum(0, keepdims=True) / -2
        separation = np.maximum((axis * difference).sum(0), 0)
        return cls(foreground_mean, background_mean, np.concatenate([bias, axis]), separation)


def upsample_planes(planes: np.ndarray) -> list[np.ndarray]:
    """Interpolate (C, h, w) planes of a model to the resolution of its color terms."""
    return [cv2.resize(plane, None, fx=2, fy=2) for plane in planes]


def _normalize_moments(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and the upper triangle of the covariance."""
    averages = moments[1:] / np.maximum(moments[0], 1e-20)
    mean = averages[:3]
    return mean, averages[3:] - mean[_PRODUCT_CHANNELS[0]] * mean[_PRODUCT_CHANNELS[1]]


def _solve_regularized(covariance: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve `(covariance + NOISE_VARIANCE * I) x = vector` by LDLᵀ. LAPACK is slow on so many 3×3 systems."""
    c00, c01, c02, c11, c12, c22 = covariance
    d0 = c00 + NOISE_VARIANCE
    l10, l20 = c01 / d0, c02 / d0
    d1 = c11 + NOISE_VARIANCE - l10 * c01
    l21 = (c12 - l20 * c01) / d1
    d2 = c22 + NOISE_VARIANCE - l20 * c02 - l21 * l21 * d1
    y1 = vector[1] - l10 * vector[0]
    x2 = (vector[2] - l20 * vector[0] - l21 * y1) / d2
    x1 = y1 / d1 - l21 * x2
    return np.array([vector[0] / d0 - l10 * x1 - l20 * x2, x1, x2])
