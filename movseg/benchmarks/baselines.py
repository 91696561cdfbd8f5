"""The interface of a benchmarked method, and OpenCV's background subtractors as baselines."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any, Protocol

import cv2

from movseg.benchmarks import BaselineName
from movseg.concurrency import get_cpu_count, limit_opencv_threads
from movseg.segmentation.base import SegmentationResult
from movseg.video.frame import Frame

SUBTRACTOR_FACTORIES = {"mog2": cv2.createBackgroundSubtractorMOG2, "knn": cv2.createBackgroundSubtractorKNN}
FOREGROUND_LABEL = 255
"""Shadows have the label 127."""


class SegmentationMethod(Protocol):
    """The subset of `VideoSegmenter` that the mask benchmarks use."""

    @property
    def thread_count(self) -> int: ...

    def run(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]: ...

    def run_live(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]: ...

    def with_flow_directory(self, path: Path, /) -> "SegmentationMethod": ...

    def get_run_metadata(self) -> dict[str, Any]: ...


class BackgroundSubtractorBaseline:
    """A `SegmentationMethod` with OpenCV's default parameters and a new background model per run."""

    def __init__(self, name: BaselineName, thread_count: int | None = None) -> None:
        self._name = name
        self.thread_count = thread_count or get_cpu_count()

    def run(self, frames: Iterable[Frame]) -> Generator[SegmentationResult]:
        cv2.setRNGSeed(0)  # KNN replaces its samples at random intervals.
        subtractor = SUBTRACTOR_FACTORIES[self._name]()
        for frame in frames:
            with limit_opencv_threads(self.thread_count):
                labels = subtractor.apply(frame.image)
            labels = cv2.resize(labels, frame.size, interpolation=cv2.INTER_NEAREST_EXACT)
            yield SegmentationResult(frame, labels == FOREGROUND_LABEL)

    run_live = run

    def with_flow_directory(self, path: Path, /) -> "BackgroundSubtractorBaseline":
        """Return this baseline, which uses no flow."""
        return self

    def get_run_metadata(self) -> dict[str, Any]:
        return {"peer": self._name, "device": "cpu"}
