"""Rigid scenes with strong parallax, from orbiting video to the wide baselines of a photo set."""

import cv2
import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.catalog import MOBILE_PRIOR, STATIC_PRIOR, ImageCatalog
from movseg.training.synthetic.composition import (
    draw_occluders,
    extract_color_region,
    paste_object,
    sample_background,
    sample_object,
    split_image,
)
from movseg.training.synthetic.layers import (
    CANVAS_CENTER,
    FIELD_POSITIONS,
    FIELD_SIZE,
    HEIGHT,
    WIDTH,
    ZERO_FIELD,
    Layer,
    Scene,
    Sprite,
    compute_similarity_field,
    sample_direction,
    sample_log_uniform,
    sample_smooth_field,
)
from movseg.training.synthetic.motion import CameraMotion, create_moving_layers, sample_ground_inverse_depth

WIDE_BASELINE_PROBABILITY = 0.25


def generate_parallax_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """A camera orbits, approaches or passes static objects. Some scenes also have moving ones."""
    objects: list[Sprite] = []
    if rng.random() < 0.45:
        background = sample_background(catalog, rng)
    else:
        image = catalog.sample_image(STATIC_PRIOR, rng)
        background, objects = split_image(image, rng)
    for _ in range(rng.choice(4, p=(0.5, 0.27, 0.14, 0.09))):
        height = HEIGHT * sample_log_uniform(rng, 0.15, 0.8)
        foot_xy = rng.uniform(0, WIDTH), HEIGHT * rng.uniform(0.5, 1.2)
        objects.append(
            paste_object(sample_object(catalog, STATIC_PRIOR, rng), background, height, foot_xy, rng)
        )

    is_wide_baseline = rng.random() < WIDE_BASELINE_PROBABILITY
    speed = sample_log_uniform(rng, 15, 120) if is_wide_baseline else sample_log_uniform(rng, 0.7, 20)
    camera = _sample_translating_camera(speed, rng)
    layers = [camera.create_background_layer(background)]
    for _ in range(rng.integers(3)):
        inverse_depth = rng.uniform(0.3, 1.5) + sample_smooth_field(rng, 4, 1) * rng.uniform(0, 0.15)
        layers.append(
            Layer(extract_color_region(background, rng), camera.compute_flow(inverse_depth), ZERO_FIELD)
        )
    for sprite in objects:
        inverse_depth = _sample_object_inverse_depth(sprite, camera, rng)
        layers.append(Layer(sprite, camera.compute_flow(inverse_depth), ZERO_FIELD))
    for _ in range(0 if is_wide_baseline else rng.choice(4, p=(0.5, 0.3, 0.12, 0.08))):
        height = HEIGHT * sample_log_uniform(rng, 0.1, 0.7)
        foot_xy = WIDTH * rng.uniform(0.1, 0.9), HEIGHT * rng.uniform(0.45, 1.05)
        sprite = paste_object(sample_object(catalog, MOBILE_PRIOR, rng), background, height, foot_xy, rng)
        velocity_xy = speed * sample_log_uniform(rng, 0.3, 1.5) * sample_direction(rng)
        layers += create_moving_layers(sprite, camera, velocity_xy, rng)
    if rng.random() < 0.2:
        occluders = draw_occluders(background, rng)
        layers.append(Layer(occluders, camera.compute_flow(rng.uniform(1, 2.5)), ZERO_FIELD))
    return layers


def _sample_translating_camera(speed: float, rng: Generator) -> CameraMotion:
    """Return a camera that rotates so that points at one random depth stay nearly in position."""
    inverse_depth = sample_ground_inverse_depth(rng)
    for _ in range(rng.choice(3, p=(0.55, 0.3, 0.15))):  # Walls.
        slope = rng.choice((-1, 1)) * rng.uniform(0.5, 2)
        inverse_depth = np.maximum(inverse_depth, (FIELD_POSITIONS[..., :1] / WIDTH - rng.random()) * slope)
    lateral = sample_direction(rng)[:: rng.choice((1, -1), p=(0.8, 0.2))] * speed
    lateral *= 1 if rng.random() < 0.7 else 0.15
    forward_speed = float(np.clip(rng.normal(0, speed / 300), -0.15, 0.15))
    focus_of_expansion = CANVAS_CENTER * rng.uniform(0.4, 1.6, 2)
    pan = sample_direction(rng) * speed * rng.uniform(0, 0.8) * (rng.random() < 0.4)
    roll = compute_similarity_field(CANVAS_CENTER, 0, rng.normal(0, speed / 1500))
    return CameraMotion(
        roll + pan - lateral * rng.uniform(0, 1.1),
        compute_similarity_field(focus_of_expansion, forward_speed, 0) + lateral,
        inverse_depth,
    )


def _sample_object_inverse_depth(sprite: Sprite, camera: CameraMotion, rng: Generator) -> np.ndarray:
    """Return the one-channel field of a convex object that stands on the ground or on a hidden support."""
    interior = cv2.resize(sprite.rgba[..., 3], FIELD_SIZE) // 128
    distances = cv2.distanceTransform(interior, cv2.DIST_L2, 3).clip(0, 20)
    convexity = cv2.blur(np.sqrt(distances), (5, 5))[..., None] * rng.uniform(0, 0.1)
    base = camera.get_foot_inverse_depth(sprite) * rng.uniform(1, 1.3)
    support = rng.uniform(0, 0.6) * (rng.random() < 0.35)
    return (
        base
        + support
        + convexity
        + sample_smooth_field(rng, int(rng.integers(3, 12)), 1) * rng.uniform(0, 0.08)
    )
