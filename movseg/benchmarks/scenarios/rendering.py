"""Renders scenes of 2-D layers, with a label for each pixel.

Coordinates are pixels at 480p from the center of the scene, with y pointing down. Times are in seconds.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, Protocol, TypeVar

import cv2
import numpy as np

FRAME_RATE, FRAME_SIZE = 25, (854, 480)
CANVAS_SIZE = (960, 600)
"""The size of a background, which leaves a margin for camera motion."""
STATIC_OBJECT_LABEL = -1
"""Static objects that resemble moving ones. Moving objects have labels from 1, and the background has 0."""
NOISE_FIELD_SIDE_LENGTH = 1280

Trajectory = Callable[[float], np.ndarray]
"""Maps a time to a 3×3 affine matrix."""
ImageEffect = Callable[[np.ndarray, float], np.ndarray]
"""Maps an RGB image and a time to an RGB image, without modifying its argument."""
LabeledFrame = tuple[np.ndarray, np.ndarray]
"""An (H, W, 3) uint8 RGB image and its (H, W) int8 labels."""


def make_affine_matrix(x: float = 0, y: float = 0, degrees: float = 0, scale: float = 1) -> np.ndarray:
    """Return the 3×3 matrix that rotates and scales about the origin, and then translates."""
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def get_identity_transform(time: float) -> np.ndarray:
    return make_affine_matrix()


def skip_effect(image: np.ndarray, time: float) -> np.ndarray:
    return image


class Scene(Protocol):
    def render_frame(self, time: float, size: tuple[int, int]) -> LabeledFrame:
        """Render the scene at `size` (width, height). Equal arguments give equal results, noise included."""


SceneT = TypeVar("SceneT", bound=Scene)
SceneT_co = TypeVar("SceneT_co", bound=Scene, covariant=True)


@dataclass(frozen=True)
class Sensor:
    gain: Callable[[float], float] = lambda time: 1
    noise_std: float = 2
    """In gray levels."""
    is_monochrome: bool = False

    def capture_image(self, image: np.ndarray, time: float) -> np.ndarray:
        height, width = image.shape[:2]
        rng = np.random.default_rng(round(1e6 * time))
        top, left = rng.integers(0, NOISE_FIELD_SIDE_LENGTH - np.array([height, width]))
        noise = _get_noise_field()[top : top + height, left : left + width]
        if self.is_monochrome:
            image, noise = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), noise[..., 0]
        image = cv2.addWeighted(image, self.gain(time), noise, self.noise_std, 0, dtype=cv2.CV_8U)
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if self.is_monochrome else image


DEFAULT_SENSOR = Sensor()


@dataclass(frozen=True)
class Layer:
    image: np.ndarray
    """(H, W, 4) uint8 RGBA."""
    trajectory: Trajectory
    """Maps coordinates relative to the image's center to the scene."""
    label: int = 0


@dataclass(frozen=True)
class LayeredScene:
    background: np.ndarray
    """(H, W, 3) uint8 RGB."""
    layers: Sequence[Layer] = ()
    """Ordered back to front."""
    camera: Trajectory = get_identity_transform
    """Maps the scene to coordinates relative to the frame's center."""
    sensor: Sensor = DEFAULT_SENSOR
    background_effect: ImageEffect = skip_effect
    frame_effect: ImageEffect = skip_effect
    """Applied to the composited frame, before the sensor model."""

    def render_frame(self, time: float, size: tuple[int, int]) -> LabeledFrame:
        view_matrix = _make_centering_matrix(size) @ self.camera(time)
        background = self.background_effect(self.background, time)
        background_matrix = _move_origin_to_corner(view_matrix, background)
        image = cv2.warpAffine(background, background_matrix[:2], size, borderMode=cv2.BORDER_REFLECT)
        labels = np.zeros(image.shape[:2], np.int8)
        for layer in self.layers:
            layer_matrix = _move_origin_to_corner(view_matrix @ layer.trajectory(time), layer.image)
            _draw_layer(layer, layer_matrix, image, labels)
        return self.sensor.capture_image(self.frame_effect(image, time), time), labels


@dataclass(frozen=True)
class SyntheticClip(Generic[SceneT_co]):
    frame_specs: Sequence[tuple[SceneT_co, float]]
    """The scene and the scene time of each frame."""
    frame_rate: int = FRAME_RATE
    size: tuple[int, int] = FRAME_SIZE
    transcode: Callable[[Iterable[LabeledFrame]], Iterator[LabeledFrame]] = iter
    """Applied to the rendered frames. It may change their size."""

    def render_frames(self) -> Generator[LabeledFrame]:
        yield from self.transcode(scene.render_frame(time, self.size) for scene, time in self.frame_specs)


def make_clip(
    scene: SceneT, frame_count: int, frame_rate: int = FRAME_RATE, start_time: float = 0
) -> SyntheticClip[SceneT]:
    """Return one continuous shot of `scene`."""
    return SyntheticClip(
        [(scene, start_time + index / frame_rate) for index in range(frame_count)], frame_rate
    )


def composite_sprite(sprite: np.ndarray, label: int, image: np.ndarray, labels: np.ndarray) -> None:
    """Blend an RGBA sprite over `image` of the same size, and update `labels`, in place."""
    alpha = sprite[..., 3] / np.float32(255)
    image[:] = cv2.blendLinear(cv2.cvtColor(sprite, cv2.COLOR_RGBA2RGB), image, alpha, 1 - alpha)
    labels[alpha > 0.5] = label


def _make_centering_matrix(size: Sequence[int]) -> np.ndarray:
    return make_affine_matrix((size[0] - 1) / 2, (size[1] - 1) / 2)


def _move_origin_to_corner(matrix: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Convert a transform of coordinates relative to the center of `image` to one of pixel indices."""
    return matrix @ np.linalg.inv(_make_centering_matrix(image.shape[1::-1]))


def _draw_layer(layer: Layer, matrix: np.ndarray, image: np.ndarray, labels: np.ndarray) -> None:
    height, width = layer.image.shape[:2]
    corners = matrix[:2] @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    left, top = np.floor(corners.min(1)).clip(0).astype(int)
    right, bottom = np.ceil(corners.max(1)).clip(0).astype(int)
    box = np.s_[top:bottom, left:right]
    if labels[box].size:
        box_matrix = make_affine_matrix(-left, -top) @ matrix
        sprite = cv2.warpAffine(
            layer.image, box_matrix[:2], labels[box].shape[::-1], borderMode=cv2.BORDER_REPLICATE
        )
        composite_sprite(sprite, layer.label, image[box], labels[box])


@cache
def _get_noise_field() -> np.ndarray:
    """Each frame crops this field, because sampling new noise would cost more than rendering."""
    shape = NOISE_FIELD_SIDE_LENGTH, NOISE_FIELD_SIDE_LENGTH, 3
    return np.random.default_rng(0).standard_normal(shape, np.float32)
