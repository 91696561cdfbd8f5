"""Estimates alpha as coverage: opaque inside a mask, transparent outside, and fitted in a band between."""

from dataclasses import dataclass

import cv2
import numpy as np

from movseg.matting.boundary import MAX_COLOR_EVIDENCE, compute_signed_distance, fit_boundary_model
from movseg.matting.color_model import ColorModel
from movseg.matting.grid import MARGIN_CELLS, CellGrid, PixelBand
from movseg.profiling import profile_section

INNER_BAND_CELLS = 2.2
"""Depth inside the mask from which alpha is 255. It is under 5 pixels for frames of up to 720p."""
OUTER_BAND_CELLS = 5.0
MAX_PINHOLE_CELLS = 6
OPAQUE_ALPHA = 250
CHROMA_SIGMA_PIXELS = 0.7
LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)

MAX_HISTORY_WEIGHT = 0.92
STATIC_COLOR_CHANGE = 2.0
"""Local mean color change, in 8-bit levels, that is attributed to noise."""
MOVING_COLOR_CHANGE = 6.0
"""The change from which the previous alpha is ignored."""
MAX_MASK_JITTER_CELLS = 3.0
"""A larger displacement of the mask's boundary is motion or a correction, even if the image is unchanged."""


@dataclass(frozen=True)
class MatteEdge:
    """What `foreground.render_cutout` needs to remove the background's color from translucent pixels."""

    grid: CellGrid
    band: PixelBand
    colors: ColorModel


@dataclass(frozen=True)
class Matte:
    """The matte of one frame.

    Attributes:
        alpha: (H, W) uint8 coverage.
        edge: None if the mask is empty.
    """

    alpha: np.ndarray
    edge: MatteEdge | None = None


@dataclass(frozen=True)
class _History:
    """The previous alpha, and running averages of the per-cell inputs that produced it."""

    grid: CellGrid
    alpha: np.ndarray
    cell_colors: np.ndarray
    distance: np.ndarray

    def blend_cells(
        self, grid: CellGrid, cell_colors: np.ndarray, distance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the history's weight in each cell of the next frame's `grid`, and both new averages.

        A frame is compared with averages, so that slow motion accumulates until it exceeds the noise.
        """
        previous_colors = grid.align_cells(self.cell_colors, self.grid, 0)
        previous_distance = grid.align_cells(self.distance, self.grid, -MARGIN_CELLS)
        change = cv2.transform(cv2.absdiff(cell_colors, previous_colors), np.full((1, 3), 1 / 3))
        static_weights = np.minimum(
            (MOVING_COLOR_CHANGE - cv2.blur(change, (3, 3))) / (MOVING_COLOR_CHANGE - STATIC_COLOR_CHANGE),
            MAX_MASK_JITTER_CELLS - np.abs(distance - previous_distance),
        )
        weights = MAX_HISTORY_WEIGHT * cv2.erode(static_weights.clip(0, 1), np.ones((3, 3), np.uint8))
        average_colors = cv2.blendLinear(previous_colors, cell_colors, weights, 1 - weights)
        return weights, average_colors, distance + weights * (previous_distance - distance)


class MatteEstimator:
    """Estimates the mattes of a clip in frame order. Where the image is static, alpha is averaged in time."""

    def __init__(self) -> None:
        self._history: _History | None = None

    @profile_section("matting")
    def estimate_matte(self, image: np.ndarray, mask: np.ndarray) -> Matte:
        """Return the matte of the next frame, at the size of `mask`.

        Args:
            image: (H, W, 3) uint8 RGB. An image of another size than `mask` is resized.
            mask: (H, W) bool.
        """
        if not mask.any():
            self._history = None
            return Matte(np.zeros(mask.shape, np.uint8))
        if image.shape[:2] != mask.shape:
            image = cv2.resize(image, mask.shape[::-1])
        alpha = np.multiply(mask, 255, dtype=np.uint8, order="C")
        grid = CellGrid.enclose_mask(alpha)
        region = grid.crop_image(alpha)
        max_pinhole_size = MAX_PINHOLE_CELLS * grid.cell_size
        _fill_pinholes(region, max_pinhole_size)

        cell_colors = grid.average_cells(grid.crop_image(image))
        distance = compute_signed_distance(grid.average_cells(region))
        model = fit_boundary_model(cell_colors, distance)
        # The prior saturates alpha at the limits of the band, so that those do not show as edges.
        prior = model.prior + np.maximum(distance - (INNER_BAND_CELLS - 1), 0)
        prior += np.minimum(distance + (OUTER_BAND_CELLS - 1), 0)
        cell_mask = (distance < INNER_BAND_CELLS) & (distance > -OUTER_BAND_CELLS)
        band = PixelBand.from_cells(grid, cell_mask, mask.shape)
        band_alpha = _evaluate_alpha(band, _read_band_colors(grid, band, image), model.coefficients, prior)

        colors = cell_colors.astype(np.float32)
        if self._history and self._history.alpha.shape == mask.shape:
            weights, colors, distance = self._history.blend_cells(grid, colors, distance)
            difference = band.read_pixels(self._history.alpha) - band_alpha
            band_alpha += np.trunc(
                band.interpolate_cells(weights) * difference
            )  # Truncation lets it converge.
        alpha.ravel()[band.indices] = band_alpha.astype(np.uint8)
        _fill_pinholes(region, max_pinhole_size)
        self._history = _History(grid, alpha.copy(), colors, distance)
        return Matte(alpha, MatteEdge(grid, band, model.colors))


def _read_band_colors(grid: CellGrid, band: PixelBand, image: np.ndarray) -> np.ndarray:
    """Return (N, 3) float32 RGB with smoothed chroma, whose subsampling in video would make edges jagged."""
    blurred_image = np.empty(image.shape, np.uint8)  # The band lies within the grid.
    cv2.GaussianBlur(grid.crop_image(image), (3, 3), CHROMA_SIGMA_PIXELS, grid.crop_image(blurred_image))
    colors = band.read_pixels(blurred_image).astype(np.float32)
    luma_detail = np.einsum("nc,c->n", band.read_pixels(image) - colors, LUMA_WEIGHTS)
    return colors + luma_detail[:, None]


def _evaluate_alpha(
    band: PixelBand, colors: np.ndarray, coefficients: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Apply the maps of a `BoundaryModel`, and return the (N,) float32 alpha, rounded, from 0 to 255."""
    red, green, blue = colors.T
    red_weight, green_weight, blue_weight, bias = band.interpolate_cells(coefficients).T
    evidence = red_weight * red + green_weight * green + blue_weight * blue + bias
    alpha = evidence.clip(-MAX_COLOR_EVIDENCE, MAX_COLOR_EVIDENCE) + band.interpolate_cells(prior + 0.5)
    return np.rint(255 * alpha.clip(0, 1))


def _fill_pinholes(alpha: np.ndarray, max_size: int) -> None:
    """Make opaque, in place, each enclosed region whose width and height are at most `max_size` pixels."""
    opaque_mask = (alpha >= OPAQUE_ALPHA).view(np.uint8)
    contours, _ = cv2.findContours(opaque_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        # A hole's contour has a positive area, and runs through the opaque pixels around it.
        if cv2.contourArea(contour, oriented=True) > 0 and max(cv2.boundingRect(contour)[2:]) <= max_size + 2:
            cv2.fillPoly(alpha, [contour], (255,))
