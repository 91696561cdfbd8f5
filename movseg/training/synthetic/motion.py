"""Random motion of the camera and of objects, as fields in pixels per frame."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.composition import draw_shadow, draw_wake
from movseg.training.synthetic.layers import (
    CANVAS_CENTER,
    FIELD_POSITIONS,
    FIELD_SIZE,
    FIELD_STRIDE,
    HEIGHT,
    WIDTH,
    ZERO_FIELD,
    Layer,
    Sprite,
    compute_similarity_field,
    sample_direction,
    sample_log_uniform,
    sample_smooth_field,
)


@dataclass(frozen=True)
class CameraMotion:
    """The flow that the camera causes in a static scene.

    Attributes:
        rotation: Field that is independent of depth: pan, roll and zoom.
        translation: Field of the flow of a point whose inverse depth is 1.
        ground_inverse_depth: One-channel field of the background's inverse depth.
    """

    rotation: np.ndarray
    translation: np.ndarray
    ground_inverse_depth: np.ndarray

    def compute_flow(self, inverse_depth: np.ndarray | float) -> np.ndarray:
        return (self.rotation + inverse_depth * self.translation).astype(np.float32)

    def get_foot_inverse_depth(self, sprite: Sprite) -> float:
        """Return the inverse depth of the ground under the bottom center of `sprite`."""
        x, y, width, height = sprite.box_xywh
        row, column = max(y + height - 1, 0) // FIELD_STRIDE, (x + width // 2) // FIELD_STRIDE
        return float(self.ground_inverse_depth[row, column, 0])

    def create_background_layer(self, background: Sprite, oscillation: np.ndarray = ZERO_FIELD) -> Layer:
        return Layer(background, self.compute_flow(self.ground_inverse_depth), oscillation)


FIXED_CAMERA = CameraMotion(ZERO_FIELD, ZERO_FIELD, ZERO_FIELD[..., :1])


def create_panning_camera(velocity: np.ndarray) -> CameraMotion:
    return CameraMotion(ZERO_FIELD + velocity.astype(np.float32), ZERO_FIELD, ZERO_FIELD[..., :1])


def sample_moving_camera(
    subject_velocity: np.ndarray, translation_speed: float, rng: Generator
) -> CameraMotion:
    """Return a camera that follows the subject or pans freely, and translates at `translation_speed`."""
    if rng.random() < 0.55:
        pan = -subject_velocity * np.float32(rng.uniform(0.6, 1.2))
    else:
        pan = sample_direction(rng) * np.float32(sample_log_uniform(rng, 0.1, 10))
    pan_speed = float(np.linalg.norm(pan))
    zoom, roll = rng.normal(0, (0.002, 0.001)) * sample_log_uniform(rng, 0.1, 4)
    lens_distortion = sample_smooth_field(rng, 3) * np.float32(0.012 * pan_speed)
    lateral = translation_speed * (pan / pan_speed if rng.random() < 0.6 else sample_direction(rng))
    forward_speed = rng.normal(0, translation_speed / 250) * (rng.random() < 0.5)
    focus_of_expansion = CANVAS_CENTER * rng.uniform(0.4, 1.6, 2)
    return CameraMotion(
        compute_similarity_field(CANVAS_CENTER, zoom, roll) + lens_distortion + pan - 0.5 * lateral,
        compute_similarity_field(focus_of_expansion, forward_speed, 0) + lateral,
        sample_ground_inverse_depth(rng),
    )


def sample_ground_inverse_depth(rng: Generator) -> np.ndarray:
    """Return the one-channel field of an uneven ground plane with upright blocks on it."""
    horizon = rng.uniform(-0.5, 0.6)
    plane = (FIELD_POSITIONS[..., 1:] / HEIGHT - horizon) / (1 - horizon)
    relief = sample_smooth_field(rng, 6, 1) * rng.uniform(0, 0.08)
    inverse_depth = np.maximum(plane, rng.uniform(0, 0.2)) + relief
    for _ in range(rng.integers(4)):
        left, bottom = rng.integers(FIELD_SIZE[0]), rng.integers(FIELD_SIZE[1] // 3, FIELD_SIZE[1])
        top, right = rng.integers(bottom), left + rng.integers(2, 20)
        inverse_depth[top:bottom, left:right] = inverse_depth[bottom, left]
    return inverse_depth.astype(np.float32)


def sample_ripples(amplitude: float, rng: Generator) -> np.ndarray:
    """Return the oscillation field of wind or waves, over the lower or over random parts of the canvas."""
    if rng.random() < 0.5:
        region = 10 * (FIELD_POSITIONS[..., 1:] / HEIGHT - rng.uniform(0.2, 0.7))
    else:
        region = 2 * sample_smooth_field(rng, 5, 1)
    ripples = sample_smooth_field(rng, int(rng.integers(16, 64))) + sample_direction(rng) * rng.random()
    return (ripples * np.clip(region, 0, 1) * amplitude).astype(np.float32)


def create_static_layers(
    sprite: Sprite, camera: CameraMotion, rng: Generator, *, shadow_probability: float = 0.25
) -> list[Layer]:
    """Return the layers of an object that stands on the ground."""
    inverse_depth = camera.get_foot_inverse_depth(sprite) * rng.uniform(1, 1.15)
    layers = [Layer(sprite, camera.compute_flow(inverse_depth), ZERO_FIELD)]
    if rng.random() < shadow_probability:
        layers.insert(0, Layer(draw_shadow(sprite, rng), layers[0].velocity, ZERO_FIELD, is_occluder=False))
    return layers


def create_moving_layers(
    sprite: Sprite,
    camera: CameraMotion,
    velocity_xy: np.ndarray,
    rng: Generator,
    *,
    shadow_probability: float = 0.3,
    wake_probability: float = 0.05,
    in_place_probability: float = 0.15,
) -> list[Layer]:
    """Return the layers of an object that moves at `velocity_xy` relative to the ground.

    It also turns, and most objects deform. One that moves in place, like a dancer, only does those.
    """
    x, y, width, height = sprite.box_xywh
    center, size = np.array([x + width / 2, y + height / 2], np.float32), max(width, height, 8)
    speed = min(float(np.linalg.norm(velocity_xy)), size / 8)
    limb_column_count = int(np.clip(rng.uniform(2, 5) * WIDTH / size, 4, 48))
    limb_region = sample_smooth_field(rng, int(np.clip(2.5 * WIDTH / size, 3, 32)), 1) + 0.6
    limb_motion = sample_smooth_field(rng, limb_column_count) * np.clip(limb_region, 0, 1)
    falloff = np.minimum(1, size / (1 + np.linalg.norm(FIELD_POSITIONS - center, axis=2, keepdims=True)))
    zoom, roll = rng.normal(0, speed / size * rng.uniform(0, 0.7), 2)
    turning = compute_similarity_field(center, zoom, roll) * falloff
    if rng.random() < in_place_probability:
        velocity_xy, limb_speed = 0.1 * velocity_xy, 0.2 + 0.7 * speed
    else:
        limb_speed = speed * rng.uniform(0.1, 0.6) * (rng.random() < 0.65)
    ground_flow = camera.compute_flow(camera.get_foot_inverse_depth(sprite) * rng.uniform(1, 1.15))
    velocity = (ground_flow + turning + velocity_xy).astype(np.float32)
    oscillation = limb_motion * np.float32(limb_speed)
    layers = [Layer(sprite, velocity, oscillation, is_moving_object=True)]
    if rng.random() < shadow_probability:
        layers.insert(0, Layer(draw_shadow(sprite, rng), velocity, oscillation, is_occluder=False))
    if rng.random() < wake_probability:
        drift = (ground_flow + velocity_xy * rng.uniform(0.3, 1)).astype(np.float32)
        turbulence = sample_smooth_field(rng, 48) * np.float32(speed * rng.uniform(0.1, 0.6))
        layers.insert(0, Layer(draw_wake(sprite, velocity_xy, rng), drift, turbulence, is_occluder=False))
    return layers
