"""Scenes whose background moves and is never marked: water, foam, smoke and foliage."""

import cv2
import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.catalog import MOBILE_PRIOR, ImageCatalog, Prior
from movseg.training.synthetic.composition import (
    CANVAS_SIZE,
    draw_foam,
    extract_color_region,
    paste_object,
    sample_background,
    sample_object,
    split_image,
)
from movseg.training.synthetic.layers import (
    HEIGHT,
    WIDTH,
    Layer,
    Scene,
    Sprite,
    sample_direction,
    sample_fractal_noise,
    sample_log_uniform,
    sample_smooth_field,
)
from movseg.training.synthetic.motion import (
    CameraMotion,
    create_moving_layers,
    create_panning_camera,
    sample_ripples,
)

WATER_PRIOR: Prior = {"pedestrian": 20, "person": 12, "animal": 28, "vehicle": 30, "other": 10}


def generate_water_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """Waves, foam or smoke, behind zero or more moving objects, which often leave a wake."""
    camera = _sample_camera(rng)
    current_speed = sample_log_uniform(rng, 0.4, 6)
    objects: list[Sprite] = []
    if rng.random() < 0.35:  # Boats and water birds in their own water.
        image = catalog.sample_image({"vehicle": 2, "animal": 1}, rng)
        background, objects = split_image(image, rng)
        textures = []
    else:
        background = sample_background(catalog, rng, {"vehicle": 1, "animal": 1})
        textures = _draw_waves(rng) if rng.random() < 0.75 else []
    layers = [camera.create_background_layer(background, sample_ripples(0.5 * current_speed, rng))]
    for _ in range(rng.integers(0 if textures or objects else 1, 3)):
        envelope = cv2.resize(sample_smooth_field(rng, 4, 1), CANVAS_SIZE) - rng.uniform(0.3, 1.6)
        textures.append(draw_foam(envelope, rng))
    for texture in textures:
        drift = (sample_direction(rng) + 0.4 * sample_smooth_field(rng, 5)) * rng.uniform(0.3, 1)
        turbulence = sample_smooth_field(rng, int(rng.integers(8, 48))) * 0.4
        velocity = camera.rotation + current_speed * drift
        layers.append(Layer(texture, velocity, current_speed * turbulence, is_occluder=False))
    if not objects:
        objects = _paste_objects(catalog, WATER_PRIOR, background, rng)
    return layers + _animate_objects(objects, camera, rng, wake_probability=0.5)


def generate_foliage_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """Irregular parts of the background sway as trees do, behind zero or more moving objects."""
    camera = _sample_camera(rng)
    background = sample_background(catalog, rng, {"animal": 3, "other": 1})
    wind_speed = sample_log_uniform(rng, 0.4, 6)
    layers = [camera.create_background_layer(background, sample_ripples(0.3 * wind_speed, rng))]
    for _ in range(rng.integers(1, 4)):
        sway = sample_direction(rng) * np.clip(sample_smooth_field(rng, 4, 1) + 0.7, 0, 2)
        flutter = sample_smooth_field(rng, int(rng.integers(8, 48))) * rng.uniform(0.1, 0.5)
        oscillation = wind_speed * (sway + flutter)
        layers.append(Layer(extract_color_region(background, rng), camera.rotation, oscillation))
    objects = _paste_objects(catalog, MOBILE_PRIOR, background, rng)
    return layers + _animate_objects(objects, camera, rng, wake_probability=0)


def _sample_camera(rng: Generator) -> CameraMotion:
    speed = sample_log_uniform(rng, 0.2, 6) * (rng.random() < 0.4)
    return create_panning_camera(sample_direction(rng) * speed)


def _draw_waves(rng: Generator) -> list[Sprite]:
    """Return two wave textures below a shoreline; the second is translucent, so they interfere."""
    color = np.sort(rng.normal(rng.uniform(50, 170), 16, 3)).astype(np.float32)
    shoreline = rng.uniform(-0.6, 0.5) * HEIGHT
    coverage = np.clip((np.arange(HEIGHT, dtype=np.float32)[:, None] - shoreline) / 6, 0, 1)
    contrast = sample_log_uniform(rng, 6, 50)
    textures = []
    for opacity in (rng.uniform(200, 255), rng.uniform(80, 150)):
        rgba = np.empty((HEIGHT, WIDTH, 4), np.uint8)
        waves = sample_fractal_noise(rng, rng.uniform(1.5, 4)) * contrast
        rgba[..., :3] = np.clip(color + waves[..., None], 0, 255)
        rgba[..., 3] = opacity * coverage
        textures.append(Sprite(rgba))
    return textures


def _paste_objects(catalog: ImageCatalog, prior: Prior, background: Sprite, rng: Generator) -> list[Sprite]:
    objects = []
    for _ in range(rng.choice(5, p=(0.3, 0.35, 0.2, 0.08, 0.07))):
        height = HEIGHT * sample_log_uniform(rng, 0.04, 0.5)
        foot_xy = WIDTH * rng.uniform(0.05, 0.95), HEIGHT * rng.uniform(0.3, 1)
        objects.append(paste_object(sample_object(catalog, prior, rng), background, height, foot_xy, rng))
    return objects


def _animate_objects(
    objects: list[Sprite], camera: CameraMotion, rng: Generator, *, wake_probability: float
) -> list[Layer]:
    layers = []
    for sprite in objects:
        is_followed = camera.rotation.any() and rng.random() < 0.4
        free_velocity = sample_direction(rng) * sample_log_uniform(rng, 0.3, 5)
        velocity_xy = -camera.rotation[0, 0] if is_followed else free_velocity
        layers += create_moving_layers(
            sprite, camera, velocity_xy, rng, wake_probability=wake_probability, in_place_probability=0.05
        )
    return layers
