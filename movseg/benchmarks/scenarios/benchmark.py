"""Evaluates a segmentation method on the scenarios."""

from collections import deque
from collections.abc import Collection, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np

from movseg.benchmarks.baselines import SegmentationMethod
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.definitions import SCENARIOS, AcceptanceCriterion
from movseg.benchmarks.scenarios.metrics import ClipPredictions
from movseg.benchmarks.scenarios.rendering import Scene, SyntheticClip
from movseg.benchmarks.sequences import open_save_directory
from movseg.datasets.duts import read_duts
from movseg.errors import InputError
from movseg.export.overlay import draw_mask_overlay
from movseg.progress import ProgressCallback
from movseg.segmentation.base import SegmentationResult
from movseg.storage.output_directory import OutputDirectory
from movseg.video.arrays import frames_from_arrays
from movseg.video.writer import open_video_writer

GROUND_TRUTH_COLOR = (0, 255, 0)


@dataclass(frozen=True)
class ScenarioResult:
    criterion: AcceptanceCriterion
    clip_scores: list[float]

    @property
    def mean_score(self) -> float:
        return fmean(self.clip_scores)

    @property
    def has_passed(self) -> bool:
        return self.criterion.is_satisfied(self.mean_score)

    @property
    def passed_clip_count(self) -> int:
        return sum(map(self.criterion.is_satisfied, self.clip_scores))

    @property
    def worst_clip_index(self) -> int:
        is_higher_better = self.criterion.relation == ">="
        return int(np.argmin(self.clip_scores) if is_higher_better else np.argmax(self.clip_scores))

    def to_json(self) -> dict[str, Any]:
        return {
            "score": self.mean_score,
            "unit": self.criterion.unit,
            "relation": self.criterion.relation,
            "target": self.criterion.target,
            "passed": self.has_passed,
            "clip_scores": self.clip_scores,
        }


@dataclass(frozen=True)
class ScenarioBenchmarkResult:
    scenarios: dict[str, ScenarioResult]
    metadata: dict[str, Any]
    """JSON values that identify what was scored."""

    @property
    def failed_names(self) -> list[str]:
        return [name for name, result in self.scenarios.items() if not result.has_passed]

    def to_json(self) -> dict[str, Any]:
        scenarios = {name: result.to_json() for name, result in self.scenarios.items()}
        return {"failed": self.failed_names, **self.metadata, "scenarios": scenarios}


class ScenarioBenchmark:
    """Generates and scores clips. A clip depends only on its scenario and its index.

    Args:
        root: The `DUTS-TE` directory, or its parent.
        scenario_names: Keys of `SCENARIOS`; all scenarios if empty.
        clip_count: Clips per scenario.
    """

    def __init__(self, root: Path, scenario_names: Collection[str] = (), clip_count: int = 10) -> None:
        if unknown_names := set(scenario_names) - SCENARIOS.keys():
            raise InputError(f"unknown scenario {min(unknown_names)}; expected one of {', '.join(SCENARIOS)}")
        self._scenarios = [
            SCENARIOS[name] for name in SCENARIOS if name in scenario_names or not scenario_names
        ]
        self._samples = read_duts(root, "TE")
        self._clip_count = clip_count
        self.trial_count = clip_count * len(self._scenarios)

    def evaluate_segmenter(
        self,
        method: SegmentationMethod,
        on_progress: ProgressCallback = lambda: None,
        *,
        save_directory: Path | None = None,
        overwrite: bool = False,
    ) -> ScenarioBenchmarkResult:
        """Run all trials, and call `on_progress` after each.

        Args:
            save_directory: Receives an overlay video `<clip name>-<clip index>.mp4` for each clip.
            overwrite: Replace the videos of a different run in `save_directory`.
        """
        results = {scenario.name: ScenarioResult(scenario.criterion, []) for scenario in self._scenarios}
        metadata = {"clips": self._clip_count, **method.get_run_metadata()}
        run_config = {"command": "bench scenarios", **metadata, "scenarios": list(results)}
        with open_save_directory(save_directory, run_config, (), overwrite=overwrite) as output:
            for clip_index in range(self._clip_count):
                predictions: dict[str, ClipPredictions] = {}
                for scenario in self._scenarios:
                    clips = scenario.build_clips(AssetSampler(self._samples, scenario.seed_name, clip_index))
                    # Consecutive scenarios share the predictions for the reference clip.
                    predictions = {
                        name: predictions.get(name)
                        or _segment_clip(method, clip, output, f"{name}-{clip_index}.mp4")
                        for name, clip in clips.items()
                    }
                    score = scenario.criterion.compute_score(*predictions.values())
                    results[scenario.name].clip_scores.append(score)
                    on_progress()
        return ScenarioBenchmarkResult(results, {**metadata, "threads": method.thread_count})


def _segment_clip(
    method: SegmentationMethod, clip: SyntheticClip[Scene], output: OutputDirectory | None, file_name: str
) -> ClipPredictions:
    pending_labels: deque[np.ndarray] = deque()

    def render_images() -> Generator[np.ndarray]:
        for image, labels in clip.render_frames():
            pending_labels.append(labels)
            yield image

    predictions = []
    with ExitStack() as stack:
        writer = None
        results = stack.enter_context(
            closing(method.run(frames_from_arrays(render_images(), clip.frame_rate)))
        )
        for result in results:
            labels = pending_labels.popleft()
            predictions.append((result.mask, labels))
            if output and writer is None:
                path = stack.enter_context(output.create_file(file_name))
                writer = stack.enter_context(
                    open_video_writer(path, result.frame.size, Fraction(clip.frame_rate))
                )
            if writer:
                writer.write_frame(_draw_overlay(result, labels), result.frame)
    return predictions


def _draw_overlay(result: SegmentationResult, labels: np.ndarray) -> np.ndarray:
    contours, _ = cv2.findContours((labels > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    image = draw_mask_overlay(result.frame.image, result.mask).copy()
    return cv2.drawContours(image, contours, -1, GROUND_TRUTH_COLOR)
