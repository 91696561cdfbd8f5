"""Measures what one simulated click on the largest error of each DAVIS sequence gains."""

from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from movseg.benchmarks.mask_benchmark import Prediction
from movseg.benchmarks.metrics import compute_boundary_f_measure, compute_iou
from movseg.benchmarks.protocols import load_davis_benchmark
from movseg.benchmarks.sequences import BenchmarkResult, ResultFormat, SequenceResult, average_scores
from movseg.correction.clicks import Click, ClickAction, to_report_entries
from movseg.correction.corrector import Corrector
from movseg.datasets import Split
from movseg.datasets.davis import DavisSequence
from movseg.errors import InputError
from movseg.progress import ProgressFactory, ignore_progress
from movseg.segmentation.base import SegmentationResult, VideoSegmenter
from movseg.video.frame_range import FrameRange, FrameRangeReader
from movseg.video.images import ImageSequence


class ClickBenchmark:
    """Scores J&F before and after one click per sequence. As in DAVIS, the end frames are not scored."""

    def __init__(self, root: Path, split: Split, sequence_names: Collection[str] = ()) -> None:
        self._davis = load_davis_benchmark(root, split, sequence_names)
        self._split = split

    def evaluate_segmenter(
        self, segmenter: VideoSegmenter, track_progress: ProgressFactory = ignore_progress
    ) -> BenchmarkResult:
        """Return the scores `before`, `after` and `gain` in percent, and the clicks in the metadata."""
        results, clicks_by_name = {}, {}
        for sequence in self._davis.sequences:
            results[sequence.name], clicks = _evaluate_sequence(sequence, segmenter, track_progress)
            clicks_by_name[sequence.name] = to_report_entries(clicks)
        mean_scores = average_scores([result.scores for result in results.values()])
        return BenchmarkResult(
            title=f"J&F on {self._davis.title}",
            sequences=results,
            overall=SequenceResult.from_results(mean_scores, results.values()),
            metadata={"split": self._split, **segmenter.get_run_metadata(), "clicks": clicks_by_name},
            result_format=ResultFormat(statistic_keys=("frames",)),
        )


def simulate_clicks(masks: Sequence[np.ndarray], ground_truths: Sequence[np.ndarray]) -> list[Click]:
    """Return a click at the center of the largest disk of wrong pixels, or no click if there are none.

    Both arguments hold one (H, W) bool mask per frame. The first and last frame are not clicked.
    """
    clicks, max_radius = [], 0.0
    for index in range(1, len(masks) - 1):
        errors: dict[ClickAction, np.ndarray] = {
            "include": ground_truths[index] & ~masks[index],
            "exclude": masks[index] & ~ground_truths[index],
        }
        for action, error_mask in errors.items():
            radii = cv2.distanceTransform(np.pad(error_mask, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
            _, radius, _, (x, y) = cv2.minMaxLoc(radii[1:-1, 1:-1])
            if radius > max_radius:
                clicks, max_radius = [Click(action, index, x, y)], radius
    return clicks


def compute_j_and_f(masks: Sequence[np.ndarray], ground_truths: Sequence[np.ndarray]) -> float:
    """Return the mean of J and F in percent, over all frames but the first and the last."""
    pairs = list(zip(masks, ground_truths, strict=True))[1:-1]
    return 100 * fmean(
        metric(*pair) for pair in pairs for metric in (compute_iou, compute_boundary_f_measure)
    )


def _evaluate_sequence(
    sequence: DavisSequence, segmenter: VideoSegmenter, track_progress: ProgressFactory
) -> tuple[SequenceResult, list[Click]]:
    paths = sequence.frame_paths
    reader = FrameRangeReader(
        ImageSequence(paths[0].parent, {path.stem: path for path in paths}), FrameRange()
    )
    results: list[SegmentationResult] = []
    with (
        track_progress(sequence.name, len(paths)) as on_progress,
        closing(segmenter.run(reader.frames())) as stream,
    ):
        for result in stream:
            results.append(result)
            on_progress()
    if reader.source.losses:
        raise InputError(reader.source.losses[0], path=reader.source.path)
    ground_truths = [sequence.read_ground_truth(index) for index in range(len(paths))]
    masks = [result.mask for result in results]
    for index, (mask, ground_truth) in enumerate(zip(masks, ground_truths, strict=True)):
        Prediction(index, mask, paths[index]).validate_size(ground_truth)
    clicks = simulate_clicks(masks, ground_truths)
    with Corrector(clicks, reader).track_objects(segmenter.settings, None, track_progress) as corrections:
        corrected_masks = [corrections.correct_result(result).mask for result in results]
    before, after = compute_j_and_f(masks, ground_truths), compute_j_and_f(corrected_masks, ground_truths)
    scores = {"before": before, "after": after, "gain": after - before}
    return SequenceResult(scores, len(paths), len(paths), seconds=0), clicks
