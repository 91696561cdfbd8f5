"""Converting wide-gamut and HDR signals (PQ and HLG, as in ITU-R BT.2100) to BT.709.

It uses lookup tables and a matrix. FFmpeg's tone mapping takes seconds to initialize, is slower per frame,
and darkens the mid-tones.
"""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
WIDE_GAMUT_PRIMARIES = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE432)

_MAX_LEVEL = 65535  # In linear HDR light, this level is `_PEAK_NITS`.
_LUMINANCE_WEIGHTS = np.array([[0.2627, 0.678, 0.0593]])
_REFERENCE_WHITE_NITS = 203
_PEAK_NITS = 1000  # Brighter light is clipped.
_KNEE = 0.7  # Light above this fraction of reference white is compressed.
_DISPLAY_GAMMA = 2.4
_HLG_SYSTEM_GAMMA = 1.2  # For a display of `_PEAK_NITS`.
_TO_BT709_MATRICES: dict[int, np.ndarray] = {
    ColorPrimaries.BT709: np.eye(3),
    ColorPrimaries.SMPTE432: np.array(
        [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]]
    ),
    ColorPrimaries.BT2020: np.array(
        [[1.6605, -0.5876, -0.0729], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1188]]
    ),
}


def convert_to_bt709(signal: np.ndarray, transfer: int, primaries: int, dtype: np.dtype) -> np.ndarray:
    """Convert an (H, W, 3) uint16 RGB signal to BT.709 RGB of uint8 or uint16, tone-mapping HDR."""
    if transfer == ColorTrc.SMPTE2084:
        light = cv2.LUT(signal, _build_pq_table())
    elif transfer == ColorTrc.ARIB_STD_B67:
        scene_light = cv2.LUT(signal, _build_hlg_table())
        gain = cv2.LUT(cv2.transform(scene_light, _LUMINANCE_WEIGHTS), _build_hlg_gain_table())
        light = cv2.multiply(scene_light, cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB), scale=1 / _MAX_LEVEL)
    else:
        light = cv2.LUT(signal, _build_gamma_table())
    matrix = _TO_BT709_MATRICES.get(primaries, _TO_BT709_MATRICES[ColorPrimaries.BT2020])
    return cv2.LUT(cv2.transform(light, matrix), _build_display_table(transfer in HDR_TRANSFERS, dtype))


@cache
def _build_gamma_table() -> np.ndarray:
    """Map an SDR signal to linear display light, with white at `_MAX_LEVEL`."""
    return _quantize_table(_make_ramp() ** _DISPLAY_GAMMA)


@cache
def _build_pq_table() -> np.ndarray:
    """Map a PQ signal to linear display light."""
    root = _make_ramp() ** (1 / 78.84375)
    nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    return _quantize_table(nits / _PEAK_NITS)


@cache
def _build_hlg_table() -> np.ndarray:
    """Map an HLG signal to linear scene light."""
    signal = _make_ramp()
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return _quantize_table(np.where(signal <= 0.5, signal**2 / 3, highlights))


@cache
def _build_hlg_gain_table() -> np.ndarray:
    """Map scene luminance to the gain that applies the system gamma."""
    return _quantize_table(_make_ramp() ** (_HLG_SYSTEM_GAMMA - 1))


@cache
def _build_display_table(is_hdr: bool, dtype: np.dtype) -> np.ndarray:
    """Map linear display light to an SDR signal."""
    light = _make_ramp()
    if is_hdr:
        light = light * _PEAK_NITS / _REFERENCE_WHITE_NITS
        excess = np.maximum(light - _KNEE, 0)
        light = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.round(np.iinfo(dtype).max * light ** (1 / _DISPLAY_GAMMA)).astype(dtype)


def _make_ramp() -> np.ndarray:
    return np.linspace(0, 1, _MAX_LEVEL + 1)


def _quantize_table(values: np.ndarray) -> np.ndarray:
    return np.round(np.minimum(values, 1) * _MAX_LEVEL).astype(np.uint16)
