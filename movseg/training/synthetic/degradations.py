"""What cameras, weather and codecs do to a clip. None of it changes the ground truth."""

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from movseg.training.synthetic.layers import WIDTH, sample_log_uniform

Degradation = Callable[[np.ndarray, float], np.ndarray]
"""Maps an (H, W, 3) uint8 RGB image of any size, and its time in frames, to a degraded image."""


def sample_degradation(rng: Generator, strength: float = 1) -> Degradation:
    """Return the degradations of one clip, each chosen with `strength` times its usual probability."""
    steps = [_sample_color_transform(rng, strength)]
    steps += [create(rng) for probability, create in _DEGRADATIONS if rng.random() < strength * probability]

    def degrade_image(image: np.ndarray, time: float) -> np.ndarray:
        for step in steps:
            image = step(image, time)
        return image

    return degrade_image


def _sample_color_transform(rng: Generator, strength: float) -> Degradation:
    """Saturation, white balance, exposure, haze and low light."""
    saturation = 0 if rng.random() < 0.18 * strength else rng.uniform(0.6, 1.2)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    gain, offset = rng.uniform(0.7, 1.2), rng.uniform(-12, 22)
    if rng.random() < 0.1 * strength:
        gain = rng.uniform(0.3, 0.7)
        offset = (1 - gain) * rng.uniform(90, 200)
    elif rng.random() < 0.07 * strength:
        gain, offset = sample_log_uniform(rng, 0.2, 0.55), rng.uniform(-5, 10)
    white_balance = 1 + saturation * rng.normal(0, 0.05, (3, 1))
    matrix = np.hstack([gain * white_balance * mixing, np.full((3, 1), offset)])
    return lambda image, time: cv2.transform(image, matrix)


def _sample_light_change(rng: Generator) -> Degradation:
    """A fade, a flicker or a step of the illumination, which varies over the frame."""
    field = rng.normal(rng.normal(), rng.random(), (3, int(rng.integers(2, 9)))).astype(np.float32)
    amplitude, step_time, curve_index = rng.uniform(0.3, 1.2), rng.uniform(-4, 4), rng.integers(3)

    def change_light(image: np.ndarray, time: float) -> np.ndarray:
        level = (0.02 * time, 0.04 * rng.normal(), 0.25 * (time > step_time))[curve_index]
        gain = np.exp(np.clip(field * (amplitude * level), -0.7, 0.7), dtype=np.float32)
        gain_image = cv2.merge([cv2.resize(gain, image.shape[1::-1])] * 3)
        return cv2.multiply(image, gain_image, dtype=cv2.CV_8U)

    return change_light


def _sample_mode_switch(rng: Generator) -> Degradation:
    """A flash, or a switch between day and night mode, which clips and may remove the color."""
    start = rng.uniform(-4, 4)
    end = start + rng.choice((1, 2, 1000, -1000))
    mixing = rng.dirichlet((2, 2, 2))[None].repeat(3, 0) if rng.random() < 0.6 else np.eye(3)
    matrix = np.hstack([mixing * sample_log_uniform(rng, 0.5, 2), np.full((3, 1), rng.uniform(-100, 110))])
    return lambda image, time: cv2.transform(image, matrix) if (start < time) != (end < time) else image


def _sample_defocus(rng: Generator) -> Degradation:
    center, duration, max_sigma = rng.uniform(-4, 4), rng.uniform(1, 6), sample_log_uniform(rng, 1, 5)
    falloff_exponent = rng.choice((2, 20))

    def defocus_image(image: np.ndarray, time: float) -> np.ndarray:
        sigma = max_sigma / (1 + abs((time - center) / duration) ** falloff_exponent) * image.shape[1] / WIDTH
        return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0.3 else image

    return defocus_image


def _sample_precipitation(rng: Generator) -> Degradation:
    """Rain streaks or snowflakes, which are unrelated from one frame to the next."""
    drop_count, seed = int(sample_log_uniform(rng, 10, 400)), int(rng.integers(2**31))
    streak_xy, opacity = rng.normal(0, (3, 12)) * rng.random(), rng.uniform(0.25, 0.8)
    radius = sample_log_uniform(rng, 1, 3.5)

    def draw_drops(image: np.ndarray, time: float) -> np.ndarray:
        scale = image.shape[1] / WIDTH
        starts = np.random.default_rng([seed, abs(round(time + 1000))]).random((drop_count, 1, 2))
        starts *= image.shape[1::-1]
        streaks = np.concatenate([starts, starts + scale * streak_xy], 1).astype(np.int32)
        drawn = cv2.polylines(image.copy(), list(streaks), False, (235,) * 3, max(1, round(radius * scale)))
        return cv2.addWeighted(image, 1 - opacity, drawn, opacity, 0)

    return draw_drops


def _sample_text_overlay(rng: Generator) -> Degradation:
    """A burned-in clock, or a translucent watermark."""
    is_clock = rng.random() < 0.65
    origin_y = rng.choice((0.07, 0.12, 0.88, 0.97)) if is_clock else rng.uniform(0.1, 0.95)
    origin = np.array([rng.uniform(0, 0.6), origin_y])
    label = "".join(rng.choice(list(string.ascii_letters + string.digits + "  -/"), rng.integers(3, 12)))
    font, font_scale = int(rng.integers(3)), sample_log_uniform(rng, 0.3, 1.1)
    first_tick, tick_period = int(rng.integers(3600)), rng.choice((0.3, 1, 3, 8, 100))
    opacity = 1 if is_clock else rng.uniform(0.3, 1)
    has_box, color = rng.random() < 0.35, (int(rng.choice((250, 250, 200, 20))),) * 3

    def draw_text(image: np.ndarray, time: float) -> np.ndarray:
        tick = int(first_tick + time // tick_period)
        text = f"{label} {tick // 60 % 60:02}:{tick % 60:02}" if is_clock else label
        scale = font_scale * image.shape[1] / WIDTH
        x, y = (origin * image.shape[1::-1]).astype(int).tolist()
        drawn = image.copy()
        if has_box:
            (width, height), _ = cv2.getTextSize(text, font, scale, 1)
            cv2.rectangle(drawn, (x - 2, y + 3), (x + width + 2, y - height - 2), (260 - color[0],) * 3, -1)
        cv2.putText(drawn, text, (x, y), font, scale, color, 1 + (scale > 0.6), cv2.LINE_AA)
        return cv2.addWeighted(image, 1 - opacity, drawn, opacity, 0)

    return draw_text


def _sample_sensor_noise(rng: Generator) -> Degradation:
    noise_std = sample_log_uniform(rng, 0.4, 7)

    def add_noise(image: np.ndarray, time: float) -> np.ndarray:
        noise = rng.standard_normal(image.shape[:2], np.float32) * (noise_std * image.shape[1] / WIDTH)
        return cv2.add(image, cv2.merge([noise] * 3), dtype=cv2.CV_8U)

    return add_noise


def _sample_recording(rng: Generator) -> Degradation:
    """JPEG compression, often at a resolution below the canvas's."""
    is_low_resolution = rng.random() < 0.5
    recorded_width = int(sample_log_uniform(rng, 150, 460)) if is_low_resolution else WIDTH
    quality = int(rng.integers(25, 95))

    def record_image(image: np.ndarray, time: float) -> np.ndarray:
        height, width = image.shape[:2]
        if recorded_width < width:
            size = recorded_width, recorded_width * height // width
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        # Downsampling after the compression would have averaged part of its artifacts away.
        effective_quality = 100 - (100 - quality) * min(1, width / recorded_width) ** 2
        _, encoded = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, round(effective_quality)))
        return cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), (width, height))

    return record_image


_DEGRADATIONS: tuple[tuple[float, Callable[[Generator], Degradation]], ...] = (
    (0.22, _sample_light_change),
    (0.05, _sample_mode_switch),
    (0.05, _sample_precipitation),
    (0.04, _sample_defocus),
    (0.7, _sample_sensor_noise),
    (0.15, _sample_text_overlay),
    (0.7, _sample_recording),
)
"""Each degradation's probability and its sampler, in the order of application."""
