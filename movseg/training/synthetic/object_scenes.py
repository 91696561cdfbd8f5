"""Scenes built around the objects of an image, in which only motion tells which ones to mark."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.catalog import (
    MIXED_PRIOR,
    MOBILE_PRIOR,
    STATIC_PRIOR,
    ImageCatalog,
    Prior,
    sample_pool_name,
)
from movseg.training.synthetic.composition import (
    MIN_OBJECT_AREA,
    draw_occluders,
    paste_object,
    sample_background,
    sample_mosaic,
    sample_object,
    split_image,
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
    sample_log_uniform,
    sample_smooth_field,
)
from movseg.training.synthetic.motion import (
    FIXED_CAMERA,
    create_moving_layers,
    create_panning_camera,
    create_static_layers,
    sample_moving_camera,
    sample_ripples,
)


@dataclass(frozen=True, kw_only=True)
class ObjectSceneConfig:
    """The distribution of one kind of object scene. Ranges are sampled on a log scale.

    Attributes:
        pasted_count_weights: Relative probability of 0, 1, 2, ... objects pasted in from other images.
        pasted_height_range: Height of a pasted object, as a fraction of the canvas height.
        native_probability: Probability that the background keeps its own objects.
        static_probability: Probability that only the camera moves.
        distractor_moving_probability: Probability that an object other than the subject moves.
        speed_range: Speed of the subject, in pixels per frame.
        translation_probability: Probability that a moving camera translates, which causes parallax.
    """

    prior: Prior = field(default_factory=lambda: MIXED_PRIOR)
    pasted_count_weights: tuple[float, ...] = (45, 33, 15, 7)
    pasted_height_range: tuple[float, float] = (0.08, 0.7)
    native_probability: float = 0.72
    static_probability: float = 0.11
    distractor_moving_probability: float = 0.4
    speed_range: tuple[float, float] = (0.3, 14)
    fixed_camera_probability: float = 0.25
    translation_probability: float = 0.6


def generate_object_scene(config: ObjectSceneConfig, catalog: ImageCatalog, rng: Generator) -> Scene:
    is_static = rng.random() < config.static_probability
    prior = STATIC_PRIOR if is_static and rng.random() < 0.4 else config.prior
    if rng.random() < 0.4:  # Distractors of the subject's own kind.
        prior = {sample_pool_name(prior, rng): 1}
    objects: list[Sprite] = []
    if rng.random() >= config.native_probability:
        background = sample_background(catalog, rng)
    elif rng.random() < 0.42:
        background, objects = sample_mosaic(catalog, prior, rng)
    else:
        image = catalog.sample_image(prior, rng)
        background, objects = split_image(image, rng)
    weights = np.array(config.pasted_count_weights)
    for _ in range(max(int(rng.choice(len(weights), p=weights / weights.sum())), not objects)):
        height = HEIGHT * sample_log_uniform(rng, *config.pasted_height_range)
        foot_xy = WIDTH * rng.uniform(0.08, 0.92), HEIGHT * rng.uniform(0.12, 0.88) + height / 2
        pasted = paste_object(sample_object(catalog, prior, rng), background, height, foot_xy, rng)
        objects.insert(0 if rng.random() < 0.3 else len(objects), pasted)
    return _animate_objects(background, objects, config, rng, is_static=is_static)


def generate_close_up_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """The subject fills most of the frame, so the camera's motion is estimated from the subject."""
    is_static = rng.random() < 0.12
    image = catalog.sample_image(STATIC_PRIOR if is_static else MOBILE_PRIOR, rng)
    x, y, width, height = image.box_xywh
    rgba = image.rgba
    if min(width, height) > 60:
        margin = int(rng.uniform(0, 0.3) * width)
        bottom = y + int(height * rng.uniform(0.5, 1))
        rgba = rgba[max(0, y - margin // 2) : bottom, max(0, x - margin) : x + width + margin]
    background, objects = split_image(replace(image, rgba=rgba), rng)
    if rng.random() < 0.4:
        background = sample_background(catalog, rng)
    config = ObjectSceneConfig(
        fixed_camera_probability=0.5, distractor_moving_probability=0.8, speed_range=(0.5, 25)
    )
    return _animate_objects(background, objects, config, rng, is_static=is_static)


def generate_resting_scene(catalog: ImageCatalog, rng: Generator) -> Scene:
    """Only a head or a limb moves, and the whole body is marked. Static objects stand around it."""
    prior: Prior = {"person": 65, "animal": 35}
    if rng.random() < 0.5:
        image = catalog.sample_image(prior, rng)
        background, bodies = split_image(image, rng)
    else:
        background, bodies = sample_background(catalog, rng), []
        for _ in range(rng.integers(1, 4)):
            height = HEIGHT * sample_log_uniform(rng, 0.2, 1.1)
            foot_xy = WIDTH * rng.uniform(0.1, 0.9), max(height, HEIGHT * rng.uniform(0.5, 1.1))
            bodies.append(paste_object(catalog.sample_image(prior, rng), background, height, foot_xy, rng))
    pan_speed = sample_log_uniform(rng, 0.1, 2) * (rng.random() < 0.3)
    camera = create_panning_camera(sample_direction(rng) * pan_speed)
    layers = []
    for body in bodies:
        if body.area < MIN_OBJECT_AREA or rng.random() < 0.15:
            layers.append(Layer(body, camera.rotation, ZERO_FIELD))
        else:
            layers.append(Layer(body, camera.rotation, _sample_gesture(body, rng), is_moving_object=True))
    for _ in range(rng.integers(3)):
        height = HEIGHT * sample_log_uniform(rng, 0.1, 0.45)
        foot_xy = rng.uniform(0, WIDTH), HEIGHT * rng.uniform(0.5, 1.1)
        sprite = paste_object(sample_object(catalog, {"other": 1}, rng), background, height, foot_xy, rng)
        layers.insert(rng.integers(len(layers) + 1), Layer(sprite, camera.rotation, ZERO_FIELD))
    return [camera.create_background_layer(background), *layers]


def _sample_gesture(body: Sprite, rng: Generator) -> np.ndarray:
    """Return an oscillation field that is concentrated around one point of `body`."""
    points = np.argwhere(body.rgba[..., 3] > 127)[:, ::-1]
    radius = np.sqrt(len(points)) * rng.uniform(0.15, 0.6)
    distances = np.linalg.norm(FIELD_POSITIONS - points[rng.integers(len(points))], axis=2, keepdims=True)
    gesture = np.exp(-((distances / radius) ** 2)) * sample_direction(rng)[:: rng.choice((1, -1))]
    sway = sample_smooth_field(rng, 6) * rng.uniform(0, 0.12)
    return ((gesture + sway) * sample_log_uniform(rng, 0.25, 3)).astype(np.float32)


def _animate_objects(
    background: Sprite, objects: list[Sprite], config: ObjectSceneConfig, rng: Generator, *, is_static: bool
) -> Scene:
    speed = sample_log_uniform(rng, *config.speed_range)
    subject_velocity = speed * sample_direction(rng)
    camera = FIXED_CAMERA
    if rng.random() >= config.fixed_camera_probability:
        translation_speed = speed * sample_log_uniform(rng, 0.15, 1.5)
        translation_speed *= rng.random() < config.translation_probability
        camera = sample_moving_camera(subject_velocity, translation_speed, rng)
    ripple_speed = min(sample_log_uniform(rng, 0.2, 2.5), 0.3 + speed) * (rng.random() < 0.25)
    layers = [camera.create_background_layer(background, sample_ripples(ripple_speed, rng))]
    subject_index = 0 if rng.random() < 0.8 or not objects else rng.integers(len(objects))
    for index, sprite in enumerate(objects):
        if not is_static and index == subject_index:
            layers += create_moving_layers(sprite, camera, subject_velocity, rng)
        elif not is_static and rng.random() < config.distractor_moving_probability:
            velocity_xy = speed * sample_log_uniform(rng, 0.4, 2.5) * sample_direction(rng)
            layers += create_moving_layers(sprite, camera, velocity_xy, rng)
        else:
            layers += create_static_layers(sprite, camera, rng)
    if rng.random() < 0.12:
        occluders = draw_occluders(background, rng)
        layers.append(Layer(occluders, camera.compute_flow(rng.uniform(1, 2.5)), ZERO_FIELD))
    return layers
