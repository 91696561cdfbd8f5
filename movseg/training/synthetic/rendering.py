"""Renders the layers of a scene at any time, with camera shake, motion blur and ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from movseg.flow.ops import make_coordinate_grid, warp_image
from movseg.image.transforms import downsample_2x
from movseg.training.synthetic.layers import (
    FIELD_SIZE,
    FIELD_STRIDE,
    HEIGHT,
    WIDTH,
    ZERO_FIELD,
    Layer,
    Scene,
    sample_log_uniform,
)

TEMPORAL_RADIUS = 4
"""Frames are rendered for indices from -TEMPORAL_RADIUS to TEMPORAL_RADIUS."""
MAX_BLUR_LENGTH = 10

Region = tuple[slice, slice]


@dataclass(frozen=True)
class RenderedFrame:
    """A frame and its ground truth.

    Attributes:
        image: (H, W, 3) uint8 RGB.
        mask: (H, W) uint8 coverage of the moving objects.
        instance_labels: (H, W) uint8; 0 for no moving object, else 1 + its index.
        boxes_xyxy: (K, 4) float32 amodal boxes of the moving objects in pixels, clipped to the frame.
        category_indices: (K,) int64 indices into `CATEGORIES`, or `UNKNOWN_CATEGORY`.
    """

    image: np.ndarray
    mask: np.ndarray
    instance_labels: np.ndarray
    boxes_xyxy: np.ndarray
    category_indices: np.ndarray


class SceneRenderer:
    def __init__(self, scene: Scene, rng: Generator) -> None:
        self._layers = scene
        time_steps = np.clip(rng.normal(1, 0.1, 2 * TEMPORAL_RADIUS + 1), 0, 2)
        if rng.random() < 0.05:  # A frame rate conversion repeats frames.
            time_steps[rng.integers(2) :: rng.integers(2, 4)] = 0
        self._shake_std = sample_log_uniform(rng, 0.1, 2.5) * (rng.random() < 0.4)
        shake_steps = rng.normal(0, self._shake_std, (len(time_steps), 2)) * time_steps[:, None]
        self._times, self._shakes = (
            steps.cumsum(0) - steps.cumsum(0)[TEMPORAL_RADIUS] for steps in (time_steps, shake_steps)
        )
        self._angular_frequency, self._phase = rng.uniform(0.1, 0.6), rng.normal(0, 0.5)
        self._cell_alphas = [
            cv2.resize(cv2.extractChannel(layer.sprite.rgba, 3), FIELD_SIZE, interpolation=cv2.INTER_AREA)
            for layer in scene
        ]
        self._mean_velocities = [
            np.average(layer.velocity, (0, 1), alpha + 1e-6)
            for layer, alpha in zip(scene, self._cell_alphas, strict=True)
        ]
        shutter_time = rng.uniform(0.2, 0.9) * (rng.random() < 0.45)
        self._images = [
            _apply_motion_blur(layer.sprite.rgba, shutter_time * velocity)
            for layer, velocity in zip(scene, self._mean_velocities, strict=True)
        ]
        self._half_size_images = [downsample_2x(image) for image in self._images]

    def render_frame(self, frame_index: int) -> RenderedFrame:
        image = np.empty((HEIGHT, WIDTH, 4), np.uint8)
        mask, instance_labels = np.zeros((2, HEIGHT, WIDTH), np.uint8)
        boxes_xyxy: list[tuple[int, ...]] = []
        category_indices = []
        displacements = self._compute_displacements(frame_index)
        for layer, region, rgba in self._warp_layers(self._images, displacements):
            opacity = _blend_layer(image[region], rgba, is_background=layer is self._layers[0])
            if not layer.is_occluder or layer is self._layers[0]:
                continue
            is_covered = opacity > 0.5
            label = 0
            if layer.is_moving_object:
                x, y, width, height = cv2.boundingRect(is_covered.view(np.uint8))
                x, y = x + region[1].start, y + region[0].start
                boxes_xyxy.append((x, y, x + width, y + height))
                category_indices.append(layer.sprite.category_index)
                label = len(boxes_xyxy)
            mask[region] = mask[region] * (1 - opacity) + 255 * bool(label) * opacity + 0.5
            instance_labels[region][is_covered] = label
        return RenderedFrame(
            cv2.cvtColor(image, cv2.COLOR_RGBA2RGB),
            mask,
            instance_labels,
            np.array(boxes_xyxy, np.float32).reshape(-1, 4),
            np.array(category_indices, np.int64),
        )

    def render_half_size_image(self, frame_index: int) -> np.ndarray:
        """Return a frame as (H / 2, W / 2, 3) uint8 RGB, which is all that optical flow needs."""
        return self._render_half_size(self._compute_displacements(frame_index))

    def render_distant_image(self, time: float, rng: Generator) -> np.ndarray:
        """Return a half-size frame at any `time` in frames. Objects only translate over such a span."""
        velocities = [self._layers[0].velocity, *(ZERO_FIELD + mean for mean in self._mean_velocities[1:])]
        shake = rng.normal(0, 2 * self._shake_std, 2)
        return self._render_half_size(self._displace_layers(velocities, time, shake))

    def compute_flow(self) -> np.ndarray:
        """Return the (H, W, 2) float32 flow in pixels from frame 0 to frame 1. Shadows are transparent."""
        background, *others = (cv2.resize(x, (WIDTH, HEIGHT)) for x in self._compute_displacements(1))
        for layer, flow in zip(self._layers[1:], others, strict=True):
            if layer.is_occluder:
                np.copyto(background, flow, where=layer.sprite.rgba[..., 3:] > 127)
        return background

    def _compute_displacements(self, frame_index: int) -> list[np.ndarray]:
        index = TEMPORAL_RADIUS + frame_index
        velocities = [layer.velocity for layer in self._layers]
        return self._displace_layers(velocities, self._times[index], self._shakes[index])

    def _displace_layers(
        self, velocities: Sequence[np.ndarray], time: float, shake: np.ndarray
    ) -> list[np.ndarray]:
        """Return each layer's field of displacements since time 0."""
        angle = self._angular_frequency * time + self._phase
        oscillation_time = (np.sin(angle) - np.sin(self._phase)) / self._angular_frequency
        displacements = []
        for layer, velocity in zip(self._layers, velocities, strict=True):
            displacement = time * velocity + oscillation_time * layer.oscillation
            displacement += shake * (not layer.is_attached_to_camera)
            displacements.append(displacement.astype(np.float32))
        return displacements

    def _render_half_size(self, displacements: Sequence[np.ndarray]) -> np.ndarray:
        image = np.empty((HEIGHT // 2, WIDTH // 2, 4), np.uint8)
        for layer, region, rgba in self._warp_layers(self._half_size_images, displacements):
            _blend_layer(image[region], rgba, is_background=layer is self._layers[0])
        return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)

    def _warp_layers(
        self, images: Sequence[np.ndarray], displacements: Sequence[np.ndarray]
    ) -> Iterator[tuple[Layer, Region, np.ndarray]]:
        """Yield each visible layer, the region of the frame that it can cover, and its RGBA pixels there."""
        height, width = images[0].shape[:2]
        stride = width // FIELD_SIZE[0]
        for layer, image, alpha, displacement in zip(
            self._layers, images, self._cell_alphas, displacements, strict=True
        ):
            coverage = np.ones_like(alpha) if layer is self._layers[0] else alpha
            rows, columns = _find_covered_cells(coverage, displacement)
            if rows.start >= rows.stop or columns.start >= columns.stop:
                continue
            # One fixed-point iteration inverts the displacement.
            inverse = warp_image(-displacement, -displacement / FIELD_STRIDE)[rows, columns]
            region = np.s_[
                rows.start * stride : rows.stop * stride, columns.start * stride : columns.stop * stride
            ]
            offsets = cv2.resize(inverse * (width / WIDTH), None, fx=stride, fy=stride)
            sources = make_coordinate_grid(height, width)[region] + offsets
            yield layer, region, cv2.remap(image, sources, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)


def _find_covered_cells(cell_alpha: np.ndarray, displacement: np.ndarray) -> Region:
    """Return the field cells between a layer's position at time 0 and its displaced position."""
    x, y, width, height = cv2.boundingRect(cell_alpha)
    if not width:
        return np.s_[0:0, 0:0]
    shifts = displacement[y : y + height, x : x + width] / FIELD_STRIDE
    left, top = np.floor(np.minimum(shifts.min((0, 1)), 0)).astype(int) + (x - 1, y - 1)  # noqa: RUF005
    right, bottom = np.ceil(np.maximum(shifts.max((0, 1)), 0)).astype(int) + 1
    rows = slice(max(top, 0), min(y + height + bottom, FIELD_SIZE[1]))
    return rows, slice(max(left, 0), min(x + width + right, FIELD_SIZE[0]))


def _blend_layer(target: np.ndarray, rgba: np.ndarray, *, is_background: bool) -> np.ndarray:
    """Composite `rgba` over `target` in place, and return its opacity from 0 to 1."""
    if is_background:
        target[:] = rgba
        return np.ones(1, np.float32)
    opacity = cv2.extractChannel(rgba, 3) * np.float32(1 / 255)
    target[:] = cv2.blendLinear(rgba, target, opacity, 1 - opacity)
    return opacity


def _apply_motion_blur(rgba: np.ndarray, displacement_xy: np.ndarray) -> np.ndarray:
    width, height = 2 * np.round(np.minimum(np.abs(displacement_xy), MAX_BLUR_LENGTH) / 2).astype(int) + 1
    return cv2.blur(rgba, (width, height)) if width * height > 1 else rgba
