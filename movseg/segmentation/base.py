"""The segmentation interfaces and the values that pass through them. Imports no NumPy."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:
    import numpy as np

    from movseg.concurrency import CpuLimiter, WorkerPool
    from movseg.segmentation.instances import FrameInstances, ObjectFields
    from movseg.segmentation.settings import Settings
    from movseg.video.frame import Frame


@dataclass(frozen=True, slots=True)
class FramePrediction:
    """A frame's foreground logits, before the threshold is applied.

    Attributes:
        frame: The input frame.
        logits: (h, w) float32 log-odds, at any resolution.
        is_shot_start: True for the first frame of the run and after each detected shot boundary.
        is_duplicate: True if the frame reuses the previous frame's logits.
        object_fields: What the model predicts about instances, or None if it does not.
    """

    frame: Frame
    logits: np.ndarray
    is_shot_start: bool = False
    is_duplicate: bool = False
    object_fields: ObjectFields | None = None


@dataclass(frozen=True, slots=True)
class SegmentationResult:
    """A frame's mask.

    Attributes:
        frame: The input frame.
        mask: (H, W) bool at `frame.size`, True on independently moving objects.
        logits: (h, w) float32 log-odds minus the threshold's, so that 0 is the mask's boundary. None if the
            mask was read from a file or the method has no logits.
        is_shot_start: As in `FramePrediction`.
        is_duplicate: As in `FramePrediction`.
        instances: The mask's separate objects, or None if the model does not predict them.
    """

    frame: Frame
    mask: np.ndarray
    logits: np.ndarray | None = None
    is_shot_start: bool = False
    is_duplicate: bool = False
    instances: FrameInstances | None = None

    @property
    def index(self) -> int:
        return self.frame.index

    @property
    def time_seconds(self) -> float:
        return self.frame.time_seconds

    @property
    def moving_share(self) -> float:
        """The fraction of pixels that are foreground, from 0 to 1."""
        import numpy as np

        return int(np.count_nonzero(self.mask)) / self.mask.size


class VideoSegmenter(Protocol):
    """A loaded segmentation method, which can process any number of videos.

    Attributes:
        settings: Its settings, with `refine` resolved from the preset.
        device: "cpu", "cuda" or "mps".
        thread_count: Number of CPU cores that it uses.
        cpu_limiter: Shared by all its runs. Decoders and writers hold a slot to count toward `thread_count`.
    """

    settings: Settings
    device: str
    thread_count: int
    cpu_limiter: CpuLimiter

    def run(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]:
        """Yield a result for each frame, in order. Another thread may read `frames` ahead, and close it."""

    def run_live(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]:
        """Like `run`, but yield each result without waiting for a later frame. Indices may have gaps."""

    def get_resume_index(self, frame_index: int) -> int:
        """Return the frame to start at so that results from `frame_index` on equal an uninterrupted run's."""

    def with_flow_directory(self, flow_directory: Path) -> VideoSegmenter:
        """Return a segmenter that shares this one's networks and reads one video's flow from files."""

    def get_run_metadata(self) -> dict[str, Any]:
        """Return the JSON entries that identify the method in a report."""


class MaskPredictor(Protocol):
    """A network architecture: the part of a `Segmenter` that computes unrefined logits.

    Attributes:
        detects_shot_boundaries: Whether it sets `FramePrediction.is_shot_start`.
    """

    detects_shot_boundaries: bool

    def predict_offline(self, frames: Iterable[Frame], pool: WorkerPool) -> Iterator[FramePrediction]:
        """Yield a prediction for each frame, in order."""

    def predict_online(self, frames: Iterable[Frame], pool: WorkerPool) -> Iterator[FramePrediction]:
        """Yield each frame's prediction without waiting for a later frame, or raise SetupError."""

    def with_settings(self, settings: Settings) -> Self:
        """Return a copy that shares the networks, for `settings` that differ only in `flow_from`."""


class Refiner(Protocol):
    """Aligns logits with the image's edges. Inputs and outputs are log-odds, at any resolution.

    Attributes:
        context_frame_count: Upper bound on the number of earlier frames that a refined frame depends on.
    """

    context_frame_count: int

    def refine_frame(self, logits: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Refine (h, w) float32 `logits` using only their (H, W, 3) uint8 RGB `image`."""

    def refine_sequence(
        self, predictions: Iterable[FramePrediction], pool: WorkerPool
    ) -> Iterator[FramePrediction]:
        """Yield `predictions` in order, refined in `pool`. It may read ahead."""
