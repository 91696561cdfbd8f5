"""Frames with known alpha, for the matting tests."""

import cv2
import numpy as np

from tests.clips import make_texture

FOREGROUND_COLOR = (90, 50, 30)
BACKGROUND_COLOR = (140, 210, 170)


def make_disk_alpha(size, center, radius, edge_width=1):
    """Return (H, W) float coverage that falls from 1 to 0 over `edge_width` pixels around `radius`."""
    y, x = np.mgrid[: size[1], : size[0]]
    return np.clip(0.5 + (radius - np.hypot(x - center[0], y - center[1])) / edge_width, 0, 1)


def composite_layers(alpha):
    """Return the uint8 RGB composite of two lightly textured layers, and the foreground layer."""
    size = alpha.shape[::-1]
    foreground = FOREGROUND_COLOR + make_texture(size, 1) / 16
    background = BACKGROUND_COLOR + make_texture(size, 2) / 16
    return np.rint(background + alpha[..., None] * (foreground - background)).astype(np.uint8), foreground


def compute_depth(mask):
    """Return each True pixel's Euclidean distance to the nearest False one."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
