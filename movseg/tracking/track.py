"""The state of one track: a constant-velocity box, a color model and category evidence."""

import math
from dataclasses import dataclass

import numpy as np

from movseg.categories import CATEGORIES, CategoryName
from movseg.image.boxes import get_box_center, get_box_size, repeat_xy

VELOCITY_TIME_CONSTANT_SECONDS = 0.6
SIZE_TIME_CONSTANT_SECONDS = 0.6
COLOR_TIME_CONSTANT_SECONDS = 1.5
BORDER_MARGIN_RATIO = 0.01
"""A box edge within this fraction of the frame's size from its border is truncated."""
TRUNCATED_CATEGORY_WEIGHT = 0.3
EDGE_NOISE_RATIO = 0.1
"""Typical error of a box edge, relative to the box's size."""


@dataclass(frozen=True, kw_only=True)
class Observation:
    """An object in one frame, in pixels. The arrays and `score` are as in `FrameInstances`.

    Attributes:
        is_fragmented: Whether it consists of several components.
        is_shared: Whether it is one of several objects in a component.
        is_box_predicted: Whether the model predicted `box_xyxy`.
    """

    box_xyxy: np.ndarray
    area: float
    score: float = 1.0
    is_fragmented: bool = False
    is_shared: bool = False
    is_box_predicted: bool = False
    displacement: np.ndarray | None = None
    colors: np.ndarray | None = None
    category_probabilities: np.ndarray | None = None


class RunningMean:
    """A weighted mean whose past terms can decay."""

    def __init__(self, length: int) -> None:
        self.total = np.zeros(length)
        self.weight = 0.0

    @property
    def value(self) -> np.ndarray:
        return self.total / self.weight if self.weight else self.total

    def add_term(self, weighted_value: np.ndarray, weight: float, decay: float = 1) -> None:
        self.total = decay * self.total + weighted_value
        self.weight = decay * self.weight + weight


class Track:
    """One object's state. Positions follow the camera, so velocities are relative to the background.

    Attributes:
        id: None while the track is tentative.
        successor: The earlier track that this tentative one turned out to continue.
        is_ended: Whether it can no longer be matched or confirmed.
        observation: The last observation.
        is_at_border: Whether the frame's border truncates its box.
        last_box_xyxy: The last observed box, moved with the camera since.
        first_center: The (x, y) center of the first box, moved likewise.
    """

    def __init__(self, observation: Observation, time_seconds: float, frame_size: tuple[int, int]) -> None:
        self.id: int | None = None
        self.successor: Track | None = None
        self.is_ended = self.is_at_border = False
        self.observation = observation
        self.last_box_xyxy = observation.box_xyxy
        self.first_center = get_box_center(observation.box_xyxy)
        self.first_seconds = self.last_seconds = self.last_unshared_seconds = time_seconds
        self.fragmented_seconds = 0.0
        self.hit_count = self.miss_count = 0
        self.peak_area = 0.0
        self._frame_size = frame_size
        # Distance and time are summed separately, so that a repeated timestamp causes no infinite velocity.
        self._velocity = RunningMean(2)
        self._size = RunningMean(2)
        self._colors = RunningMean(0 if observation.colors is None else observation.colors.size)
        self._category_probabilities = RunningMean(len(CATEGORIES))
        self._accumulate_observation(observation, 0)

    @property
    def velocity(self) -> np.ndarray:
        """(x, y) in pixels per second."""
        return self._velocity.value

    @property
    def size(self) -> np.ndarray:
        """The recent mean (width, height) of the box."""
        return self._size.value

    @property
    def colors(self) -> np.ndarray:
        """The recent mean of the observations' colors, flattened. Empty if they have none."""
        return self._colors.value

    def get_category(self) -> tuple[CategoryName, float]:
        """Return the most probable category and its probability, or ("other", 0) without evidence."""
        probabilities = self._category_probabilities.value
        if not probabilities.any():
            return "other", 0.0
        return CATEGORIES[probabilities.argmax()], float(probabilities.max())

    def predict_box(self, time_seconds: float) -> np.ndarray:
        return self.last_box_xyxy + repeat_xy(self.velocity * (time_seconds - self.last_seconds))

    def apply_camera_motion(self, transform: np.ndarray) -> None:
        """Move the track with the background, by a (2, 3) affine map."""
        center = get_box_center(self.last_box_xyxy)
        self.last_box_xyxy = self.last_box_xyxy + repeat_xy(transform @ (*center, 1) - center)
        self.first_center = transform @ (*self.first_center, 1)

    def add_observation(self, observation: Observation, time_seconds: float) -> None:
        elapsed_seconds = time_seconds - self.last_seconds
        shift = self._measure_shift(observation.box_xyxy, time_seconds)
        # The decay is capped so that the velocity before an occlusion still counts after it.
        decay = math.exp(-min(elapsed_seconds / VELOCITY_TIME_CONSTANT_SECONDS, 1))
        self._velocity.add_term(shift, elapsed_seconds, decay)
        self.observation = observation
        self.last_box_xyxy = observation.box_xyxy
        self.last_seconds = time_seconds
        if not observation.is_shared:
            self.last_unshared_seconds = time_seconds
        # The timer counts down instead of resetting, because neighbors often touch for a frame or two.
        timer_step = elapsed_seconds if observation.is_fragmented else -elapsed_seconds / 2
        self.fragmented_seconds = max(0, self.fragmented_seconds + timer_step)
        self.miss_count = 0
        self._accumulate_observation(observation, elapsed_seconds)

    def absorb_track(self, continuation: "Track") -> None:
        """Take over the motion of a later, tentative track of the same object."""
        continuation.successor = self
        self.observation, self.last_box_xyxy = continuation.observation, continuation.last_box_xyxy
        self.last_seconds, self.miss_count = continuation.last_seconds, continuation.miss_count
        self.is_at_border = continuation.is_at_border
        self._velocity, self._size = continuation._velocity, continuation._size
        evidence = continuation._category_probabilities
        self._category_probabilities.add_term(evidence.total, evidence.weight)

    def _measure_shift(self, box_xyxy: np.ndarray, time_seconds: float) -> np.ndarray:
        """Return the (x, y) motion since the last box.

        An occluder or the border stops one of two opposite edges, so the one nearer to its prediction
        counts more.
        """
        errors = np.abs(box_xyxy - self.predict_box(time_seconds)) / repeat_xy(self.size)
        weights = 1 / (errors + EDGE_NOISE_RATIO) ** (2 if self.hit_count > 1 else 0)
        weights[self._find_truncated_edges(box_xyxy)] *= 1e-3
        shifts = weights * (box_xyxy - self.last_box_xyxy)
        return (shifts[:2] + shifts[2:]) / (weights[:2] + weights[2:])

    def _accumulate_observation(self, observation: Observation, elapsed_seconds: float) -> None:
        self.hit_count += 1
        self.is_at_border = bool(self._find_truncated_edges(observation.box_xyxy).any())
        self.peak_area = max(self.peak_area, observation.area)
        size_decay = math.exp(-min(elapsed_seconds / SIZE_TIME_CONSTANT_SECONDS, 1))
        self._size.add_term(get_box_size(observation.box_xyxy), 1, size_decay)
        weight = observation.score * observation.area
        if observation.colors is not None:
            color_decay = math.exp(-min(elapsed_seconds / COLOR_TIME_CONSTANT_SECONDS, 1))
            self._colors.add_term(weight * observation.colors.ravel(), weight, color_decay)
        if observation.category_probabilities is not None:
            weight *= TRUNCATED_CATEGORY_WEIGHT if self.is_at_border else 1
            self._category_probabilities.add_term(weight * observation.category_probabilities, weight)

    def _find_truncated_edges(self, box_xyxy: np.ndarray) -> np.ndarray:
        relative_box = box_xyxy / repeat_xy(self._frame_size)
        return np.concatenate([relative_box[:2], 1 - relative_box[2:]]) <= BORDER_MARGIN_RATIO
