"""The evaluation protocol of each mask dataset. The `load_*` functions validate the dataset's layout."""

from collections.abc import Collection, Generator, Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from movseg.benchmarks import metrics
from movseg.benchmarks.mask_benchmark import EvaluationProtocol, MaskBenchmark, Prediction
from movseg.benchmarks.sequences import ResultFormat, Scores, average_scores
from movseg.datasets import RenderPass, Split, TrainTestSplit
from movseg.datasets.base import AnnotatedSequence
from movseg.datasets.cdnet import CdnetSequence, read_cdnet
from movseg.datasets.davis import DavisSequence, read_davis
from movseg.datasets.fbms import FbmsSequence, read_fbms
from movseg.datasets.flying_things import read_flying_things
from movseg.datasets.fusionseg import read_fusionseg
from movseg.datasets.segtrack import read_segtrack
from movseg.errors import InputError

DAVIS_VAL_SEQUENCE_COUNT = 20
MIN_DAVIS_FRAME_COUNT = 3
PUBLISHED_DAVIS_SCORES = {
    "j_mean": 78.2,
    "j_recall": 89.1,
    "j_decay": 4.1,
    "f_mean": 75.9,
    "f_recall": 84.7,
    "f_decay": 3.5,
}
"""Tokmakov, Schmid and Alahari (IJCV 2019), on all of DAVIS 2016 val."""
_OFFLINE_BY_DEFAULT = {"live": None}
"""Except for DAVIS, a saved report may lack `live`. None compares equal to that missing entry."""


def load_davis_benchmark(
    root: Path, split: Split = "val", sequence_names: Collection[str] = ()
) -> MaskBenchmark[DavisSequence]:
    """Scores the mean, recall and decay of J and F. The published scores apply only to all of val."""
    protocol = EvaluationProtocol(
        dataset_name="DAVIS 2016",
        score_sequence=_score_davis_sequence,
        # The last mask is optional, because flow-based methods often lack it. The first is not scored
        # either, but requiring it detects masks that are numbered from 1.
        get_required_indices=lambda sequence: sequence.annotated_indices[:-1],
        result_format=ResultFormat(statistic_keys=("frames", "frames_per_second")),
        report_entries={"command": "bench davis"},
    )
    sequences = read_davis(root, split)
    benchmark = MaskBenchmark(protocol, sequences, sequence_names, {"split": split})
    for sequence in benchmark.sequences:
        if len(sequence.frame_paths) < MIN_DAVIS_FRAME_COUNT:
            raise InputError(f"{sequence.name} has no frame to score between its first and last", path=root)
    is_complete_val = (
        split == "val" and len(benchmark.sequences) == len(sequences) == DAVIS_VAL_SEQUENCE_COUNT
    )
    benchmark.reference_entries["paper"] = PUBLISHED_DAVIS_SCORES if is_complete_val else None
    return benchmark


def load_cdnet_benchmark(root: Path, sequence_names: Collection[str] = ()) -> MaskBenchmark[CdnetSequence]:
    """Scores pixel precision, recall and F, averaged within each category and then across them."""
    protocol = EvaluationProtocol(
        dataset_name="CDnet 2014",
        score_sequence=_score_cdnet_sequence,
        has_categories=True,
        get_mask_stem=lambda sequence, index: f"bin{index + 1:06d}",
        result_format=ResultFormat("videos", ("frames", "seconds", "frames_per_second")),
        report_entries={"command": "bench cdnet", **_OFFLINE_BY_DEFAULT},
    )
    return MaskBenchmark(protocol, read_cdnet(root), sequence_names)


def load_fbms_benchmark(
    root: Path, split: TrainTestSplit = "test", sequence_names: Collection[str] = ()
) -> MaskBenchmark[FbmsSequence]:
    """Scores region precision, recall and F, the extracted objects, and J."""
    protocol = _make_protocol(
        "FBMS-59", score_sequence=_score_fbms_sequence, aggregate_scores=_aggregate_fbms_scores
    )
    return MaskBenchmark(protocol, read_fbms(root, split), sequence_names, {"split": split})


def load_segtrack_benchmark(root: Path, sequence_names: Collection[str] = ()) -> MaskBenchmark[Any]:
    protocol = _make_protocol("SegTrack v2", score_sequence=_score_mean_iou)
    return MaskBenchmark(protocol, read_segtrack(root), sequence_names)


def load_flying_things_benchmark(
    root: Path,
    split: TrainTestSplit = "test",
    render_pass: RenderPass | None = None,
    sequence_names: Collection[str] = (),
) -> MaskBenchmark[Any]:
    protocol = _make_protocol("FlyingThings3D", score_sequence=_score_mean_iou)
    sequences = read_flying_things(root, split, render_pass)
    return MaskBenchmark(
        protocol, sequences, sequence_names, {"split": split, "render": sequences[0].render_pass}
    )


def load_fusionseg_benchmark(root: Path, sequence_names: Collection[str] = ()) -> MaskBenchmark[Any]:
    protocol = _make_protocol("FusionSeg", score_sequence=_score_mean_iou)
    return MaskBenchmark(protocol, read_fusionseg(root), sequence_names)


def _make_protocol(dataset_name: str, **rules: Any) -> EvaluationProtocol[Any]:
    report_entries = {"command": "bench", "set": dataset_name, **_OFFLINE_BY_DEFAULT}
    return EvaluationProtocol(dataset_name=dataset_name, report_entries=report_entries, **rules)


def _pair_with_ground_truth(
    sequence: AnnotatedSequence, predictions: Iterable[Prediction]
) -> Generator[tuple[np.ndarray, np.ndarray]]:
    for prediction in predictions:
        ground_truth = sequence.read_ground_truth(prediction.frame_index)
        prediction.validate_size(ground_truth)
        yield prediction.mask, ground_truth


def _score_mean_iou(sequence: AnnotatedSequence, predictions: Iterable[Prediction]) -> Scores:
    pairs = _pair_with_ground_truth(sequence, predictions)
    return {"j_mean": 100 * fmean(metrics.compute_iou(*pair) for pair in pairs)}


def _score_davis_sequence(sequence: DavisSequence, predictions: Iterable[Prediction]) -> Scores:
    _, *scored_pairs = _pair_with_ground_truth(sequence, predictions)
    scores: Scores = {}
    for prefix, compute_metric in (("j", metrics.compute_iou), ("f", metrics.compute_boundary_f_measure)):
        statistics = metrics.compute_davis_statistics([compute_metric(*pair) for pair in scored_pairs])
        scores |= {f"{prefix}_{name}": 100 * value for name, value in statistics.items()}
    return scores


def _score_cdnet_sequence(sequence: CdnetSequence, predictions: Iterable[Prediction]) -> Scores:
    """Pool the scored pixels of all frames. A ratio with a zero denominator is 0."""
    true_positives = false_positives = positives = 0
    for prediction in predictions:
        moving_mask, static_mask = sequence.read_scored_pixels(prediction.frame_index)
        prediction.validate_size(moving_mask)
        true_positives += int(np.count_nonzero(prediction.mask & moving_mask))
        false_positives += int(np.count_nonzero(prediction.mask & static_mask))
        positives += int(np.count_nonzero(moving_mask))
    precision = 100 * true_positives / (true_positives + false_positives or 1)
    recall = 100 * true_positives / (positives or 1)
    return _add_f_measure(precision, recall)


def _score_fbms_sequence(sequence: FbmsSequence, predictions: Iterable[Prediction]) -> Scores:
    region_count = len(sequence.region_values)
    overlaps = np.zeros((region_count, 2))
    ious = []
    for prediction in predictions:
        region_ids, weights = sequence.read_regions(prediction.frame_index)
        prediction.validate_size(region_ids)
        overlaps += metrics.compute_region_overlaps(prediction.mask, region_ids, weights, region_count)
        ious.append(metrics.compute_iou(prediction.mask, region_ids > 0))
    region_scores = metrics.score_regions(overlaps)
    return {
        **_add_f_measure(100 * region_scores.precision, 100 * region_scores.recall),
        "extracted_objects": region_scores.extracted_object_count,
        "objects": region_scores.visible_object_count,
        "j_mean": 100 * fmean(ious),
    }


def _aggregate_fbms_scores(all_scores: list[Scores]) -> Scores:
    """Sum the object counts, and compute F from the mean precision and the mean recall."""
    means = average_scores(all_scores)
    counts = {key: sum(scores[key] for scores in all_scores) for key in ("extracted_objects", "objects")}
    return means | counts | _add_f_measure(means["precision"], means["recall"])


def _add_f_measure(precision: float, recall: float) -> Scores:
    return {
        "precision": precision,
        "recall": recall,
        "f_measure": metrics.compute_f_measure(precision, recall),
    }
