"""A detector's average precision, and its proposals' recall, on a dataset in VOC's layout."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from movseg.concurrency import create_worker_pool, map_bounded
from movseg.datasets.voc import VocSample, list_class_names
from movseg.detection.detector import Detector
from movseg.detection.evaluation import AveragePrecision, compute_mean_ap, evaluate_detections
from movseg.detection.postprocessing import ScoredBoxes
from movseg.errors import InputError
from movseg.image.boxes import compute_box_iou
from movseg.image.io import read_display_image
from movseg.progress import ProgressCallback


class _ImageResult(NamedTuple):
    scored_boxes: ScoredBoxes
    probabilities: np.ndarray
    proposal_count: int
    best_proposal_ious: np.ndarray
    """For each non-difficult object."""


def evaluate_detector(
    samples: Sequence[VocSample], detector: Detector, thread_count: int, on_progress: ProgressCallback
) -> dict[str, Any]:
    """Run `detector` on every sample.

    Returns:
        The entries of the benchmark's JSON file. AP, recall and overlap are in percent.

    Raises:
        InputError: If no object in `samples` belongs to one of the detector's classes.
    """
    class_names = detector.model.class_names
    if not set(class_names) & set(list_class_names(samples)):
        reason = f"no annotated object belongs to the detector's classes ({', '.join(class_names)})"
        raise InputError(reason, path=samples[0].image_path.parent)

    def detect_in_sample(sample: VocSample) -> _ImageResult:
        output = detector.detect_objects(read_display_image(sample.image_path))
        windows_xyxy = output.proposals.windows_xyxy
        iou_matrix = compute_box_iou(sample.ground_truth.exclude_difficult().boxes_xyxy, windows_xyxy)
        on_progress()
        return _ImageResult(output.scored_boxes, output.probabilities, len(windows_xyxy), iou_matrix.max(1))

    start_seconds, start_cpu_seconds = time.perf_counter(), time.process_time()
    with create_worker_pool(thread_count) as pool:
        results = list(map_bounded(detect_in_sample, samples, pool, 2 * thread_count))
    seconds, cpu_seconds = time.perf_counter() - start_seconds, time.process_time() - start_cpu_seconds

    ground_truths = [sample.ground_truth for sample in samples]
    boxes_per_image = [result.scored_boxes for result in results]
    probabilities = [result.probabilities for result in results]
    margins = [boxes.class_scores for boxes in boxes_per_image]
    return {
        **_format_ap(evaluate_detections(ground_truths, class_names, boxes_per_image, probabilities)),
        "without_context": _format_ap(
            evaluate_detections(ground_truths, class_names, boxes_per_image, margins)
        ),
        "proposals": _summarize_proposals(results),
        "pictures": len(samples),
        "seconds_a_picture": seconds / len(samples),
        "cpu_seconds_a_picture": cpu_seconds / len(samples),
        "threads": thread_count,
        "device": detector.device,
        "weights_sha256": detector.weights_sha256,
    }


def _format_ap(ap_per_class: Mapping[str, AveragePrecision]) -> dict[str, Any]:
    mean_ap = compute_mean_ap(ap_per_class)
    classes = {name: {"ap_2007": ap.ap_2007, "ap_2010": ap.ap_2010} for name, ap in ap_per_class.items()}
    return {"map_2007": mean_ap.ap_2007, "map_2010": mean_ap.ap_2010, "classes": classes}


def _summarize_proposals(results: Sequence[_ImageResult]) -> dict[str, float]:
    best_ious = np.concatenate([result.best_proposal_ious for result in results])
    return {
        "windows_a_picture": float(np.mean([result.proposal_count for result in results])),
        "recall_at_50": 100 * float(np.mean(best_ious >= 0.5)),
        "recall_at_70": 100 * float(np.mean(best_ious >= 0.7)),
        "mean_best_overlap": 100 * float(best_ious.mean()),
    }
