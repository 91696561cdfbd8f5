"""The `MaskPredictor` for two-stream weights."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Self

import numpy as np
from torch import Tensor

from movseg.concurrency import WorkerPool, get_cpu_count, limit_torch_threads
from movseg.errors import SetupError
from movseg.flow.backends import load_backend
from movseg.flow.io import FlowDirectory
from movseg.networks.precision import move_to_device
from movseg.networks.two_stream import load_two_stream
from movseg.profiling import profile_section
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT
from movseg.segmentation.settings import Settings
from movseg.segmentation.two_stream.backbones import load_backbone, verify_backbone
from movseg.segmentation.two_stream.inputs import resize_short_side
from movseg.segmentation.two_stream.streams import (
    compute_appearance_features,
    compute_motion_logits,
    predict_clip_logits,
)
from movseg.video.frame import Frame


@dataclass(frozen=True)
class EncodedFrame:
    frame: Frame
    stream_outputs: list[Tensor]
    window_logits: list[np.ndarray] = field(default_factory=list)
    """The (h, w) logits from each window that contains the frame."""


class TwoStreamPredictor:
    """Runs both streams on every frame, and the memory over sliding windows.

    Raises:
        SetupError: If `settings.preset` is not the default, or the weights or their backbone are invalid.
    """

    detects_shot_boundaries = False

    def __init__(self, settings: Settings, device: str) -> None:
        assert settings.weights
        if settings.preset != "default":
            raise SetupError(
                f"two-stream weights define their own sizes, got preset={settings.preset!r}; omit --preset",
                path=settings.weights,
            )
        self._settings = settings
        self._device = device
        self._model = move_to_device(load_two_stream(settings.weights), device)
        if appearance := self._model.appearance:
            self._backbone = load_backbone(appearance.config, device, settings.backbone)
            verify_backbone(self._backbone, appearance)
        self._flow_estimator = load_backend(settings.flow, device, settings.checkpoint)

    def with_settings(self, settings: Settings) -> Self:
        predictor = copy(self)
        predictor._settings = settings
        return predictor

    def predict_offline(self, frames: Iterable[Frame], pool: WorkerPool) -> Iterator[FramePrediction]:
        """Yield each frame's logits, averaged over the windows that contain it."""
        flow_directory = FlowDirectory(self._settings.flow_from) if self._settings.flow_from else None
        encoded_frames = (
            self._encode_frame(frame, adjacent_frame, flow_directory)
            for frame, adjacent_frame in pair_adjacent_frames(frames)
        )
        for encoded in run_sliding_windows(encoded_frames, self._predict_window):
            yield FramePrediction(encoded.frame, np.mean(encoded.window_logits, axis=0))

    def predict_online(self, frames: Iterable[Frame], pool: WorkerPool) -> Iterator[FramePrediction]:
        raise SetupError(
            "two-stream weights need future frames, so they do not support --live",
            path=self._settings.weights,
        )

    def _encode_frame(
        self, frame: Frame, adjacent_frame: Frame, flow_directory: FlowDirectory | None
    ) -> EncodedFrame:
        outputs = []
        if appearance := self._model.appearance:
            with self._enter_section("appearance"):
                outputs.append(
                    compute_appearance_features(appearance, self._backbone, frame.image, self._device)
                )
        if motion := self._model.motion:
            with self._enter_section("flow"):
                image = resize_short_side(frame.image, motion.config.short_side)
                adjacent_image = resize_short_side(adjacent_frame.image, motion.config.short_side)
                if flow_directory and adjacent_frame is not frame:
                    size = image.shape[1], image.shape[0]
                    flow = _read_flow(flow_directory, frame, adjacent_frame, size)
                else:
                    (flow,) = self._flow_estimator(image, adjacent_image)
            with self._enter_section("motion"):
                outputs.append(compute_motion_logits(motion, image, adjacent_image, flow, self._device))
        return EncodedFrame(frame, outputs)

    def _predict_window(self, window: list[EncodedFrame]) -> np.ndarray:
        with self._enter_section("memory"):
            return predict_clip_logits(
                self._model, [encoded.stream_outputs for encoded in window], self._device
            )

    @contextmanager
    def _enter_section(self, name: str) -> Generator[None]:
        with profile_section(name), limit_torch_threads(self._settings.threads or get_cpu_count()):
            yield


def pair_adjacent_frames(frames: Iterable[Frame]) -> Generator[tuple[Frame, Frame]]:
    """Pair each frame with the next one, the last with the previous one, and a single frame with itself."""
    previous_frame = None
    for frame, next_frame in pairwise(chain(frames, [None])):
        assert frame
        yield frame, next_frame or previous_frame or frame
        previous_frame = frame


def run_sliding_windows(
    encoded_frames: Iterable[EncodedFrame], predict_window: Callable[[list[EncodedFrame]], np.ndarray]
) -> Generator[EncodedFrame]:
    """Fill in `window_logits` over windows of two blocks with a stride of one block.

    Blocks are aligned to absolute frame indices, as in the keyframe model, so both resume at the same frame.

    Args:
        encoded_frames: Consecutive frames.
        predict_window: Maps T frames to (T, h, w) logits.
    """
    window: list[EncodedFrame] = []

    def append_window_logits() -> None:
        for encoded, logits in zip(window, predict_window(window), strict=True):
            encoded.window_logits.append(logits)

    for encoded in encoded_frames:
        window.append(encoded)
        is_block_end = (encoded.frame.index + 1) % BLOCK_FRAME_COUNT == 0
        if is_block_end and len(window) > BLOCK_FRAME_COUNT:
            append_window_logits()
            yield from window[:-BLOCK_FRAME_COUNT]
            del window[:-BLOCK_FRAME_COUNT]
    if window and not window[-1].window_logits:
        append_window_logits()
    yield from window


def _read_flow(directory: FlowDirectory, source: Frame, target: Frame, size: tuple[int, int]) -> np.ndarray:
    if target.index < source.index:
        _, flow = directory.read_composed_flow([target, source], size, bidirectional=True)
    else:
        (flow,) = directory.read_composed_flow([source, target], size)
    return flow
