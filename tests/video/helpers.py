"""Encoder options and assertions for the tests of frame sources."""

from pathlib import Path

import numpy as np

from movseg.video.frame import Frame
from movseg.video.source import open_source

X265 = {"x265-params": "log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"}
VPX = {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "1M"}
HIGH_QUALITY = {"qmin": "2", "qmax": "2"}
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:keyint=8:scenecut=0"}


def read_all_frames(path: Path, **options) -> list[Frame]:
    """The frames of an input that must have no decode errors."""
    source = open_source(path)
    frames = list(source.frames(**options))
    assert source.losses == []
    assert {frame.size for frame in frames} == {source.size}
    return frames


def assert_frames_match(frames: list[Frame], images: list[np.ndarray], tolerance: float = 5) -> None:
    """Each frame is close to its own image, and closer to it than to any other."""
    assert [frame.image.shape for frame in frames] == [image.shape for image in images]
    for index, frame in enumerate(frames):
        errors = [np.abs(frame.image.astype(int) - image).mean() for image in images]
        assert errors[index] == min(errors) <= tolerance


def make_color_bars(colors: list[tuple[int, int, int]], size: tuple[int, int] = (64, 48)) -> np.ndarray:
    """Vertical bars of uniform color."""
    bars = np.array(colors, np.uint8)[np.arange(size[0]) * len(colors) // size[0]]
    return np.tile(bars, (size[1], 1, 1))


def sample_bar_colors(image: np.ndarray, count: int) -> np.ndarray:
    """The color in the middle of each of `count` bars."""
    height, width = image.shape[:2]
    return image[height // 2, ((np.arange(count) + 0.5) * width / count).astype(int)].astype(int)
