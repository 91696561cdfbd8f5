"""Fits, for each cell near a mask's boundary, the affine function from a pixel's color to its alpha.

Two color models are used. The wide one samples far from the boundary, so it tolerates the mask's error and
is not biased by hair or blur. It first moves the boundary. The narrow one samples next to the moved
boundary, and takes over where the wide one cannot separate the colors. Where neither can, alpha follows the
signed distance. All lengths are in cells.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from movseg.matting.color_model import (
    COLOR_OFFSET,
    ColorModel,
    accumulate_moments,
    compute_color_terms,
    upsample_planes,
)

WIDE_FOREGROUND_MARGIN = 2.5
WIDE_BACKGROUND_MARGIN = 2.5
WIDE_WINDOW_SIGMA = 4.0
NARROW_FOREGROUND_MARGIN = 0.7
NARROW_BACKGROUND_MARGIN = 0.7
NARROW_WINDOW_SIGMA = 1.3
WIDE_MOMENT_WEIGHT = 0.005
"""Weight of the wide moments in the narrow ones, which defines those where their window has no samples."""

RELOCATION_HALF_SEPARATION = 8.0
"""The separation at which the wide model has half of its influence on the boundary."""
RELOCATION_MAX_EVIDENCE = 0.45
RELOCATION_DISTANCE_WEIGHT = 0.3
RELOCATION_SMOOTHING_SIGMA = 0.5

WIDE_HALF_SEPARATION = 60.0
"""The separation at which the wide and the narrow model have equal weight."""
NARROW_HALF_SEPARATION = 1.3
NARROW_GAIN = 1.5
"""Above 1, so that texture does not make the pixels next to a sharp edge translucent."""
WIDE_GAIN = 1.1
MAX_COLOR_EVIDENCE = 0.7
"""Limits the color's contribution to alpha, so that an outlier cannot override the distance."""
NARROW_DISTANCE_WEIGHT = 0.08
WIDE_DISTANCE_WEIGHT = 0.02
AMBIGUOUS_DISTANCE_WEIGHT = 0.9
"""Added where the colors do not separate, and divided by their Mahalanobis distance elsewhere."""
DISTANCE_CURVATURE = 0.16


@dataclass(frozen=True)
class BoundaryModel:
    """Per-cell float32 maps. `alpha = 0.5 + prior + clip(coefficients · (r, g, b, 1), ±MAX_COLOR_EVIDENCE)`.

    Attributes:
        coefficients: (rows, columns, 4), for 8-bit colors.
        prior: (rows, columns), positive inside the boundary.
        colors: The narrow color model.
    """

    coefficients: np.ndarray
    prior: np.ndarray
    colors: ColorModel


def compute_signed_distance(coverage: np.ndarray) -> np.ndarray:
    """Return the float32 distance to the boundary of a uint8 coverage map, positive inside."""
    inside = cv2.compare(coverage, 127, cv2.CMP_GT)  # type: ignore[call-overload]
    inside_distance, outside_distance = (
        cv2.distanceTransform(side, cv2.DIST_L2, 3) for side in (inside, ~inside)
    )
    # The transform measures between cell centers. Coverage gives the boundary's position within a cell.
    limit = sum(coverage.shape)
    distance = np.clip(inside_distance - outside_distance, -limit, limit)
    return distance - np.sign(distance) + (coverage.astype(np.float32) / 255 - 0.5)


def fit_boundary_model(cell_colors: np.ndarray, distance: np.ndarray) -> BoundaryModel:
    """Fit the model.

    Args:
        cell_colors: (rows, columns, 3) uint8 RGB, with even sides.
        distance: (rows, columns) signed distance to the mask's boundary.
    """
    terms = compute_color_terms(cell_colors)
    wide_foreground = accumulate_moments(
        terms, _weigh_samples(distance, WIDE_FOREGROUND_MARGIN), WIDE_WINDOW_SIGMA
    )
    wide_background = accumulate_moments(
        terms, _weigh_samples(-distance, WIDE_BACKGROUND_MARGIN), WIDE_WINDOW_SIGMA
    )
    wide = ColorModel.from_moments(wide_foreground, wide_background)

    distance = _relocate_boundary(terms, distance, wide)
    foreground = accumulate_moments(
        terms, _weigh_samples(distance, NARROW_FOREGROUND_MARGIN), NARROW_WINDOW_SIGMA
    )
    background = accumulate_moments(
        terms, _weigh_samples(-distance, NARROW_BACKGROUND_MARGIN), NARROW_WINDOW_SIGMA
    )
    narrow = ColorModel.from_moments(
        foreground + WIDE_MOMENT_WEIGHT * wide_foreground, background + WIDE_MOMENT_WEIGHT * wide_background
    )
    return _blend_models(wide, narrow, distance)


def _weigh_samples(depth: np.ndarray, margin: float) -> np.ndarray:
    """Rise steeply to 1 at `margin`. A part thinner than the margin is sampled along its center."""
    return np.square(np.square(np.clip(depth / margin, 0, 1)))


def _relocate_boundary(terms: np.ndarray, distance: np.ndarray, model: ColorModel) -> np.ndarray:
    """Classify each cell by its color and `distance`, and return the distance to the new boundary."""
    planes = upsample_planes(model.discriminant / (model.separation + RELOCATION_HALF_SEPARATION))
    evidence = planes[0] + planes[1] * terms[1] + planes[2] * terms[2] + planes[3] * terms[3]
    evidence = evidence.clip(-RELOCATION_MAX_EVIDENCE, RELOCATION_MAX_EVIDENCE)
    score = cv2.GaussianBlur(
        evidence + RELOCATION_DISTANCE_WEIGHT * distance, (0, 0), RELOCATION_SMOOTHING_SIGMA
    )
    coverage = (255 * score + 128).clip(0, 255).astype(np.uint8)
    return cv2.GaussianBlur(compute_signed_distance(coverage), (3, 3), 0.5)


def _blend_models(wide: ColorModel, narrow: ColorModel, distance: np.ndarray) -> BoundaryModel:
    wide_scale = 1 / (wide.separation + WIDE_HALF_SEPARATION)
    narrow_weight = WIDE_HALF_SEPARATION * wide_scale
    narrow_scale = narrow_weight / (narrow.separation + NARROW_HALF_SEPARATION)
    discriminant = (
        WIDE_GAIN * wide_scale * wide.discriminant + NARROW_GAIN * narrow_scale * narrow.discriminant
    )
    discriminant[0] -= COLOR_OFFSET * discriminant[1:].sum(0)
    narrow_slope = NARROW_DISTANCE_WEIGHT + AMBIGUOUS_DISTANCE_WEIGHT / np.sqrt(narrow.separation + 1)
    slope = cv2.resize(WIDE_DISTANCE_WEIGHT + narrow_weight * narrow_slope, distance.shape[::-1])
    prior = slope * distance * (1 + DISTANCE_CURVATURE * np.abs(distance))
    coefficients = cv2.resize(cv2.merge([*discriminant[1:], discriminant[0]]), distance.shape[::-1])
    return BoundaryModel(coefficients, prior, narrow)
