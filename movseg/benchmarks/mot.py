"""Multi-object tracking accuracy on MOTChallenge sequences, computed by py-motmetrics."""

import time
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from movseg.benchmarks.sequences import BenchmarkResult, ResultFormat, SequenceResult, select_sequences
from movseg.datasets.mot import MotSequence, TrackBoxes, read_mot, read_track_boxes
from movseg.errors import InputError, SetupError
from movseg.export.options import ExportOptions
from movseg.jobs.segment import SegmentationJob
from movseg.progress import ProgressFactory, ignore_progress
from movseg.segmentation.base import VideoSegmenter
from movseg.video.frame_range import FrameRange

try:
    import motmetrics
except ImportError as error:
    raise SetupError("bench mot requires the extra `mot`: run `pip install motmetrics`") from error

MIN_MATCH_IOU = 0.5
RATIO_METRICS = {"idf1": "idf1", "mota": "mota", "precision": "precision", "recall": "recall"}
COUNT_METRICS = {"id_switches": "num_switches", "true_ids": "num_unique_objects"}
"""Both map a JSON key to the name of a py-motmetrics metric."""
RESULT_FORMAT = ResultFormat(statistic_keys=("frames", "frames_per_second"))


class TrackingEvaluator:
    """Accumulates the matches of several sequences. Overall scores pool their events."""

    def __init__(self) -> None:
        self._accumulators: dict[str, Any] = {}
        self._statistics: dict[str, SequenceResult] = {}

    def add_sequence(
        self, sequence: MotSequence, predictions: TrackBoxes, frame_count: int, seconds: float
    ) -> None:
        ground_truth = sequence.ground_truth
        accumulator = motmetrics.MOTAccumulator()
        predicted_ids: set[int] = set()
        for frame_number in range(1, frame_count + 1):
            true_rows = np.flatnonzero(ground_truth.frame_numbers == frame_number)
            predicted_rows = np.flatnonzero(predictions.frame_numbers == frame_number)
            distances = _compute_distances(
                ground_truth.boxes_xywh[true_rows], predictions.boxes_xywh[predicted_rows]
            )
            is_kept = ~_match_distractors(distances, ground_truth.is_distractor[true_rows])
            is_scored = ground_truth.is_scored[true_rows]
            kept_ids = predictions.track_ids[predicted_rows[is_kept]]
            true_ids = ground_truth.track_ids[true_rows[is_scored]]
            accumulator.update(true_ids, kept_ids, distances[is_scored][:, is_kept], frameid=frame_number)
            predicted_ids.update(kept_ids.tolist())
        self._accumulators[sequence.name] = accumulator
        self._statistics[sequence.name] = SequenceResult(
            {"ids": len(predicted_ids)}, frame_count, frame_count, seconds
        )

    def compute_result(self, metadata: dict[str, Any]) -> BenchmarkResult:
        metric_names = [*RATIO_METRICS.values(), *COUNT_METRICS.values()]
        table = motmetrics.metrics.create().compute_many(
            list(self._accumulators.values()), metrics=metric_names, generate_overall=True
        )
        groups = [[statistics] for statistics in self._statistics.values()] + [
            list(self._statistics.values())
        ]
        results = []
        for row, group in zip(table.fillna(0).to_dict("records"), groups, strict=True):
            scores = {key: 100 * float(row[name]) for key, name in RATIO_METRICS.items()}
            scores |= {key: int(row[name]) for key, name in COUNT_METRICS.items()}
            scores["ids"] = sum(statistics.scores["ids"] for statistics in group)
            results.append(SequenceResult.from_results(scores, group))
        *sequence_results, overall = results
        return BenchmarkResult(
            title="MOTChallenge",
            sequences=dict(zip(self._statistics, sequence_results, strict=True)),
            overall=overall,
            metadata=metadata,
            result_format=RESULT_FORMAT,
        )


class MotBenchmark:
    """Evaluates tracks on the sequences in `root`. The constructor validates the ground truth."""

    def __init__(self, root: Path, sequence_names: Collection[str] = ()) -> None:
        self._sequences = select_sequences(read_mot(root), sequence_names, str(root))

    def evaluate_tracks(self, directory: Path) -> BenchmarkResult:
        """Score the files `directory/<sequence>.txt`, in MOTChallenge's submission format."""
        evaluator = TrackingEvaluator()
        for sequence in self._sequences:
            predictions = read_track_boxes(directory / f"{sequence.name}.txt")
            frame_count = max(
                sequence.ground_truth.frame_numbers.max(), predictions.frame_numbers.max(initial=0)
            )
            evaluator.add_sequence(sequence, predictions, int(frame_count), seconds=0)
        return evaluator.compute_result({"tracks": str(directory)})

    def evaluate_segmenter(
        self,
        segmenter: VideoSegmenter,
        track_progress: ProgressFactory = ignore_progress,
        *,
        save_directory: Path | None = None,
        overwrite: bool = False,
    ) -> BenchmarkResult:
        """Run the job of `segment --export objects` on each sequence, and score its `objects.csv`.

        Args:
            save_directory: Keeps each job's outputs in `<sequence>/`. A completed job is reused, untimed.
            overwrite: Replace the outputs of an earlier run in `save_directory`.

        Raises:
            InputError: If a video has decode errors, or fewer frames than its ground truth.
        """
        evaluator = TrackingEvaluator()
        for sequence in self._sequences:
            with TemporaryDirectory(prefix="movseg-mot-") as temporary_directory:
                output_directory = Path(save_directory or temporary_directory, sequence.name)
                job = SegmentationJob(
                    sequence.video_path,
                    output_directory,
                    FrameRange(),
                    settings=segmenter.settings,
                    export_options=ExportOptions(names=("objects",)),
                    overwrite=overwrite,
                )
                start_time = time.perf_counter()
                with track_progress(sequence.name, job.expected_frame_count) as on_progress:
                    job_result = job.run(lambda: segmenter, on_progress)
                seconds = 0 if job_result.was_already_complete else time.perf_counter() - start_time
                if job_result.decode_errors:
                    reason = f"{job_result.decode_errors[0]}; boxes would be misaligned"
                    raise InputError(reason, path=sequence.video_path)
                last_annotated_frame = sequence.ground_truth.frame_numbers.max()
                if last_annotated_frame > job_result.frame_count:
                    reason = (
                        f"has {job_result.frame_count} frames, but frame {last_annotated_frame} is annotated"
                    )
                    raise InputError(reason, path=sequence.video_path)
                predictions = read_track_boxes(output_directory / "objects.csv")
            evaluator.add_sequence(sequence, predictions, job_result.frame_count, seconds)
        return evaluator.compute_result({**segmenter.get_run_metadata(), "threads": segmenter.thread_count})


def _compute_distances(true_boxes_xywh: np.ndarray, predicted_boxes_xywh: np.ndarray) -> np.ndarray:
    """Return the (true, predicted) matrix of 1 - IoU, with NaN where a match is not allowed."""
    # `motmetrics.distances.iou_matrix` calls a function that NumPy 2 removed.
    ious = motmetrics.distances.boxiou(true_boxes_xywh[:, None], predicted_boxes_xywh[None])
    return np.where(ious >= MIN_MATCH_IOU, 1 - ious, np.nan)


def _match_distractors(distances: np.ndarray, is_distractor: np.ndarray) -> np.ndarray:
    """Return, for each prediction, whether the optimal assignment matches it to a distractor."""
    is_matched = np.zeros(distances.shape[1], bool)
    if is_distractor.any():
        true_indices, predicted_indices = motmetrics.lap.linear_sum_assignment(distances)
        is_matched[predicted_indices] = is_distractor[true_indices]
    return is_matched
