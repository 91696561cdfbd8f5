"""Image changes that are not object motion: water, rain, text, defocus and lossy encoding."""

from collections import deque
from collections.abc import Generator, Iterable
from fractions import Fraction
from itertools import chain

import av
import cv2
import numpy as np

from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import FRAME_RATE, ImageEffect, LabeledFrame

WATER_COLOR, FOAM_COLOR = (40, 85, 110), (235, 240, 240)
WATER_LINE_RATIO = 0.4
"""Water covers the rows below this fraction of the background's height."""
WAVE_COUNT = 5
RAIN_STREAK_COUNT = 400
H264_CRF = 28
JPEG_QUALITY = 75
DOWNSCALED_SIZE = (640, 360)


def sample_water_effect(assets: AssetSampler) -> ImageEffect:
    """Return a background effect: a rippling reflection of the upper part, with drifting foam."""
    wavelengths = assets.rng.uniform(25, 110, WAVE_COUNT)
    directions = assets.rng.normal(0, 0.35, WAVE_COUNT)
    phases = assets.rng.uniform(0, 2 * np.pi, WAVE_COUNT)
    speeds = assets.rng.uniform(0.7, 1.3, WAVE_COUNT) * assets.rng.uniform(30, 90)
    foam_noise = cv2.resize(assets.rng.random((48, 48), np.float32), None, None, 8, 4, cv2.INTER_CUBIC)

    def add_water(image: np.ndarray, time: float) -> np.ndarray:
        water_line = round(WATER_LINE_RATIO * len(image))
        y, x = np.indices((len(image) - water_line, image.shape[1]), np.float32)
        wave_height = np.zeros_like(x)
        for wavelength, direction, phase, speed in np.array(
            [wavelengths, directions, phases, speeds], np.float32
        ).T:
            wave_height += (
                np.sin(2 * np.pi * (y + direction * x - speed * time) / wavelength + phase) / WAVE_COUNT
            )
        reflection = cv2.remap(
            image,
            x + 14 * wave_height,
            water_line - y + 20 * wave_height,
            cv2.INTER_LINEAR,
            None,
            cv2.BORDER_REFLECT,
        )
        water = (0.5 * reflection + 0.5 * np.array(WATER_COLOR)) * (1 + 0.4 * wave_height[..., None])
        foam_y = y - np.float32(speeds.mean() * time) + 6 * wave_height
        foam = cv2.remap(foam_noise, x, foam_y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        foam_alpha = (4 * (wave_height + 0.6 * foam - 0.75)).clip(0, 1)[..., None]
        water += foam_alpha * (np.array(FOAM_COLOR) - water)
        return np.vstack([image[:water_line], water.clip(0, 255).astype(np.uint8)])

    return add_water


def sample_rain_effect(assets: AssetSampler) -> ImageEffect:
    """Return a frame effect of bright, slanted streaks that fall at different speeds."""
    start_positions = assets.rng.random((RAIN_STREAK_COUNT, 2))
    direction = np.array([assets.rng.uniform(-0.3, 0.3), 1])
    velocities = assets.rng.uniform(400, 1200, (RAIN_STREAK_COUNT, 1)) * direction
    opacity = assets.rng.uniform(0.3, 0.6)

    def add_rain(image: np.ndarray, time: float) -> np.ndarray:
        size = np.array(image.shape[1::-1])
        heads = (start_positions * size + velocities * time) % size
        tails = heads - 0.7 * velocities / FRAME_RATE
        coverage = np.zeros(image.shape[:2], np.uint8)
        cv2.polylines(
            coverage, list(np.stack([heads, tails], 1).astype(np.int32)), False, (255,), 1, cv2.LINE_AA
        )
        alpha = coverage * np.float32(opacity / 255)
        return cv2.blendLinear(np.full_like(image, 230), image, alpha, 1 - alpha)

    return add_rain


def sample_text_effect(assets: AssetSampler) -> ImageEffect:
    """Return a frame effect with a fixed caption and a timestamp that changes in every frame."""
    start_seconds = assets.rng.uniform(10, 50)
    font_scale = assets.rng.uniform(0.8, 1.4)

    def add_text(image: np.ndarray, time: float) -> np.ndarray:
        image = image.copy()
        timestamp = f"2024-05-17 21:43:{start_seconds + time:06.3f}"
        for text, origin in ((timestamp, (20, 50)), ("CAMERA 03  NORTH GATE", (20, len(image) - 30))):
            for color, offset in (((0, 0, 0), 2), ((255, 255, 255), 0)):
                position = origin[0] + offset, origin[1] + offset
                cv2.putText(
                    image, text, position, cv2.FONT_HERSHEY_SIMPLEX, font_scale, color, 2, cv2.LINE_AA
                )
        return image

    return add_text


def sample_defocus_effect(assets: AssetSampler, duration: float) -> ImageEffect:
    """Return a frame effect that blurs the image and is sharp again after `duration` seconds."""
    max_sigma = assets.rng.uniform(3, 8)

    def apply_defocus(image: np.ndarray, time: float) -> np.ndarray:
        sigma = max_sigma * np.sin(np.pi * time / duration) ** 2
        return cv2.GaussianBlur(image, (0, 0), sigma + 1e-3)

    return apply_defocus


def transcode_h264(frames: Iterable[LabeledFrame]) -> Generator[LabeledFrame]:
    """Encode the images with x264 and decode them again."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, FRAME_RATE), 1
    encoder.options = {"crf": str(H264_CRF)}
    decoder = av.CodecContext.create("h264", "r")
    pending_labels: deque[np.ndarray] = deque()
    packets = []
    for index, (image, labels) in enumerate(frames):
        if index == 0:
            encoder.height, encoder.width = labels.shape
        pending_labels.append(labels)
        video_frame = av.VideoFrame.from_ndarray(image, "rgb24")
        video_frame.pts = index
        packets += encoder.encode(video_frame)
    for packet in chain(packets, encoder.encode(None), [None]):
        for video_frame in decoder.decode(packet):
            yield video_frame.to_ndarray(format="rgb24"), pending_labels.popleft()


def transcode_jpeg(frames: Iterable[LabeledFrame]) -> Generator[LabeledFrame]:
    for image, labels in frames:
        _, data = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        decoded_image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
        assert decoded_image is not None
        yield decoded_image, labels


def downscale_frames(frames: Iterable[LabeledFrame]) -> Generator[LabeledFrame]:
    for image, labels in frames:
        image = cv2.resize(image, DOWNSCALED_SIZE, interpolation=cv2.INTER_AREA)
        yield image, cv2.resize(labels, DOWNSCALED_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
