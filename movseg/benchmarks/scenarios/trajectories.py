"""Random trajectories of cameras and objects."""

from collections.abc import Callable

import numpy as np

from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import Trajectory, get_identity_transform, make_affine_matrix

ACCELERATION_SECONDS = 0.2


def make_fixed_trajectory(x: float, y: float) -> Trajectory:
    return lambda time: make_affine_matrix(x, y)


def sample_oscillation(
    assets: AssetSampler, max_pixels: float, max_degrees: float, hertz: float
) -> Trajectory:
    """Return the mean of two sinusoids near `hertz` on each of x, y and rotation."""
    frequencies = hertz * assets.rng.uniform(0.6, 1.4, (3, 2))
    phases = assets.rng.random((3, 2))
    amplitudes = np.array([max_pixels, max_pixels, max_degrees])
    return lambda time: make_affine_matrix(
        *amplitudes * np.sin(2 * np.pi * (frequencies * time + phases)).mean(1)
    )


def sample_camera_motion(assets: AssetSampler) -> Trajectory:
    """Return a fixed camera for an even clip index, and a handheld camera for an odd one."""
    sway = sample_oscillation(assets, 30, 1, 0.4)
    jitter = sample_oscillation(assets, 1.5, 0.1, 4)
    return (lambda time: jitter(time) @ sway(time)) if assets.clip_index % 2 else get_identity_transform


def sample_linear_trajectory(
    assets: AssetSampler, x: float, y: float, speed: float, duration: float, object_size: float
) -> Trajectory:
    """Return a nearly horizontal path with a small oscillation that passes (`x`, `y`) at `duration` / 2.

    Args:
        speed: Approximate speed in pixels per second.
    """
    velocity = assets.sample_signed_uniform(0.7 * speed, 1.3 * speed)
    slope = assets.rng.uniform(-0.15, 0.15)
    gait = sample_oscillation(assets, object_size / 60, 3, 1.2)

    def get_transform(time: float) -> np.ndarray:
        distance = velocity * (time - duration / 2)
        return make_affine_matrix(x + distance, y + slope * distance) @ gait(time)

    return get_transform


def make_pause_time_warp(start_time: float, end_time: float) -> Callable[[float], float]:
    """Return a time mapping that decelerates to a stop at `start_time` and accelerates from `end_time`."""

    def integrate_speed_ramp(seconds: float) -> float:
        ramp_seconds = min(max(seconds, 0), ACCELERATION_SECONDS)
        return ramp_seconds**2 / (2 * ACCELERATION_SECONDS) + max(seconds - ACCELERATION_SECONDS, 0)

    def warp_time(time: float) -> float:
        paused_seconds = integrate_speed_ramp(time - start_time + ACCELERATION_SECONDS)
        return time - paused_seconds + integrate_speed_ramp(time - end_time)

    return warp_time
