"""Pedestrians and vehicles on a ground plane, seen from a surveillance camera or from within the traffic."""

import cv2
import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.catalog import MOBILE_PRIOR, ImageCatalog, PoolName, Prior, sample_pool_name
from movseg.training.synthetic.composition import (
    CANVAS_SIZE,
    draw_occluders,
    draw_shadow,
    paste_object,
    sample_background,
    sample_object,
)
from movseg.training.synthetic.layers import (
    FIELD_POSITIONS,
    HEIGHT,
    WIDTH,
    ZERO_FIELD,
    Layer,
    Scene,
    Sprite,
    sample_direction,
    sample_fractal_noise,
    sample_log_uniform,
)
from movseg.training.synthetic.motion import (
    FIXED_CAMERA,
    CameraMotion,
    create_moving_layers,
    create_static_layers,
    sample_moving_camera,
)

STREET_PRIOR: Prior = {"car": 5, "vehicle": 2, "pedestrian": 3}
LANE_WIDTH = 2.5
"""In camera heights."""
MAX_OBJECT_COUNT = 14


def generate_surveillance_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """Many small objects in perspective, often in groups that touch and share one velocity."""
    pool_name: PoolName = sample_pool_name({"pedestrian": 58, "car": 30, "animal": 12}, rng)
    horizon = HEIGHT * rng.uniform(-1.5, 0.25)
    background = sample_background(catalog, rng, STREET_PRIOR)
    if rng.random() < 0.4:
        background = _draw_road(background, max(horizon, -0.3 * HEIGHT), WIDTH * rng.uniform(0, 1), rng)
    nearest_height = HEIGHT * sample_log_uniform(rng, 0.1, 0.75) * (1 if pool_name == "pedestrian" else 0.5)
    relative_speed = sample_log_uniform(rng, 0.008, 0.15) * (1 if pool_name == "pedestrian" else 2)
    camera = FIXED_CAMERA
    if rng.random() < 0.25:
        pan_velocity = sample_direction(rng) * relative_speed * nearest_height
        camera = sample_moving_camera(pan_velocity, sample_log_uniform(rng, 0.05, 2), rng)
    shadow_probability = rng.choice((0, 0.9))

    layers_by_depth: list[tuple[float, list[Layer]]] = []
    object_count = rng.integers(1, MAX_OBJECT_COUNT)
    while len(layers_by_depth) < object_count:
        x, y = WIDTH * rng.uniform(0, 1), HEIGHT * rng.uniform(0.15, 1.1)
        height = max(5, nearest_height * (y - horizon) / (HEIGHT - horizon))
        prior: Prior = {pool_name: 1} if rng.random() < 0.8 else {**MOBILE_PRIOR, "other": 60}
        is_moving = rng.random() < (0.85 if len(prior) == 1 else 0.3)
        heading = sample_direction(rng)[:: rng.choice((1, -1), p=(0.65, 0.35))]
        group_velocity = heading * relative_speed * height * sample_log_uniform(rng, 0.5, 1.5)
        for _ in range(rng.choice((1, 2, 3), p=(0.5, 0.35, 0.15))):
            source = sample_object(catalog, prior, rng)
            sprite = paste_object(source, background, height * rng.uniform(0.85, 1.1), (x, y), rng)
            velocity_xy = group_velocity * rng.normal(1, 0.1) * rng.choice((1, -1), p=(0.85, 0.15))
            if is_moving:
                layers = create_moving_layers(
                    sprite,
                    camera,
                    velocity_xy,
                    rng,
                    shadow_probability=shadow_probability,
                    wake_probability=0,
                    in_place_probability=0.04,
                )
            else:
                layers = create_static_layers(sprite, camera, rng, shadow_probability=shadow_probability)
            layers_by_depth.append((y, layers))
            x += sprite.box_xywh[2] * rng.uniform(0.35, 1.15)
            y += height * rng.normal(0, 0.12 if pool_name == "pedestrian" else 0.35)
    layers = [camera.create_background_layer(background), *_sort_by_depth(layers_by_depth)]
    if rng.random() < 0.15:
        layers.append(Layer(draw_occluders(background, rng), camera.compute_flow(1.2), ZERO_FIELD))
    return layers


def generate_forward_motion_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """A dashcam or a walking camera. An object that keeps its distance has no flow, and is marked."""
    is_walking = rng.random() < 0.45
    horizon, vanishing_x = HEIGHT * rng.uniform(0.35, 0.62), WIDTH * rng.uniform(0.3, 0.7)
    background = sample_background(catalog, rng, STREET_PRIOR)
    if not is_walking or rng.random() < 0.4:
        background = _draw_road(background, horizon, vanishing_x, rng)
    offsets = FIELD_POSITIONS - np.array([vanishing_x, horizon], np.float32)
    roadside = np.abs(offsets[..., :1]) * rng.uniform(0.02, 0.4)
    speed = sample_log_uniform(rng, 0.015, 0.1) if is_walking else sample_log_uniform(rng, 0.05, 0.35)
    pan = rng.normal(0, (1.5, 1) if is_walking else (0.6, 0.3)) * rng.random()
    camera = CameraMotion(ZERO_FIELD + pan, offsets * speed, np.maximum(offsets[..., 1:], roadside) / HEIGHT)

    layers_by_depth: list[tuple[float, list[Layer]]] = []
    for _ in range(rng.integers(0, 7)):
        is_person = rng.random() < (0.8 if is_walking else 0.08)
        is_parked = rng.random() < (0.06 if is_person else 0.85 if is_walking else 0.25)
        ground_offset = sample_log_uniform(rng, 18, 190) if is_person else sample_log_uniform(rng, 8, 130)
        if is_person:
            lane = rng.uniform(-1, 1) * min(1, 110 / ground_offset)
        else:
            lane = rng.choice((-1, 1)) * rng.uniform(1, 2.5) if is_parked else round(rng.normal(0, 1.2))
        x = vanishing_x + LANE_WIDTH * (lane + rng.normal(0, 0.08)) * ground_offset
        oncoming_probability = 0.45 if is_person else 0.2
        closing_speed = rng.uniform(1.7, 2.3) if rng.random() < oncoming_probability else rng.normal(0, 0.2)
        for _ in range(rng.choice((1, 2, 3), p=(0.5, 0.35, 0.15)) if is_person else 1):
            parked_prior: Prior = {"car": 3, "other": 1}
            prior: Prior = {"pedestrian": 1} if is_person else parked_prior if is_parked else {"car": 1}
            height = ground_offset * (rng.uniform(1.05, 1.6) if is_person else rng.uniform(0.9, 1.5))
            foot_y = horizon + ground_offset * rng.uniform(0.93, 1.07)
            sprite = paste_object(sample_object(catalog, prior, rng), background, height, (x, foot_y), rng)
            x += sprite.box_xywh[2] * rng.uniform(0.5, 1.2)
            if is_parked:
                layers = create_static_layers(sprite, camera, rng, shadow_probability=0.5)
            elif is_person:
                relative_camera = CameraMotion(
                    camera.rotation, camera.translation * closing_speed, camera.ground_inverse_depth
                )
                velocity_xy = sample_direction(rng) * height * sample_log_uniform(rng, 0.002, 0.025)
                layers = create_moving_layers(
                    sprite, relative_camera, velocity_xy, rng, shadow_probability=0.5, wake_probability=0
                )
            else:
                velocity = camera.compute_flow(closing_speed * ground_offset / HEIGHT)
                shadow = Layer(draw_shadow(sprite, rng), velocity, ZERO_FIELD, is_occluder=False)
                layers = [shadow, Layer(sprite, velocity, ZERO_FIELD, is_moving_object=True)]
            layers_by_depth.append((foot_y, layers))
    layers = [camera.create_background_layer(background), *_sort_by_depth(layers_by_depth)]
    if not is_walking and rng.random() < 0.35:
        layers.append(Layer(_draw_hood(rng), ZERO_FIELD, ZERO_FIELD, is_attached_to_camera=True))
    return layers


def _sort_by_depth(layers_by_depth: list[tuple[float, list[Layer]]]) -> list[Layer]:
    """Return all shadows, and then the objects by ascending foot position."""
    layers = [layer for _, group in sorted(layers_by_depth, key=lambda item: item[0]) for layer in group]
    return sorted(layers, key=lambda layer: layer.is_occluder)


def _draw_road(background: Sprite, horizon: float, vanishing_x: float, rng: Generator) -> Sprite:
    rows = np.arange(HEIGHT, dtype=np.float32)[:, None]
    ground_offset = np.maximum(rows - horizon, 0.5)
    lanes = (np.arange(WIDTH, dtype=np.float32) - vanishing_x) / ground_offset / LANE_WIDTH
    lanes += rng.uniform(-0.15, 0.15)
    is_road = (rows > horizon) & (lanes > -rng.uniform(0.7, 3.6)) & (lanes < rng.uniform(0.7, 3.6))
    is_dash = (250 / ground_offset / rng.uniform(1.5, 5) + rng.random()) % 1 < rng.uniform(0.25, 0.6)
    is_marking = is_dash & (np.abs(lanes % 1 - 0.5) < rng.uniform(-0.01, 0.03))
    texture = sample_fractal_noise(rng, 2) * sample_log_uniform(rng, 0.5, 12)
    gray = np.clip(rng.uniform(50, 210) + texture + 110 * is_marking, 0, 255).astype(np.uint8)
    road = cv2.add(cv2.cvtColor(gray, cv2.COLOR_GRAY2RGBA), np.array([*rng.normal(0, 5, 3), 0]))
    return Sprite(cv2.copyTo(road, is_road.view(np.uint8), background.rgba.copy()))


def _draw_hood(rng: Generator) -> Sprite:
    colors = np.clip(rng.normal(rng.uniform(10, 140), 15, (3, 5, 4)), 0, 255).astype(np.uint8)
    alpha = np.zeros((HEIGHT, WIDTH), np.uint8)
    axes = WIDTH * rng.uniform(0.9, 2), HEIGHT * rng.uniform(0.1, 0.45)
    cv2.ellipse(alpha, ((WIDTH / 2, HEIGHT), axes, 0), 255, -1)
    return Sprite(np.dstack([cv2.resize(colors, CANVAS_SIZE)[..., :3], alpha]))
