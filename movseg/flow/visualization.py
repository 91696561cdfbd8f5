"""Flow visualization with the color wheel of Baker et al. (IJCV 2011)."""

from collections.abc import Sequence

import cv2
import numpy as np

RED, YELLOW, GREEN = (255, 0, 0), (255, 255, 0), (0, 255, 0)
CYAN, BLUE, MAGENTA = (0, 255, 255), (0, 0, 255), (255, 0, 255)
COLOR_STOPS = {0: RED, 15: YELLOW, 21: GREEN, 25: CYAN, 36: BLUE, 49: MAGENTA, 55: RED}
"""The angle of each pure color, in units of 1/55 turn clockwise from rightward motion."""
HUE_COUNT = 256

PEAK_SAMPLES_PER_SIDE = 120
PEAK_PERCENTILE = 99.5
SCALE_PERCENTILE = 90
MIN_SCALE_PIXELS = 1.0


def _build_color_wheel() -> np.ndarray:
    angles = np.linspace(0, max(COLOR_STOPS), HUE_COUNT, endpoint=False)
    channels = zip(*COLOR_STOPS.values(), strict=True)
    return np.stack([np.interp(angles, list(COLOR_STOPS), channel) for channel in channels], 1)


_INVERTED_COLOR_WHEEL = (255 - _build_color_wheel()).astype(np.float32)


def flow_to_image(flow: np.ndarray, scale_pixels: float) -> np.ndarray:
    """Encode direction as hue and magnitude as saturation.

    Args:
        flow: (H, W, 2) float32, in pixels.
        scale_pixels: Magnitude that is fully saturated. Zero flow is white.

    Returns:
        (H, W, 3) uint8 RGB image.
    """
    magnitude, angle = cv2.cartToPolar(flow[..., 0], flow[..., 1])
    hue_indices = np.rint(angle * (HUE_COUNT / (2 * np.pi))).astype(np.intp)
    inverted_colors = _INVERTED_COLOR_WHEEL.take(hue_indices, axis=0, mode="wrap")
    saturation = np.minimum(magnitude / scale_pixels, 1)
    return 255 - cv2.convertScaleAbs(inverted_colors * saturation[..., None])


def compute_peak_magnitude(flow: np.ndarray) -> float:
    """Return an outlier-resistant maximum of the flow magnitude, in pixels."""
    stride = max(1, min(flow.shape[:2]) // PEAK_SAMPLES_PER_SIDE)
    magnitudes = np.linalg.norm(flow[::stride, ::stride], axis=2)
    return float(np.percentile(magnitudes, PEAK_PERCENTILE))


def compute_color_scale(peak_magnitudes: Sequence[float]) -> float:
    """Return one `scale_pixels` for a video that ignores shot boundaries and does not amplify noise."""
    return max(MIN_SCALE_PIXELS, float(np.percentile(peak_magnitudes, SCALE_PERCENTILE, method="lower")))
