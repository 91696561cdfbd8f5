"""Generates 1080p clips of a photographed object over a photographed background, with its exact alpha."""

from collections.abc import Generator
from dataclasses import dataclass

import cv2
import numpy as np

from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import FRAME_RATE, make_affine_matrix
from movseg.benchmarks.scenarios.trajectories import (
    make_pause_time_warp,
    sample_camera_motion,
    sample_linear_trajectory,
)

FRAME_SIZE = (1920, 1080)
FRAME_COUNT = 30
BACKGROUND_SIZE = (960, 540)
"""A background is mirrored to fill the frame, because upsampling it further would remove its fine texture."""
OBJECT_SIZE = 520
"""Square root of the area of the object's box, in pixels."""
SPRITE_MARGIN = 40
OUTLINE_SMOOTHING_PIXELS = 2
HAIR_LENGTH_RANGE = (8, 30)
HAIR_SUPERSAMPLING = 2
EXPOSURE_SAMPLE_COUNT = 12
NOISE_STD = 2
STOP_SECONDS = 0.6


@dataclass(frozen=True, kw_only=True)
class CompositeConfig:
    """A kind of clip.

    Attributes:
        speed: Approximate speed of the object, in pixels per second.
        shutter_fraction: Exposure time divided by the frame period. 0 disables motion blur.
        hair_count: Number of strands on the upper half of the object's outline.
        has_stop: Whether the object stands still from `STOP_SECONDS` on.
    """

    speed: float = 200
    shutter_fraction: float = 0
    hair_count: int = 0
    has_stop: bool = False


COMPOSITE_CONFIGS = {
    "sharp": CompositeConfig(),
    "hair": CompositeConfig(hair_count=1200),
    "motion-blur": CompositeConfig(speed=600, shutter_fraction=0.5),
    "stop": CompositeConfig(hair_count=400, shutter_fraction=0.5, has_stop=True),
}


class CompositeClip:
    """One clip. The camera is fixed if `assets.clip_index` is even, and handheld otherwise."""

    def __init__(self, assets: AssetSampler, config: CompositeConfig) -> None:
        self._config = config
        self._background = assets.sample_background(BACKGROUND_SIZE)
        sprite = _sharpen_outline(assets.sample_sprite(OBJECT_SIZE, self._background, 0, 0))
        sprite[..., 3] = _add_hair(sprite[..., 3], config.hair_count, assets.rng)
        self._premultiplied_sprite = cv2.cvtColor(sprite, cv2.COLOR_RGBA2mRGBA)
        duration = FRAME_COUNT / FRAME_RATE
        self._camera = sample_camera_motion(assets)
        self._trajectory = sample_linear_trajectory(assets, 0, 0, config.speed, duration, OBJECT_SIZE)
        self._warp_time = make_pause_time_warp(STOP_SECONDS if config.has_stop else 2 * duration, np.inf)
        self._noise_seed = assets.rng.integers(1 << 32)

    def render_alpha(self, frame_index: int) -> np.ndarray:
        """Return the (H, W) uint8 alpha of a frame."""
        return self._render_layer(cv2.extractChannel(self._premultiplied_sprite, 3), frame_index)

    def render_images(self) -> Generator[np.ndarray]:
        """Yield the (H, W, 3) uint8 RGB frames."""
        width, height = FRAME_SIZE
        rng = np.random.default_rng(self._noise_seed)
        noise = np.rint(NOISE_STD * rng.standard_normal((2 * height, width, 3), np.float32)).astype(np.int8)
        for frame_index in range(FRAME_COUNT):
            matrix = self._get_view_matrix(self._background, frame_index, make_affine_matrix())
            background = cv2.warpAffine(
                self._background, matrix[:2], FRAME_SIZE, borderMode=cv2.BORDER_REFLECT
            )
            layer = self._render_layer(self._premultiplied_sprite, frame_index)
            transmittance = cv2.cvtColor(255 - layer[..., 3], cv2.COLOR_GRAY2RGB)
            image = cv2.add(
                cv2.multiply(background, transmittance, scale=1 / 255),
                cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB),
            )
            top = rng.integers(height)
            yield cv2.add(image, noise[top : top + height], dtype=cv2.CV_8U)

    def _render_layer(self, sprite: np.ndarray, frame_index: int) -> np.ndarray:
        """Return the mean of the warped `sprite` over the exposure time, at the frame size."""
        sample_count = EXPOSURE_SAMPLE_COUNT if self._config.shutter_fraction else 1
        offsets = self._config.shutter_fraction * ((np.arange(sample_count) + 0.5) / sample_count - 0.5)
        times = [self._warp_time((frame_index + offset) / FRAME_RATE) for offset in offsets]
        matrices = [self._get_view_matrix(sprite, frame_index, self._trajectory(time)) for time in times]
        height, width = sprite.shape[:2]
        corners = np.array(matrices)[:, :2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        left, top = np.floor(corners.min((0, 2))).clip(0).astype(int)
        right, bottom = np.ceil(corners.max((0, 2))).clip(0).astype(int)
        layer = np.zeros((*FRAME_SIZE[::-1], *sprite.shape[2:]), np.uint8)
        region = layer[top:bottom, left:right]
        total = np.zeros(region.shape, np.uint16)
        for matrix in matrices:
            warped = cv2.warpAffine(
                sprite, (make_affine_matrix(-left, -top) @ matrix)[:2], region.shape[1::-1]
            )
            np.add(total, warped, out=total)
        region[:] = (total + sample_count // 2) // sample_count
        return layer

    def _get_view_matrix(self, image: np.ndarray, frame_index: int, pose: np.ndarray) -> np.ndarray:
        """Return the 3×3 matrix from pixels of `image`, whose center is at `pose`, to pixels of the frame."""
        to_frame = make_affine_matrix(FRAME_SIZE[0] / 2, FRAME_SIZE[1] / 2)
        from_image = make_affine_matrix(-image.shape[1] / 2, -image.shape[0] / 2)
        return to_frame @ self._camera(frame_index / FRAME_RATE) @ pose @ from_image


def _sharpen_outline(sprite: np.ndarray) -> np.ndarray:
    """Pad an upsampled RGBA sprite, give it an antialiased edge, and extend its colors beyond that edge.

    The pixels at the photograph's own outline contain its background, so they take the nearest inner color.
    """
    sprite = np.pad(sprite, ((SPRITE_MARGIN,), (SPRITE_MARGIN,), (0,)))
    smoothed = cv2.GaussianBlur(sprite[..., 3].astype(np.float32), (0, 0), OUTLINE_SMOOTHING_PIXELS)
    slope = np.hypot(*np.gradient(smoothed))
    alpha = np.clip(0.5 + (smoothed - 127.5) / np.maximum(slope, 1), 0, 1)
    core_mask = smoothed > 250
    _, labels = cv2.distanceTransformWithLabels(
        (~core_mask).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.dstack([sprite[core_mask][labels.astype(int) - 1, :3], np.rint(255 * alpha).astype(np.uint8)])


def _add_hair(alpha: np.ndarray, hair_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return uint8 `alpha` with curved, subpixel strands that grow outward from the upper outline."""
    contours, _ = cv2.findContours((alpha > 127).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = max(contours, key=len)[:, 0]
    roots = rng.choice(outline[outline[:, 1] <= np.median(outline[:, 1])], hair_count)
    gradient_y, gradient_x = np.gradient(cv2.GaussianBlur(alpha.astype(np.float32), (0, 0), 8))
    strands = np.zeros(HAIR_SUPERSAMPLING * np.array(alpha.shape), np.uint8)
    steps = np.linspace(0, 1, 6)
    for x, y in roots:
        angles = np.arctan2(-gradient_y[y, x], -gradient_x[y, x]) + rng.normal(0, 0.4) + rng.normal() * steps
        points = [x, y] + rng.uniform(*HAIR_LENGTH_RANGE) * steps[:, None] * np.c_[
            np.cos(angles), np.sin(angles)
        ]
        cv2.polylines(strands, [np.rint(HAIR_SUPERSAMPLING * points).astype(np.int32)], False, 255)
    return np.maximum(alpha, cv2.resize(strands, alpha.shape[::-1], interpolation=cv2.INTER_AREA))
