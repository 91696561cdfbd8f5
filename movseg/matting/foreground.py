"""Cut-outs: the foreground's own colors with straight (not premultiplied) alpha."""

import cv2
import numpy as np

from movseg.matting.color_model import COLOR_OFFSET, upsample_planes
from movseg.matting.estimator import Matte, MatteEdge
from movseg.profiling import profile_section

COLOR_MARGIN_PIXELS = 4
"""Color is kept this far outside the matte, so that compression does not produce a dark fringe."""


@profile_section("matting")
def render_cutout(image: np.ndarray, matte: Matte) -> np.ndarray:
    """Combine a frame and its matte.

    The background's color is removed from translucent pixels, and transparent pixels are black, so that the
    background neither shows as a halo nor can be recovered from the file.

    Args:
        image: (H, W, 3) RGB at the matte's size, uint8 or uint16.
        matte: The frame's matte.

    Returns:
        (H, W, 4) RGBA of the same dtype. Opaque pixels have exactly the colors of `image`.
    """
    rgba = np.zeros((*matte.alpha.shape, 4), image.dtype)
    if matte.edge is None:
        return rgba
    scale = np.iinfo(image.dtype).max // 255
    crop_image = matte.edge.grid.crop_image
    alpha, region = crop_image(matte.alpha), crop_image(rgba)
    cv2.copyTo(cv2.cvtColor(crop_image(image), cv2.COLOR_RGB2RGBA), alpha, region)

    color_mask = np.zeros_like(matte.alpha)
    cv2.dilate(alpha, np.ones((2 * COLOR_MARGIN_PIXELS + 1,) * 2, np.uint8), crop_image(color_mask))
    band = matte.edge.band
    band = band.select_pixels((band.read_pixels(color_mask) > 0) & (band.read_pixels(matte.alpha) < 255))
    colors = _estimate_foreground(
        band.read_pixels(image) / np.float32(scale),
        band.read_pixels(matte.alpha)[:, None] / np.float32(255),
        *(band.interpolate_cells(colors) for colors in _get_mean_colors(matte.edge)),
    )
    rgba.reshape(-1, 4)[band.indices, :3] = np.rint(scale * colors.clip(0, 255))
    region[..., 3] = np.multiply(alpha, scale, dtype=image.dtype)
    return rgba


def _get_mean_colors(edge: MatteEdge) -> list[np.ndarray]:
    """Return the local foreground and background colors as (rows, columns, 3) float32."""
    means = edge.colors.foreground_mean, edge.colors.background_mean
    return [cv2.merge(upsample_planes(mean + COLOR_OFFSET)) for mean in means]


def _estimate_foreground(
    colors: np.ndarray, alpha: np.ndarray, foreground: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Add to the local `foreground` color its part of the compositing equation's residual.

    This is the update of Forte and Pitié (ICIP 2021). Unlike a division by `alpha`, it amplifies no noise.
    """
    return foreground + alpha * (colors - background - alpha * (foreground - background))
