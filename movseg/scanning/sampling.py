"""Reduces a video to a few samples per second, which are converted to RGB only on request."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from datetime import timedelta

import cv2
import numpy as np

from movseg.export.event_detection import FrameInterval
from movseg.image.transforms import resize_image
from movseg.video.base import Source
from movseg.video.decoding import LazyFrame
from movseg.video.frame import Frame

SAMPLE_PERIOD_SECONDS = 0.115
"""The shortest distance between samples: every third frame at 24 or 25 frames per second."""


@dataclass(eq=False)
class Sample:
    """One frame, which stands for the frames up to the next sample.

    Attributes:
        intervals: The frames that it stands for. The first is its own.
        gap_seconds: Recording time that is missing before it.
        thumbnail: (h, w) uint8 luma.
        read_frame: Converts it to RGB.
        difference_map: (h, w) uint8 result of `compute_difference_map`. None if too few pixels changed.
        change_map: The same, but 0 outside the zone and where noise explains the difference.
    """

    intervals: list[FrameInterval]
    gap_seconds: float
    thumbnail: np.ndarray
    read_frame: Callable[[], Frame]
    difference_map: np.ndarray | None = field(default=None, init=False)
    change_map: np.ndarray | None = field(default=None, init=False)

    @property
    def start_seconds(self) -> float:
        return self.intervals[0].start_seconds

    @property
    def end_seconds(self) -> float:
        return self.intervals[-1].end_seconds

    @property
    def duration_seconds(self) -> float:
        return self.end_seconds - self.start_seconds


def sample_frames(
    frames: Iterable[LazyFrame | Frame], source: Source, thumbnail_size: tuple[int, int]
) -> Generator[Sample]:
    """Yield samples that stand for each of `frames` once. `thumbnail_size` is (width, height)."""
    frame_period = float(1 / source.frame_rate)
    sample = None
    for frame in frames:
        timing = frame if isinstance(frame, Frame) else frame.timing
        start_seconds = timing.time_seconds
        interval = FrameInterval(
            frame.index,
            start_seconds,
            start_seconds + (timing.duration_seconds or frame_period),
            source.capture_time and source.capture_time + timedelta(seconds=start_seconds),
        )
        if sample and not timing.gap_seconds and start_seconds < sample.start_seconds + SAMPLE_PERIOD_SECONDS:
            sample.intervals.append(interval)
            continue
        if sample:
            yield sample
        if isinstance(frame, Frame):
            sample = _wrap_frame(frame, interval, thumbnail_size)
        else:
            thumbnail = frame.get_gray_thumbnail(thumbnail_size)
            sample = Sample([interval], timing.gap_seconds, thumbnail, frame.to_frame)
    if sample:
        yield sample


def sample_images(frames: Iterable[Frame], thumbnail_size: tuple[int, int]) -> Generator[Sample]:
    """Yield a sample for each of `frames`, whatever their times."""
    for frame in frames:
        yield _wrap_frame(frame, FrameInterval(frame.index, 0.0, 0.0, None), thumbnail_size)


def downsample_to_gray(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the (h, w) uint8 luma of an (H, W, 3) uint8 RGB image, at (width, height) `size`."""
    return resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size)


def _wrap_frame(frame: Frame, interval: FrameInterval, thumbnail_size: tuple[int, int]) -> Sample:
    return Sample(
        [interval], frame.gap_seconds, downsample_to_gray(frame.image, thumbnail_size), lambda: frame
    )
