"""A deterministic clip: a ball rolls over a textured background while the camera pans, rolls and zooms."""

from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np

from movseg.video.frame import DEFAULT_FRAME_RATE, Frame, format_frame_name
from movseg.video.writer import PREVIEW_H264, open_video_writer

BACKGROUND_COLOR, BALL_COLOR = (90, 120, 90), (210, 90, 50)
TEXTURE_CELL_SIZES = (3, 8, 24, 80)
ENCODER = replace(PREVIEW_H264, options={"preset": "ultrafast", "tune": "zerolatency", "crf": "23"})
"""Fixed, so that the cost of decoding the clip does not change with the settings of previews."""


class TimingScene:
    """Renders frames of `size` (width, height), and their ground-truth flow."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = width, height = size
        self._radius = radius = height // 5
        rng = np.random.default_rng(0)
        self._background = _make_texture(rng, (2 * width, 2 * height), BACKGROUND_COLOR)
        self._ball = _make_texture(rng, (2 * radius, 2 * radius), BALL_COLOR)
        self._ball_mask = np.zeros(self._ball.shape[:2], np.uint8)
        cv2.circle(self._ball_mask, (radius, radius), radius - 1, (1,), cv2.FILLED)

    def render_frame(self, frame_index: int) -> np.ndarray:
        """Return the (H, W, 3) uint8 RGB frame."""
        camera_matrix = self._get_camera_matrix(frame_index)
        image = cv2.warpAffine(self._background, camera_matrix, self._size, borderMode=cv2.BORDER_REFLECT)
        rotation, box = self._get_ball_pose(frame_index)
        cv2.copyTo(cv2.warpAffine(self._ball, rotation, self._ball_mask.shape), self._ball_mask, image[box])
        return image

    def compute_flow(self, frame_index: int) -> np.ndarray:
        """Return the (H, W, 2) flow to the next frame, in pixels."""
        flow = _compute_affine_flow(
            self._get_camera_matrix(frame_index), self._get_camera_matrix(frame_index + 1), self._size[::-1]
        )
        rotation, box = self._get_ball_pose(frame_index)
        next_rotation, next_box = self._get_ball_pose(frame_index + 1)
        translation = next_box[1].start - box[1].start, next_box[0].start - box[0].start
        ball_flow = _compute_affine_flow(rotation, next_rotation, self._ball_mask.shape) + translation
        np.copyto(flow[box], ball_flow, where=self._ball_mask[..., None] > 0)
        return flow

    def _get_camera_matrix(self, frame_index: int) -> np.ndarray:
        width, height = self._size
        time = float(frame_index / DEFAULT_FRAME_RATE)
        matrix = cv2.getRotationMatrix2D(
            (width, height), 3 * np.sin(0.5 * time), 1 + 0.1 * np.sin(0.3 * time)
        )
        matrix[:, 2] -= width * (0.5 + 0.3 * np.sin(0.4 * time)), height * (0.5 + 0.15 * np.sin(0.7 * time))
        return matrix

    def _get_ball_pose(self, frame_index: int) -> tuple[np.ndarray, tuple[slice, slice]]:
        """Return the ball's 2×3 rotation within its box, and the box's rows and columns in the frame."""
        (width, height), radius = self._size, self._radius
        time = float(frame_index / DEFAULT_FRAME_RATE)
        left = round((width - 2 * radius) * (0.5 + 0.4 * np.sin(0.7 * time)))
        top = round((height - 2 * radius) * (0.5 + 0.4 * np.cos(0.7 * time)))
        rotation = cv2.getRotationMatrix2D((radius, radius), -left * 60 / radius, 1)
        return rotation, np.s_[top : top + 2 * radius, left : left + 2 * radius]


def write_timing_clip(path: Path, frame_count: int, size: tuple[int, int]) -> None:
    """Write `TimingScene` as H.264 at 25 frames per second. `size` is (width, height)."""
    scene = TimingScene(size)
    with open_video_writer(path, size, DEFAULT_FRAME_RATE, ENCODER) as writer:
        for index in range(frame_count):
            image = scene.render_frame(index)
            frame = Frame(index, format_frame_name(index), float(index / DEFAULT_FRAME_RATE), size, image)
            writer.write_frame(image, frame)


def write_looped_clip(source_path: Path, target_path: Path, repeat_count: int) -> None:
    """Concatenate `repeat_count` copies of a timing clip without re-encoding it."""
    with av.open(target_path, "w") as target:
        for repeat_index in range(repeat_count):
            with av.open(source_path) as source:
                source_stream = source.streams.video[0]
                if repeat_index == 0:
                    target_stream = target.add_stream_from_template(source_stream)
                assert source_stream.time_base
                clip_duration = source_stream.frames / DEFAULT_FRAME_RATE / source_stream.time_base
                offset = round(repeat_index * clip_duration)
                for packet in source.demux(source_stream):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = target_stream
                        target.mux(packet)


def _compute_affine_flow(matrix: np.ndarray, next_matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the flow of a texture that two 2×3 matrices map to consecutive frames."""
    positions = np.dstack(list(np.indices(shape, np.float64)[::-1]))
    texture_positions = cv2.transform(positions, cv2.invertAffineTransform(matrix))
    return cv2.transform(texture_positions, next_matrix) - positions


def _make_texture(rng: np.random.Generator, size: tuple[int, int], color: tuple[int, ...]) -> np.ndarray:
    """Return multi-scale noise around `color`, which approximates the spectrum of a photograph."""
    width, height = size
    image = np.full((height, width, 3), color, np.float32)
    for cell_size in TEXTURE_CELL_SIZES:
        grid_shape = height // cell_size + 2, width // cell_size + 2
        noise = rng.normal(0, 16, (*grid_shape, 1)) + rng.normal(0, 5, (*grid_shape, 3))
        image += cv2.resize(noise.astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    return image.clip(0, 255).astype(np.uint8)
