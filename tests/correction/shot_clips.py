"""Clips for `FakeSamRuntime`: a red square moves over a texture without red."""

import numpy as np

from movseg.video.array_source import ArraySource
from movseg.video.frame_range import FrameRange, FrameRangeReader
from tests.clips import make_texture

SIZE = (256, 144)


def make_shots(*frame_counts, hidden_indices=(), speed=2):
    """Return the images and the square's masks. Each shot has its own texture."""
    images, masks = [], []
    for seed, frame_count in enumerate(frame_counts):
        background = make_texture(SIZE, seed, grain=4) * np.array([0, 1, 1], np.uint8)
        for _ in range(frame_count):
            mask = np.zeros(SIZE[::-1], bool)
            x, y = get_square_center(len(masks), speed)
            mask[y - 15 : y + 15, x - 15 : x + 15] = len(masks) not in hidden_indices
            images.append(np.where(mask[..., None], np.array([255, 0, 0], np.uint8), background))
            masks.append(mask)
    return images, masks


def get_square_center(frame_index, speed=2):
    return 30 + speed * frame_index, 70


def open_reader(images, start=None, end=None):
    return FrameRangeReader(ArraySource(images, 25, "video"), FrameRange.parse(start, end))
