"""The layered clips of the scenarios. Changing the order of random samples changes a scenario's clips."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from movseg.benchmarks.scenarios import effects
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import (
    CANVAS_SIZE,
    FRAME_RATE,
    FRAME_SIZE,
    STATIC_OBJECT_LABEL,
    Layer,
    LayeredScene,
    Sensor,
    SyntheticClip,
    make_affine_matrix,
    make_clip,
)
from movseg.benchmarks.scenarios.trajectories import (
    make_fixed_trajectory,
    make_pause_time_warp,
    sample_camera_motion,
    sample_linear_trajectory,
    sample_oscillation,
)

STATIC_FRAME_COUNT, MOVING_FRAME_COUNT, SHOT_FRAME_COUNT, REFERENCE_FRAME_COUNT = 10, 12, 6, 16
MOVING_DURATION = MOVING_FRAME_COUNT / FRAME_RATE
STOPPED_FRAME_INDICES = range(16, 16 + 2 * FRAME_RATE)
LONG_FRAME_COUNT = 104
"""Covers two windows of the temporal model."""
NIGHT_SENSOR = Sensor(gain=lambda time: 0.3, noise_std=4, is_monochrome=True)

LayeredClip = SyntheticClip[LayeredScene]


def build_pan_clip(assets: AssetSampler) -> LayeredClip:
    speed = assets.sample_signed_uniform(30, 240)
    direction = np.array([1, assets.rng.uniform(-0.4, 0.4)])
    return _build_static_clip(
        assets, camera=lambda time: make_affine_matrix(*speed * (time - 0.2) * direction)
    )


def build_zoom_clip(assets: AssetSampler) -> LayeredClip:
    zoom_rate = assets.sample_signed_uniform(0.1, 0.5)
    return _build_static_clip(
        assets, camera=lambda time: make_affine_matrix(scale=1.1 * np.exp(zoom_rate * (time - 0.2)))
    )


def build_shake_clip(assets: AssetSampler) -> LayeredClip:
    return _build_static_clip(assets, camera=sample_oscillation(assets, assets.rng.uniform(4, 14), 1, 6))


def build_exposure_clip(assets: AssetSampler) -> LayeredClip:
    final_gain = 2 ** assets.sample_signed_uniform(0.4, 1)
    sensor = Sensor(gain=lambda time: float(np.interp(time, [0.1, 0.25], [1, final_gain])))
    return _build_static_clip(assets, camera=sample_camera_motion(assets), sensor=sensor)


def build_fade_clip(assets: AssetSampler) -> LayeredClip:
    gains = assets.rng.permutation(2)
    sensor = Sensor(gain=lambda time: float(np.interp(time, [0.04, 0.36], gains)))
    return _build_static_clip(assets, camera=sample_camera_motion(assets), sensor=sensor)


def build_noise_clip(assets: AssetSampler) -> LayeredClip:
    return _build_static_clip(assets, sensor=Sensor(noise_std=assets.rng.uniform(6, 16)))


def build_text_clip(assets: AssetSampler) -> LayeredClip:
    return _build_static_clip(
        assets, camera=sample_camera_motion(assets), frame_effect=effects.sample_text_effect(assets)
    )


def build_rain_clip(assets: AssetSampler) -> LayeredClip:
    return _build_static_clip(
        assets, camera=sample_camera_motion(assets), frame_effect=effects.sample_rain_effect(assets)
    )


def build_refocus_clip(assets: AssetSampler) -> LayeredClip:
    """The image also grows by 2%, as it does when a lens refocuses."""
    duration = STATIC_FRAME_COUNT / FRAME_RATE
    return _build_static_clip(
        assets,
        camera=lambda time: make_affine_matrix(scale=1 + 0.02 * time / duration),
        frame_effect=effects.sample_defocus_effect(assets, duration),
    )


def build_day_night_clip(assets: AssetSampler) -> LayeredClip:
    """A fixed camera switches to or from infrared, which changes the materials' relative brightness."""
    day_scene = LayeredScene(assets.sample_object_image(CANVAS_SIZE))
    channel_weights = assets.rng.dirichlet(np.ones(3))
    vignette = 1 - 0.6 * np.linspace(-1, 1, day_scene.background.shape[1]) ** 2
    infrared_levels = (day_scene.background @ channel_weights * vignette).astype(np.uint8)
    night_scene = LayeredScene(
        np.dstack([infrared_levels] * 3), sensor=Sensor(noise_std=5, is_monochrome=True)
    )
    first_scene, second_scene = (
        (night_scene, day_scene) if assets.clip_index % 2 else (day_scene, night_scene)
    )
    frame_count = REFERENCE_FRAME_COUNT // 2
    first_shot = make_clip(first_scene, frame_count)
    return _join_clips(first_shot, make_clip(second_scene, frame_count, start_time=frame_count / FRAME_RATE))


def build_water_clip(assets: AssetSampler) -> LayeredClip:
    background, water_effect = assets.sample_background(CANVAS_SIZE), effects.sample_water_effect(assets)
    scene = LayeredScene(background, camera=sample_camera_motion(assets), background_effect=water_effect)
    return make_clip(scene, REFERENCE_FRAME_COUNT)


def build_boat_clip(assets: AssetSampler) -> LayeredClip:
    """One object moves across water."""
    scene, _ = build_water_clip(assets).frame_specs[0]
    water_image = scene.background_effect(scene.background, 0)
    layer = _sample_moving_layer(assets, water_image, 0, 90, assets.rng.uniform(110, 170), 100, 0.8)
    return make_clip(replace(scene, layers=[layer]), REFERENCE_FRAME_COUNT)


def build_static_distractor_clip(assets: AssetSampler) -> LayeredClip:
    """Three copies of one object, of which a random one moves."""
    background = assets.sample_background(CANVAS_SIZE)
    object_size = assets.rng.uniform(120, 160)
    (x, y), *static_positions = assets.rng.permutation([(-260, 70), (0, 90), (260, 70)])
    moving_layer = _sample_moving_layer(assets, background, x, y, object_size, 90, MOVING_DURATION)
    distractors = [
        Layer(
            moving_layer.image[:, ::column_step].copy(), make_fixed_trajectory(*position), STATIC_OBJECT_LABEL
        )
        for column_step, position in zip((1, -1), static_positions, strict=True)
    ]
    scene = LayeredScene(background, [*distractors, moving_layer], sample_camera_motion(assets))
    return make_clip(scene, MOVING_FRAME_COUNT)


def build_parallax_clip(assets: AssetSampler) -> LayeredClip:
    """The camera translates sideways past three objects that stand on a ground plane.

    The lower half of the background shears as level ground does. Each object follows its contact point.
    """
    background = assets.sample_background(CANVAS_SIZE)
    speed = assets.sample_signed_uniform(60, 160)

    def get_shear(time: float) -> float:
        return speed * (time - MOVING_DURATION / 2) / (FRAME_SIZE[1] / 2)

    def sample_standing_layer(x: float, contact_y: float) -> Layer:
        sprite = assets.sample_sprite(0.9 * contact_y, background, x, contact_y / 2)
        center_y = contact_y - len(sprite) / 2
        return Layer(
            sprite,
            lambda time: make_affine_matrix(x + get_shear(time) * contact_y, center_y),
            STATIC_OBJECT_LABEL,
        )

    ground = np.pad(background, ((0, 0), (0, 0), (0, 1)), constant_values=255)
    ground[: len(ground) // 2, :, 3] = 0
    layers = [Layer(ground, lambda time: np.array([[1, get_shear(time), 0], [0, 1, 0], [0, 0, 1]]))]
    layers += map(sample_standing_layer, assets.rng.permutation([-260, 0, 260]), (110, 165, 220))
    scene = LayeredScene(background, layers, lambda time: make_affine_matrix(0.15 * speed * time))
    return make_clip(scene, MOVING_FRAME_COUNT)


def build_multi_object_clip(assets: AssetSampler) -> LayeredClip:
    return _build_grid_clip(assets, assets.rng.uniform(50, 130, 5), speed=100)


def build_small_object_clip(assets: AssetSampler) -> LayeredClip:
    return _build_grid_clip(assets, (16, 20, 24, 32), speed=60)


def build_stop_clip(assets: AssetSampler) -> LayeredClip:
    scene = _sample_single_object_scene(assets)
    warp_time = make_pause_time_warp(
        STOPPED_FRAME_INDICES.start / FRAME_RATE, STOPPED_FRAME_INDICES.stop / FRAME_RATE
    )
    (layer,) = scene.layers
    stopping_layer = replace(layer, trajectory=lambda time: layer.trajectory(warp_time(time)))
    return make_clip(replace(scene, layers=[stopping_layer]), STOPPED_FRAME_INDICES.stop + 10)


def build_steady_clip(assets: AssetSampler) -> LayeredClip:
    scene = _sample_single_object_scene(assets, LONG_FRAME_COUNT / FRAME_RATE, speed=90)
    return make_clip(scene, LONG_FRAME_COUNT)


def build_resting_body_clip(assets: AssetSampler) -> LayeredClip:
    """The top third of a static object rocks about a joint. The ground truth is the whole object."""
    background = assets.sample_background(CANVAS_SIZE)
    x = assets.rng.uniform(-150, 150)
    sprite = assets.sample_sprite(assets.rng.uniform(220, 300), background, x, 40)
    joint_row, overlap_rows = len(sprite) // 3, len(sprite) // 12
    head, body = sprite.copy(), sprite.copy()
    head[joint_row + overlap_rows :, :, 3] = 0
    body[:joint_row, :, 3] = 0
    joint_y = joint_row - len(sprite) / 2
    rotation = sample_oscillation(assets, 0, 10, 0.8)

    def get_head_transform(time: float) -> np.ndarray:
        return make_affine_matrix(x, 40 + joint_y) @ rotation(time) @ make_affine_matrix(0, -joint_y)

    layers = [Layer(head, get_head_transform, 1), Layer(body, make_fixed_trajectory(x, 40), 1)]
    return make_clip(LayeredScene(background, layers, sample_camera_motion(assets)), 2 * FRAME_RATE)


def build_close_up_clip(assets: AssetSampler) -> LayeredClip:
    """A slowly swaying object is taller than the frame."""
    background = assets.sample_background(CANVAS_SIZE)
    sprite = assets.sample_sprite(assets.rng.uniform(520, 680), background, 0, 0)
    position = make_affine_matrix(assets.rng.uniform(-100, 100), 90)
    sway = sample_oscillation(assets, 30, 3, 0.5)
    layer = Layer(sprite, lambda time: position @ sway(time), 1)
    return make_clip(LayeredScene(background, [layer], sample_camera_motion(assets)), FRAME_RATE)


def build_burst_clip(assets: AssetSampler) -> LayeredClip:
    """Four images from a fixed camera, one second apart."""
    scene = _sample_single_object_scene(assets, duration=3, speed=150)
    return make_clip(LayeredScene(scene.background, scene.layers), 4, frame_rate=1)


def build_cut_clips(assets: AssetSampler) -> dict[str, LayeredClip]:
    """Two shots, joined and separate. In every third clip, the second is a later zoom of the first."""
    first_scene = _sample_single_object_scene(assets)
    second_scene = _sample_single_object_scene(assets)
    if assets.clip_index % 3 == 2:
        zoom = make_affine_matrix(scale=1.7)
        second_scene = replace(first_scene, camera=lambda time: zoom @ first_scene.camera(time))
    first_shot = make_clip(first_scene, SHOT_FRAME_COUNT)
    second_shot = make_clip(second_scene, SHOT_FRAME_COUNT, start_time=0.8)
    return {"cut": _join_clips(first_shot, second_shot), "before-cut": first_shot, "after-cut": second_shot}


def build_reference_clip(assets: AssetSampler) -> LayeredClip:
    """One central object on a square background, which suits frames of any aspect ratio."""
    scene = _sample_single_object_scene(assets, canvas_size=(CANVAS_SIZE[0], CANVAS_SIZE[0]))
    return make_clip(scene, REFERENCE_FRAME_COUNT)


def resample_clip(clip: LayeredClip, frame_rate: int, frame_count: int) -> LayeredClip:
    scene, _ = clip.frame_specs[0]
    return make_clip(scene, frame_count, frame_rate)


def duplicate_frames(clip: LayeredClip) -> LayeredClip:
    """Show frames three times and twice alternately, as in 10 fps video that was converted to 25 fps."""
    source_indices = [int(index // 2.5 * 2.5 + 0.5) for index in range(len(clip.frame_specs))]
    return replace(clip, frame_specs=[clip.frame_specs[index] for index in source_indices])


def apply_night_sensor(clip: LayeredClip) -> LayeredClip:
    return replace(
        clip, frame_specs=[(replace(scene, sensor=NIGHT_SENSOR), time) for scene, time in clip.frame_specs]
    )


def _join_clips(first_clip: LayeredClip, second_clip: LayeredClip) -> LayeredClip:
    return replace(first_clip, frame_specs=[*first_clip.frame_specs, *second_clip.frame_specs])


def _build_static_clip(assets: AssetSampler, **scene_options: Any) -> LayeredClip:
    scene = LayeredScene(assets.sample_object_image(CANVAS_SIZE), **scene_options)
    return make_clip(scene, STATIC_FRAME_COUNT)


def _sample_moving_layer(
    assets: AssetSampler,
    background: np.ndarray,
    x: float,
    y: float,
    object_size: float,
    speed: float,
    duration: float,
) -> Layer:
    sprite = assets.sample_sprite(object_size, background, x, y)
    return Layer(sprite, sample_linear_trajectory(assets, x, y, speed, duration, object_size), label=1)


def _sample_single_object_scene(
    assets: AssetSampler,
    duration: float = 0.8,
    speed: float = 120,
    canvas_size: tuple[int, int] = CANVAS_SIZE,
) -> LayeredScene:
    background = assets.sample_background(canvas_size)
    y = assets.rng.uniform(0, 60)
    object_size = assets.rng.uniform(120, 200)
    layer = _sample_moving_layer(assets, background, 0, y, object_size, speed, duration)
    return LayeredScene(background, [layer], sample_camera_motion(assets))


def _build_grid_clip(assets: AssetSampler, object_sizes: Iterable[float], speed: float) -> LayeredClip:
    background = assets.sample_background(CANVAS_SIZE)
    positions = assets.rng.permutation([(x, y) for x in (-260, 0, 260) for y in (-70, 110)])
    layers: list[Layer] = []
    for object_size, (x, y) in zip(object_sizes, positions, strict=False):
        layer = _sample_moving_layer(assets, background, x, y, object_size, speed, MOVING_DURATION)
        layers.append(replace(layer, label=len(layers) + 1))
    return make_clip(LayeredScene(background, layers, sample_camera_motion(assets)), MOVING_FRAME_COUNT)
