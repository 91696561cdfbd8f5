"""The registry of scene generators, and their share of the training data."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.catalog import MOBILE_PRIOR, ImageCatalog
from movseg.training.synthetic.dynamic_scenes import generate_foliage_scene, generate_water_scene
from movseg.training.synthetic.layers import HEIGHT, WIDTH, ZERO_FIELD, Layer, Scene, Sprite
from movseg.training.synthetic.object_scenes import (
    ObjectSceneConfig,
    generate_close_up_scene,
    generate_object_scene,
    generate_resting_scene,
)
from movseg.training.synthetic.parallax_scenes import generate_parallax_scene
from movseg.training.synthetic.traffic_scenes import (
    generate_forward_motion_scene,
    generate_surveillance_scene,
)

SceneGenerator = Callable[[ImageCatalog, Generator], Scene]

SMALL_OBJECTS = ObjectSceneConfig(
    prior=MOBILE_PRIOR,
    pasted_count_weights=(0, 1, 1, 1, 1, 1),
    pasted_height_range=(0.025, 0.14),
    native_probability=0,
    distractor_moving_probability=0.7,
    speed_range=(0.4, 5),
    fixed_camera_probability=0.5,
    translation_probability=0.3,
)
FAST_MOTION = ObjectSceneConfig(
    prior=MOBILE_PRIOR, speed_range=(8, 35), fixed_camera_probability=0.35, translation_probability=0.3
)
IMAGE_BURST = ObjectSceneConfig(
    prior=MOBILE_PRIOR,
    native_probability=0.3,
    static_probability=0.2,
    speed_range=(25, 250),
    fixed_camera_probability=1,
)
STATIC_OBJECTS = ObjectSceneConfig(
    static_probability=1, fixed_camera_probability=0.6, translation_probability=0.3
)

SCENE_GENERATORS: dict[str, tuple[float, SceneGenerator]] = {
    "general": (30, partial(generate_object_scene, ObjectSceneConfig())),
    "small": (4, partial(generate_object_scene, SMALL_OBJECTS)),
    "fast": (4, partial(generate_object_scene, FAST_MOTION)),
    "burst": (2, partial(generate_object_scene, IMAGE_BURST)),
    "static": (3, partial(generate_object_scene, STATIC_OBJECTS)),
    "close_up": (5, generate_close_up_scene),
    "resting": (6, generate_resting_scene),
    "parallax": (15, generate_parallax_scene),
    "surveillance": (12, generate_surveillance_scene),
    "forward_motion": (9, generate_forward_motion_scene),
    "water": (7, generate_water_scene),
    "foliage": (3, generate_foliage_scene),
}
"""Each kind's percentage of the scenes, and its generator."""
LETTERBOX_PROBABILITY = 0.04


def sample_scene_kind(rng: Generator) -> str:
    weights = np.array([weight for weight, _ in SCENE_GENERATORS.values()])
    return str(rng.choice(list(SCENE_GENERATORS), p=weights / weights.sum()))


def generate_scene(catalog: ImageCatalog, rng: Generator, kind: str = "general") -> Scene:
    """Return a random scene of `kind`, a key of `SCENE_GENERATORS`."""
    _, generate = SCENE_GENERATORS[kind]
    scene = generate(catalog, rng)
    if rng.random() < LETTERBOX_PROBABILITY:
        scene.append(Layer(_draw_letterbox(rng), ZERO_FIELD, ZERO_FIELD, is_attached_to_camera=True))
    return scene


def _draw_letterbox(rng: Generator) -> Sprite:
    rgba = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    alpha = rgba[..., 3] if rng.random() < 0.5 else rgba[..., 3].T
    bar_size = int(len(alpha) * rng.uniform(0.03, 0.2))
    alpha[:bar_size] = alpha[-bar_size:] = 255
    return Sprite(rgba)
