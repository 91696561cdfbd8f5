"""End-point error and time of the flow backends, with OpenCV's DeepFlow as the reference."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import cv2
import numpy as np

from movseg.concurrency import limit_opencv_threads, limit_torch_threads
from movseg.datasets.optical_flow import FlowPair
from movseg.flow.backends import BACKENDS, FlowConfig
from movseg.flow.base import FlowEstimator, list_directed_pairs
from movseg.jobs.flow import load_configured_backend, resolve_flow_device
from movseg.progress import ProgressCallback

REFERENCE_METHOD = "deepflow"
OUTLIER_PIXELS, OUTLIER_RATIO = 3, 0.05
"""KITTI's outlier rule: the error exceeds both this length and this fraction of the true magnitude."""
MIN_ERROR_PIXELS = 1e-6
"""Keeps the geometric mean positive."""
WARM_UP_SIDE_LENGTH = 128


@dataclass(frozen=True, kw_only=True)
class FlowMetrics:
    """The result of one method on one pair. The fields are JSON keys."""

    error_pixels: float
    outlier_percent: float
    seconds: float


@dataclass(frozen=True)
class FlowBenchmarkResult:
    pairs: Sequence[FlowPair]
    metrics: dict[str, list[FlowMetrics]]
    """Keyed by method, with one entry per pair."""
    devices: dict[str, str]
    thread_count: int

    def compute_scene_errors(self) -> dict[str, list[float]]:
        """Return each method's mean end-point error in pixels, keyed by scene."""
        errors_by_scene: dict[str, list[list[float]]] = {}
        for index, pair in enumerate(self.pairs):
            errors = [method_metrics[index].error_pixels for method_metrics in self.metrics.values()]
            errors_by_scene.setdefault(pair.scene, []).append(errors)
        return {scene: np.mean(errors, 0).tolist() for scene, errors in errors_by_scene.items()}

    def summarize_method(self, method: str) -> dict[str, float]:
        """Return means over the pairs. The geometric mean weights small and large motions equally."""
        errors = [metrics.error_pixels for metrics in self.metrics[method]]
        seconds = fmean(metrics.seconds for metrics in self.metrics[method])
        return {
            "error_geometric_mean": float(np.exp(np.log(np.maximum(errors, MIN_ERROR_PIXELS)).mean())),
            "error_mean": fmean(errors),
            "outlier_percent": fmean(metrics.outlier_percent for metrics in self.metrics[method]),
            "seconds": seconds,
            "time_ratio": seconds / fmean(metrics.seconds for metrics in self.metrics[REFERENCE_METHOD]),
        }

    def to_json(self) -> dict[str, Any]:
        methods = {
            name: {**self.summarize_method(name), "device": self.devices[name]} for name in self.metrics
        }
        pairs = [
            {"scene": pair.scene, "picture": pair.first_path.name}
            | {name: asdict(method_metrics[index]) for name, method_metrics in self.metrics.items()}
            for index, pair in enumerate(self.pairs)
        ]
        return {"threads": self.thread_count, "methods": methods, "pairs": pairs}


def evaluate_flow_backends(
    pairs: Sequence[FlowPair],
    configs: Sequence[FlowConfig],
    *,
    device: str = "auto",
    thread_count: int = 1,
    on_progress: ProgressCallback = lambda: None,
) -> FlowBenchmarkResult:
    """Run the methods alternately on each pair, so that changes in system load affect all of them equally."""
    estimators: dict[str, FlowEstimator] = {
        config.backend: load_configured_backend(config, device) for config in configs
    }
    estimators[REFERENCE_METHOD] = estimate_deepflow
    torch_configs = [config for config in configs if BACKENDS[config.backend].uses_torch]
    devices = dict.fromkeys(estimators, "cpu")
    devices.update((config.backend, resolve_flow_device(config, device)) for config in torch_configs)
    metrics: dict[str, list[FlowMetrics]] = {name: [] for name in estimators}
    with (
        limit_opencv_threads(thread_count),
        limit_torch_threads(thread_count) if torch_configs else nullcontext(),
    ):
        _warm_up_estimators(estimators, pairs[0])
        for pair in pairs:
            for name, pair_metrics in _evaluate_pair(estimators, pair).items():
                metrics[name].append(pair_metrics)
            on_progress()
    return FlowBenchmarkResult(pairs, metrics, devices, thread_count)


def estimate_deepflow(
    first: np.ndarray, second: np.ndarray, /, bidirectional: bool = False
) -> list[np.ndarray]:
    """A `FlowEstimator` for OpenCV's DeepFlow."""
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second))
    pairs = list_directed_pairs(first, second, bidirectional=bidirectional)
    return [cv2.optflow.createOptFlow_DeepFlow().calc(source, target, None) for source, target in pairs]  # type: ignore[call-overload]


def _warm_up_estimators(estimators: Mapping[str, FlowEstimator], pair: FlowPair) -> None:
    first, second = (
        image[:WARM_UP_SIDE_LENGTH, :WARM_UP_SIDE_LENGTH].copy() for image in pair.read_arrays()[:2]
    )
    for estimate_flow in estimators.values():
        estimate_flow(first, second)


def _evaluate_pair(estimators: Mapping[str, FlowEstimator], pair: FlowPair) -> dict[str, FlowMetrics]:
    first_image, second_image, true_flow, valid_mask = pair.read_arrays()
    outlier_thresholds = np.maximum(
        OUTLIER_PIXELS, OUTLIER_RATIO * np.linalg.norm(true_flow[valid_mask], axis=1)
    )
    metrics = {}
    for name, estimate_flow in estimators.items():
        start_time = time.perf_counter()
        (flow,) = estimate_flow(first_image, second_image)
        seconds = time.perf_counter() - start_time
        errors = np.linalg.norm((flow - true_flow)[valid_mask], axis=1)
        outlier_percent = 100 * float(np.mean(errors > outlier_thresholds))
        metrics[name] = FlowMetrics(
            error_pixels=float(errors.mean()), outlier_percent=outlier_percent, seconds=seconds
        )
    return metrics
