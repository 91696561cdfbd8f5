"""Generated footage of a fixed camera, in conditions that cause false positives in pixel differencing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from movseg.benchmarks.scenarios import clips, effects
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import (
    CANVAS_SIZE,
    FRAME_RATE,
    FRAME_SIZE,
    Layer,
    LayeredScene,
    Sensor,
    make_affine_matrix,
)
from movseg.benchmarks.scenarios.trajectories import sample_oscillation
from movseg.datasets.duts import DutsSample
from movseg.video.arrays import frames_from_arrays
from movseg.video.writer import open_video_writer

EMPTY_SECONDS = 5
PASSAGE_SECONDS = 11
PASSAGES = ((2.0, 3.5), (8.0, 1.0))
"""The start and the duration, in seconds, of each object's passage through the frame."""
DAY_NIGHT_PERIOD_SECONDS = 3.3

SceneSchedule = Callable[[float], LayeredScene]
"""Returns the scene at a time."""


def _build_schedule(assets: AssetSampler, condition: str) -> SceneSchedule:
    if condition == "day-night":
        frame_specs = clips.build_day_night_clip(assets).frame_specs
        return lambda time: frame_specs[-(int(time / DAY_NIGHT_PERIOD_SECONDS) % 2)][0]
    scene = replace(LayeredScene(assets.sample_background(CANVAS_SIZE)), **SCENE_OPTIONS[condition](assets))
    return lambda time: scene


def _get_light_gain(time: float) -> float:
    """A lamp that is switched every 2.3 s, under passing clouds."""
    return (1.0, 0.55)[int(time / 2.3) % 2] * (1 + 0.15 * float(np.sin(1.7 * time)))


SCENE_OPTIONS: dict[str, Callable[[AssetSampler], dict]] = {
    "plain": lambda assets: {},
    "night": lambda assets: {"sensor": clips.NIGHT_SENSOR},
    "light": lambda assets: {"sensor": Sensor(gain=_get_light_gain)},
    "shake": lambda assets: {"camera": sample_oscillation(assets, 6, 1, 6)},
    "text": lambda assets: {"frame_effect": effects.sample_text_effect(assets)},
    "rain": lambda assets: {"frame_effect": effects.sample_rain_effect(assets)},
    "water": lambda assets: {"background_effect": effects.sample_water_effect(assets)},
}
CONDITIONS = (*SCENE_OPTIONS, "day-night")


def write_condition_clip(
    path: Path, samples: Sequence[DutsSample], condition: str, *, is_empty: bool
) -> None:
    """Write one of `CONDITIONS` as H.264, with nothing that moves or with the objects of `PASSAGES`."""
    assets = AssetSampler(samples, f"scan-{condition}", int(is_empty))
    get_scene = _build_schedule(assets, condition)
    passages = () if is_empty else PASSAGES
    layers = [_sample_passage(assets, get_scene(0).background, *passage) for passage in passages]
    times = np.arange(FRAME_RATE * (EMPTY_SECONDS if is_empty else PASSAGE_SECONDS)) / FRAME_RATE
    images = (replace(get_scene(time), layers=layers).render_frame(time, FRAME_SIZE)[0] for time in times)
    with open_video_writer(path, FRAME_SIZE, Fraction(FRAME_RATE)) as writer:
        for frame in frames_from_arrays(images, FRAME_RATE):
            writer.write_frame(frame.image, frame)


def _sample_passage(assets: AssetSampler, background: np.ndarray, start: float, duration: float) -> Layer:
    object_size, y = assets.rng.uniform(70, 170), assets.rng.uniform(0, 100)
    distance = assets.rng.choice([-1, 1]) * (FRAME_SIZE[0] + 1.5 * object_size)
    return Layer(
        assets.sample_sprite(object_size, background, 0, y),
        lambda time: make_affine_matrix(distance * ((time - start) / duration - 0.5), y),
        label=1,
    )
