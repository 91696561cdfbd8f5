"""Converts logits to full-resolution masks."""

import logging
import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from movseg.profiling import profile_section
from movseg.segmentation.base import FramePrediction, SegmentationResult
from movseg.segmentation.instances import group_instances

logger = logging.getLogger(__name__)

LOGIT_QUANTIZATION_SCALE = 16
LOGIT_ZERO_POINT = 128
MAX_LOGIT = LOGIT_ZERO_POINT / LOGIT_QUANTIZATION_SCALE
"""Quantization saturates at this magnitude."""


def group_duplicate_predictions(predictions: Iterable[FramePrediction]) -> Generator[list[FramePrediction]]:
    """Yield lists of a prediction and the duplicates that follow it, which share its logits."""
    group: list[FramePrediction] = []
    for prediction in predictions:
        if group and not prediction.is_duplicate:
            yield group
            group = []
        group.append(prediction)
    if group:
        yield group


def replace_logits(group: Sequence[FramePrediction], logits: np.ndarray) -> list[FramePrediction]:
    """Return copies of a prediction and its duplicates that share the new `logits`."""
    return [replace(prediction, logits=logits) for prediction in group]


@profile_section("edges")
def apply_threshold(threshold: float, group: Sequence[FramePrediction]) -> list[SegmentationResult]:
    """Return the results of a prediction and its duplicates, each with its own copy of the mask.

    A pixel is foreground if its probability is at least `threshold`.
    """
    first = group[0]
    logits = first.logits - math.log(threshold / (1 - threshold))
    mask = logits_to_mask(logits, first.frame.size)
    instances = duplicate_instances = None
    if first.object_fields:
        instances = group_instances(first.object_fields, logits, mask, first.frame)
        duplicate_instances = instances.clear_motion()
    results = [
        SegmentationResult(
            prediction.frame,
            mask if prediction is first else mask.copy(),
            logits,
            prediction.is_shot_start,
            prediction.is_duplicate,
            instances if prediction is first else duplicate_instances,
        )
        for prediction in group
    ]
    if logger.isEnabledFor(logging.DEBUG):
        for result in results:
            logger.debug(
                "frame %d: peak_probability=%.3f threshold=%g moving_share=%g "
                "is_shot_start=%s is_duplicate=%s",
                result.index,
                logits_to_probabilities(first.logits.max()),
                threshold,
                result.moving_share,
                result.is_shot_start,
                result.is_duplicate,
            )
    return results


def logits_to_mask(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the bool mask of `logits >= 0` at `size` (width, height).

    Upsampling first gives smooth boundaries, and is several times faster in uint8 than in float32. Only
    the foreground's bounding box is upsampled.
    """
    mask = np.zeros(size[::-1], bool)
    x, y, width, height = cv2.boundingRect((logits >= 0).view(np.uint8))
    if width:
        source_columns, columns = _align_resize_span(x, x + width, logits.shape[1], size[0])
        source_rows, rows = _align_resize_span(y, y + height, logits.shape[0], size[1])
        crop = mask[rows, columns]
        upsampled = cv2.resize(quantize_logits(logits[source_rows, source_columns]), crop.shape[::-1])
        np.greater_equal(upsampled, LOGIT_ZERO_POINT, out=crop)
    return mask


def _align_resize_span(start: int, end: int, source_length: int, target_length: int) -> tuple[slice, slice]:
    """Return a span around `start:end` and its image under a resize, both bounded by whole pixels."""
    period_count = math.gcd(source_length, target_length)
    source_period, target_period = source_length // period_count, target_length // period_count
    first, last = max(0, start - 1) // source_period, min(end // source_period + 1, period_count)
    return slice(first * source_period, last * source_period), slice(
        first * target_period, last * target_period
    )


def logits_to_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the sigmoid of `logits`, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def probabilities_to_logits(probabilities: np.ndarray) -> np.ndarray:
    """Return the log-odds of `probabilities`, clipped to a magnitude of MAX_LOGIT."""
    min_probability = 1 / (1 + math.exp(MAX_LOGIT))
    clipped = np.clip(probabilities, min_probability, 1 - min_probability)
    return np.log(clipped / (1 - clipped))


def quantize_logits(logits: np.ndarray) -> np.ndarray:
    """Convert float logits to uint8, rounding down."""
    return np.clip(LOGIT_QUANTIZATION_SCALE * logits + LOGIT_ZERO_POINT, 0, 255).astype(np.uint8)
