"""EpicFlow (Revaud et al., CVPR 2015): sparse matches, edge-aware interpolation, variational refinement."""

import math

import cv2
import numpy as np

from movseg.flow.base import FlowEstimator, list_directed_pairs
from movseg.flow.matching import MATCH_STRIDE, Matches, match_images, refine_motion_boundaries
from movseg.flow.ops import make_coordinate_grid, resize_flow, wrap_with_resizing

NEIGHBOR_COUNT = 32
"""Matches per local affine fit."""
INTERPOLATION_SIGMA = 0.045
MAX_MATCH_COUNT = 32766
"""OpenCV's interpolator indexes the matches with 16-bit integers."""
MAX_SMOOTH_GRADIENT_PIXELS = 1
JITTER_PIXELS = 0.01
BLUR_SIGMA = 0.7
REFINEMENT_SCALES = (0.7, 1, 1)
"""The image scale of each warping step."""


def load_estimator() -> FlowEstimator:
    """Return the `epic` backend."""
    return wrap_with_resizing(_estimate_flows)


def _estimate_flows(first: np.ndarray, second: np.ndarray, bidirectional: bool = False) -> list[np.ndarray]:
    pairs = list_directed_pairs(first, second, bidirectional=bidirectional)
    flows = []
    for (source, target), matches in zip(pairs, match_images(first, second), strict=False):
        flow = interpolate_matches(source, matches)
        flow = _apply_variational_refinement(flow, source, target)
        flows.append(refine_motion_boundaries(flow, source, target, matches))
    return flows


def interpolate_matches(image: np.ndarray, matches: Matches) -> np.ndarray:
    """Interpolate `matches` without crossing the edges of the (H, W, 3) uint8 source `image`.

    Returns:
        (H / 2, W / 2, 2) float32 flow, in half-resolution pixels.
    """
    half_image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    height, width = half_image.shape[:2]
    centers = make_coordinate_grid(*matches.valid_mask.shape) * (MATCH_STRIDE // 2) + MATCH_STRIDE // 4

    # Run time is proportional to the match count, and a quarter of the matches suffices in smooth regions.
    gradient = cv2.morphologyEx(matches.displacements, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    selected = gradient.max(2) > MAX_SMOOTH_GRADIENT_PIXELS
    selected[::2, ::2] = True
    selected &= matches.valid_mask & (centers < (width, height)).all(2)
    source_points = centers[selected]
    displacements = matches.displacements[selected] / 2
    if len(displacements) <= NEIGHBOR_COUNT:  # OpenCV would read out of bounds.
        translation = np.median(displacements, 0) if len(displacements) else 0
        return np.full((height, width, 2), translation, np.float32)

    # OpenCV's inlier threshold is the spread of the displacements: if all are equal, it returns zero flow.
    noise = np.random.default_rng(0).standard_normal(displacements.shape, np.float32)
    target_points = source_points + displacements + JITTER_PIXELS * noise
    stride = math.ceil(len(displacements) / MAX_MATCH_COUNT)
    interpolator = cv2.ximgproc.createEdgeAwareInterpolator()
    interpolator.setK(NEIGHBOR_COUNT)
    interpolator.setSigma(INTERPOLATION_SIGMA)
    return interpolator.interpolate(
        half_image, source_points[::stride].copy(), half_image, target_points[::stride].copy()
    )


def _apply_variational_refinement(flow: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    refinement = cv2.VariationalRefinement.create()
    refinement.setAlpha(3)
    refinement.setDelta(0.1)
    refinement.setGamma(1.67)
    refinement.setFixedPointIterations(3)
    refinement.setSorIterations(7)
    refinement.setOmega(1.95)
    gray_images = [
        cv2.GaussianBlur(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY), (0, 0), BLUR_SIGMA)
        for image in (source, target)
    ]
    for scale in REFINEMENT_SCALES:
        scaled_source, scaled_target = (
            cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for image in gray_images
        )
        height, width = scaled_source.shape
        flow = refinement.calc(scaled_source, scaled_target, resize_flow(flow, (width, height)))
    return flow
