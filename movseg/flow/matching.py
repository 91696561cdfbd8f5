"""Sparse descriptor matches, which initialize `ldof` and `epic` and sharpen their motion boundaries."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from movseg.flow.ops import warp_image
from movseg.flow.patch_match import PatchMatch, compute_census_descriptors

MATCH_STRIDE = 6
"""Pixels between matches."""
MAX_COARSEST_PIXEL_COUNT = 3000
"""The coarsest pyramid level is searched exhaustively."""
MAX_OUTLIER_COUNT = 300
MAX_OUTLIER_FRACTION = 0.1
"""Limits on the grid points that are matched again at each level."""

MAX_HAMMING_DISTANCE = 60
"""Of 192 bits."""
MIN_DISTINCTIVENESS = 4
MIN_SPECKLE_SIZE = 5
MAX_SPECKLE_DIFFERENCE = 2
"""A valid match lies in a region of `MIN_SPECKLE_SIZE` points whose neighbors differ by at most this."""

ERROR_WINDOW = np.ones((5, 5), np.uint8)
MIN_REPLACEMENT_DISTANCE = 2
"""In pixels. A match that is closer to the flow than this never replaces it."""
ERROR_RATIO = 2
ERROR_MARGIN = 2
"""A match replaces the flow if ERROR_RATIO * its error + ERROR_MARGIN gray levels < the flow's error."""


@dataclass(frozen=True)
class Matches:
    """One match per grid cell of `MATCH_STRIDE` pixels. The last cells may extend past the image.

    Attributes:
        displacements: (rows, columns, 2) float32 flow at each cell's center, in pixels.
        valid_mask: (rows, columns) bool.
    """

    displacements: np.ndarray
    valid_mask: np.ndarray


class _PyramidLevel(NamedTuple):
    image: np.ndarray
    stride: int


def match_images(first: np.ndarray, second: np.ndarray) -> tuple[Matches, Matches]:
    """Return the forward and backward matches between two (H, W, 3) uint8 RGB images."""
    forward_searches: list[PatchMatch] = []
    backward_searches: list[PatchMatch] = []
    for first_level, second_level in zip(_build_pyramid(first), _build_pyramid(second), strict=True):
        first_descriptors = compute_census_descriptors(first_level.image)
        second_descriptors = compute_census_descriptors(second_level.image)
        shape = first_level.image.shape[:2]
        forward = PatchMatch(first_descriptors, second_descriptors, shape, first_level.stride)
        backward = PatchMatch(second_descriptors, first_descriptors, shape, first_level.stride)
        for search, coarser_searches in ((forward, forward_searches), (backward, backward_searches)):
            if coarser_searches:
                search.initialize_from_coarser_level(coarser_searches[-1])
            else:
                all_cells = np.ones(search.costs.shape, bool)
                search.search_exhaustively(all_cells, all_cells)
            search.propagate_matches()
            coarser_searches.append(search)
        _rematch_outliers(forward, backward)
    return (
        _merge_finest_levels(forward_searches, backward_searches),
        _merge_finest_levels(backward_searches, forward_searches),
    )


def _build_pyramid(image: np.ndarray) -> list[_PyramidLevel]:
    """Return YCrCb levels, coarsest first, each of a size that is a multiple of its stride."""
    level_image = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2YCrCb)
    levels: list[_PyramidLevel] = []
    while len(levels) < 2 or levels[0].image[..., 0].size > MAX_COARSEST_PIXEL_COUNT:
        bottom, right = (-length % MATCH_STRIDE for length in level_image.shape[:2])
        padded = cv2.copyMakeBorder(level_image, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        if levels:
            levels.insert(0, _PyramidLevel(level_image, MATCH_STRIDE // 2))
        else:
            levels.append(_PyramidLevel(padded, MATCH_STRIDE))
        level_image = cv2.resize(padded, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return levels


def _rematch_outliers(forward: PatchMatch, backward: PatchMatch) -> None:
    """Match the outliers of both images with each other at any distance.

    This recovers small, fast objects that are not visible at coarser levels.
    """
    source_outliers = _select_outliers(forward, backward)
    target_outliers = _select_outliers(backward, forward)
    forward.search_exhaustively(source_outliers, target_outliers)
    forward.propagate_matches()
    backward.search_exhaustively(target_outliers, source_outliers)
    backward.propagate_matches()


def _select_outliers(search: PatchMatch, reverse: PatchMatch) -> np.ndarray:
    weights = np.where(search.check_consistency(reverse), np.float32(0.5), np.float32(1))
    costs = cv2.blur(search.costs * weights, (3, 3))
    outlier_fraction = min(MAX_OUTLIER_FRACTION, MAX_OUTLIER_COUNT / costs.size)
    return costs > np.quantile(costs, 1 - outlier_fraction)


def _validate_matches(search: PatchMatch, reverse: PatchMatch) -> Matches:
    """Mark as valid the matches that are consistent, similar, distinctive and not isolated."""
    valid_mask = search.check_consistency(reverse)
    valid_mask &= search.costs <= MAX_HAMMING_DISTANCE
    valid_mask &= search.compute_distinctiveness() >= MIN_DISTINCTIVENESS
    invalid_value = np.iinfo(np.int16).min
    for component in search.displacements:
        plane = np.where(valid_mask, component, invalid_value).astype(np.int16)
        filtered, _ = cv2.filterSpeckles(plane, invalid_value, MIN_SPECKLE_SIZE - 1, MAX_SPECKLE_DIFFERENCE)
        valid_mask &= filtered != invalid_value
    displacements = np.dstack(search.displacements + search.compute_subpixel_offsets())
    displacements = displacements * (MATCH_STRIDE / search.stride)
    return Matches(displacements.astype(np.float32), valid_mask)


def _merge_finest_levels(searches: list[PatchMatch], reverse_searches: list[PatchMatch]) -> Matches:
    """Prefer the precise full-resolution matches; half-resolution ones are robust to blur and noise."""
    coarse = _validate_matches(searches[-2], reverse_searches[-2])
    fine = _validate_matches(searches[-1], reverse_searches[-1])
    displacements = np.where(fine.valid_mask[..., None], fine.displacements, coarse.displacements)
    return Matches(displacements, coarse.valid_mask | fine.valid_mask)


def refine_motion_boundaries(
    flow: np.ndarray, source: np.ndarray, target: np.ndarray, matches: Matches
) -> np.ndarray:
    """Undo the blending of two motions that interpolation and smoothing cause at a motion boundary.

    A pixel takes the displacement of one of its four nearest matches if that has a much lower photometric
    error than the flow.

    Args:
        flow: (H, W, 2) float32 flow from `source` to `target`, in pixels.
        source: (H, W, 3) uint8 RGB image.
        target: Image of the same shape and dtype.
        matches: Matches from `source` to `target`.

    Returns:
        The refined copy of `flow`.
    """
    shape = flow.shape[:2]
    refined_flow = flow.copy()
    best_errors = (_compute_photometric_error(source, target, flow) - ERROR_MARGIN) / ERROR_RATIO
    for row_parity, column_parity in product((0, 1), repeat=2):
        candidates = _upsample_subgrid(matches.displacements, row_parity, column_parity, shape)
        valid_mask = _upsample_subgrid(matches.valid_mask.view(np.uint8), row_parity, column_parity, shape)
        errors = _compute_photometric_error(source, target, candidates)
        distances = cv2.magnitude(*cv2.split(candidates - flow))
        update_mask = valid_mask & ((errors < best_errors) & (distances > MIN_REPLACEMENT_DISTANCE))
        cv2.copyTo(candidates, update_mask, refined_flow)
        cv2.copyTo(errors, update_mask, best_errors)
    return refined_flow


def _compute_photometric_error(source: np.ndarray, target: np.ndarray, flow: np.ndarray) -> np.ndarray:
    differences = cv2.cvtColor(cv2.absdiff(source, warp_image(target, flow)), cv2.COLOR_RGB2GRAY)
    window_means = cv2.boxFilter(differences, cv2.CV_32F, ERROR_WINDOW.shape)
    # Shiftable windows: the best window that contains a pixel lies on the pixel's side of a boundary.
    return cv2.erode(window_means, ERROR_WINDOW)


def _upsample_subgrid(
    grid: np.ndarray, row_parity: int, column_parity: int, shape: tuple[int, ...]
) -> np.ndarray:
    """Spread every second grid value, along both axes, over the pixels within `MATCH_STRIDE` of it."""
    subgrid = cv2.copyMakeBorder(grid, 1, 1, 1, 1, cv2.BORDER_CONSTANT)[row_parity::2, column_parity::2]
    factor = 2 * MATCH_STRIDE
    upsampled = cv2.resize(subgrid, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST)
    top, left = (MATCH_STRIDE * (1 - parity) + MATCH_STRIDE // 2 for parity in (row_parity, column_parity))
    return upsampled[top : top + shape[0], left : left + shape[1]]
