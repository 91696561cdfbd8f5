"""Computes the J scores of one row of the ablation table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from movseg.benchmarks.ablation.variants import AblationSpec
from movseg.benchmarks.metrics import compute_iou
from movseg.segmentation.masks import logits_to_mask
from movseg.segmentation.refiners import load_refiner
from movseg.training.two_stream.data import Clip, Sample
from movseg.training.two_stream.stages import ClipPredictor

STOP_FRAME_COUNT = 5


@dataclass(frozen=True)
class AblationScores:
    """J in percent, averaged over each sequence and then over the sequences. The fields are JSON keys."""

    val: float
    held_out: float | None
    """On the train sequences that no model was trained on. None if the dataset has none of them."""
    stopped: float
    """On val, at the end of a clip that finishes with `STOP_FRAME_COUNT` repetitions of its middle frame."""


def evaluate_spec(
    spec: AblationSpec,
    predict_clip: ClipPredictor,
    val_clips: Sequence[Clip],
    held_out_clips: Sequence[Clip],
) -> AblationScores:
    """Evaluate a predictor with the refiner and the frame stride of `spec`."""
    refiner = load_refiner(spec.refiner_name)

    def evaluate_frame(logits: np.ndarray, sample: Sample) -> float:
        ground_truth = sample.load_mask()
        if spec.refiner_name != "none":  # Avoids decoding the frame.
            logits = refiner.refine_frame(logits, sample.load_frame())
        mask = logits_to_mask(logits, (ground_truth.shape[1], ground_truth.shape[0]))
        return 100 * compute_iou(mask, ground_truth)

    def evaluate_clip(clip: Clip) -> float:
        logits = predict_clip(clip)
        # The DAVIS protocol excludes the first and the last frame.
        indices = range(1, len(clip) - 1, spec.frame_stride)
        return fmean(evaluate_frame(logits[index], clip[index]) for index in indices)

    def evaluate_stop(clip: Clip) -> float:
        moving_samples = clip[: len(clip) // 2 + 1]
        middle = moving_samples[-1]
        static_sample = replace(middle, key=f"{middle.key} stopped", load_next_frame=middle.load_frame)
        logits = predict_clip([*moving_samples, *[static_sample] * STOP_FRAME_COUNT])
        return evaluate_frame(logits[-1], static_sample)

    return AblationScores(
        val=fmean(map(evaluate_clip, val_clips)),
        held_out=fmean(map(evaluate_clip, held_out_clips)) if held_out_clips else None,
        stopped=fmean(map(evaluate_stop, val_clips)),
    )
