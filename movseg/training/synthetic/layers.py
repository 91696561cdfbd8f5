"""The layered representation of a scene, and the random fields that animate it."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from movseg.flow.ops import make_coordinate_grid

WIDTH, HEIGHT = 512, 288
FIELD_STRIDE = 8
"""Canvas pixels per cell of a motion field. Fields are (HEIGHT / 8, WIDTH / 8, C) float32."""
FIELD_SIZE = (WIDTH // FIELD_STRIDE, HEIGHT // FIELD_STRIDE)
FIELD_POSITIONS = (make_coordinate_grid(*FIELD_SIZE[::-1]) + 0.5) * FIELD_STRIDE
CANVAS_CENTER = np.array([WIDTH / 2, HEIGHT / 2], np.float32)
ZERO_FIELD = np.zeros_like(FIELD_POSITIONS)
UNKNOWN_CATEGORY = -1


@dataclass(frozen=True)
class Sprite:
    """An image whose alpha channel is an object mask."""

    rgba: np.ndarray
    category_index: int = UNKNOWN_CATEGORY

    @property
    def box_xywh(self) -> tuple[int, int, int, int]:
        x, y, width, height = cv2.boundingRect((self.rgba[..., 3] > 127).view(np.uint8))
        return x, y, width, height

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.rgba[..., 3] > 127))


@dataclass(frozen=True)
class Layer:
    """A canvas-sized sprite at time 0, and its motion.

    Attributes:
        velocity: Field of constant motion, in pixels per frame.
        oscillation: Field of the peak velocity of a periodic motion, such as that of limbs or leaves.
        is_moving_object: Whether the ground truth marks the layer.
        is_occluder: Whether the layer hides the labels behind it. Shadows, smoke and foam do not.
        is_attached_to_camera: Whether camera shake leaves the layer in position.
    """

    sprite: Sprite
    velocity: np.ndarray
    oscillation: np.ndarray
    is_moving_object: bool = False
    is_occluder: bool = True
    is_attached_to_camera: bool = False


Scene = list[Layer]
"""Layers from back to front. The first one covers the canvas, whatever its alpha."""


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_direction(rng: Generator) -> np.ndarray:
    """Return a unit (x, y) vector that is more often horizontal than vertical."""
    vector = rng.normal(0, (1, 0.4))
    return (vector / np.linalg.norm(vector)).astype(np.float32)


def sample_smooth_field(rng: Generator, column_count: int, channels: int = 2) -> np.ndarray:
    """Return a field of unit Gaussian noise that is interpolated from a grid of `column_count` columns."""
    row_count = max(2, column_count * HEIGHT // WIDTH)
    noise = rng.standard_normal((row_count, column_count, channels), np.float32)
    field = cv2.resize(noise, FIELD_SIZE, interpolation=cv2.INTER_CUBIC)
    return field.reshape(*FIELD_SIZE[::-1], channels)


def sample_fractal_noise(rng: Generator, anisotropy: float = 1) -> np.ndarray:
    """Return (HEIGHT, WIDTH) float32 noise of unit variance, `anisotropy` times finer vertically."""
    persistence = rng.uniform(0.5, 0.95)
    noise = np.zeros((HEIGHT, WIDTH), np.float32)
    for octave in range(rng.integers(1, 4), 6):
        shape = (min(HEIGHT, int(2.5 * 2**octave * anisotropy)), 4 * 2**octave)
        samples = rng.standard_normal(shape, np.float32) * persistence**octave
        noise += cv2.resize(samples, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return noise / noise.std()


def compute_similarity_field(center: np.ndarray, zoom: float, roll: float) -> np.ndarray:
    """Return the flow of a small scale change and a rotation in radians around `center`."""
    matrix = np.array([[zoom, roll], [-roll, zoom]], np.float32)
    return (FIELD_POSITIONS - center.astype(np.float32)) @ matrix
