"""The development table of Cinbis et al. (2013): an ablation of descriptors, regions and normalization."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from movseg.concurrency import create_worker_pool
from movseg.datasets.voc import VocSample, list_class_names
from movseg.detection.evaluation import MATCH_IOU, GroundTruth, compute_mean_ap, evaluate_detections
from movseg.detection.feature_spec import FeatureSpec
from movseg.detection.fisher import LinearModel
from movseg.detection.postprocessing import (
    ScoredBoxes,
    apply_class_nms,
    rescore_with_context,
    select_top_candidates,
)
from movseg.errors import InputError, OutputError, translate_os_errors
from movseg.image.boxes import compute_box_iou
from movseg.progress import ProgressFactory
from movseg.storage.hashing import hash_config
from movseg.training.detector.config import DetectorTrainingConfig
from movseg.training.detector.descriptor_cache import CACHE_DIRECTORY_NAME, DescriptorCache
from movseg.training.detector.solvers import fit_context_model
from movseg.training.detector.trainer import DetectorTrainer, hash_samples

TRAINING_CONFIG = DetectorTrainingConfig(
    descriptors=("sift", "colour"),
    pca_dimensions=32,
    gaussian_count=16,
    pyramid_size=2,
    subvector_length=8,
    epoch_count=6,
)
TRAINING_IMAGES_PER_CLASS = 40
PUBLISHED_COLUMNS = ("bus", "cat", "motorbike", "sheep", "mean")

SIFT_WINDOW = FeatureSpec("sift", "window", TRAINING_CONFIG.pyramid_size)
SIFT_MASK = FeatureSpec("sift", "mask", TRAINING_CONFIG.pyramid_size)
SIFT_FULL_IMAGE = FeatureSpec("sift", "full_image")
COLOR_WINDOW = replace(SIFT_WINDOW, descriptor="colour")
COLOR_MASK = replace(SIFT_MASK, descriptor="colour")
COLOR_FULL_IMAGE = replace(SIFT_FULL_IMAGE, descriptor="colour")


@dataclass(frozen=True)
class DetectorAblationSpec:
    """One row of the table.

    Attributes:
        name: The row's label, in the paper's notation.
        feature_specs: The features on which its SVMs are trained.
        published_ap: The paper's AP for `PUBLISHED_COLUMNS`, in percent.
        test_masks: If set, SVMs trained on unweighted windows score windows weighted by these masks.
    """

    name: str
    feature_specs: tuple[FeatureSpec, ...]
    published_ap: tuple[float, ...]
    test_masks: Literal["superpixels", "ground_truth"] | None = None


ABLATIONS = (
    DetectorAblationSpec(
        "S W object, no SPM", (replace(SIFT_WINDOW, pyramid_size=1),), (22.2, 35.8, 26.3, 16.6, 25.2)
    ),
    DetectorAblationSpec(
        "S W object", (replace(SIFT_WINDOW, normalization="object"),), (47.6, 45.0, 54.2, 30.0, 44.2)
    ),
    DetectorAblationSpec("S W", (SIFT_WINDOW,), (48.0, 47.2, 53.0, 32.0, 45.0)),
    DetectorAblationSpec("S G, trained on W", (SIFT_WINDOW,), (35.7, 46.3, 43.2, 17.0, 35.5), "ground_truth"),
    DetectorAblationSpec("S M, trained on W", (SIFT_WINDOW,), (41.1, 47.8, 52.7, 19.2, 40.2), "superpixels"),
    DetectorAblationSpec("S M", (SIFT_MASK,), (44.0, 48.8, 51.4, 30.8, 43.8)),
    DetectorAblationSpec("S W+M", (SIFT_WINDOW, SIFT_MASK), (48.5, 49.2, 54.3, 33.8, 46.4)),
    DetectorAblationSpec("S+C W", (SIFT_WINDOW, COLOR_WINDOW), (47.3, 48.2, 54.4, 35.8, 46.4)),
    DetectorAblationSpec(
        "S+C W+M", (SIFT_WINDOW, SIFT_MASK, COLOR_WINDOW, COLOR_MASK), (48.1, 51.1, 55.5, 40.0, 48.7)
    ),
    DetectorAblationSpec(
        "S+C W+M+F",
        (SIFT_WINDOW, SIFT_MASK, SIFT_FULL_IMAGE, COLOR_WINDOW, COLOR_MASK, COLOR_FULL_IMAGE),
        (50.3, 51.6, 54.8, 41.9, 49.6),
    ),
)


def run_voc_ablation(
    samples: Sequence[VocSample], work_directory: Path, thread_count: int, progress: ProgressFactory
) -> dict[str, Any]:
    """Train every row on images without a ground-truth segmentation, and evaluate on those that have one.

    Args:
        work_directory: Location of the cache, from which an interrupted run resumes.

    Returns:
        The entries of the benchmark's JSON file. AP is in percent.

    Raises:
        InputError: If there are fewer than 2 evaluation images, or the two sets share no class.
        OutputError: If `work_directory` is not writable.
    """
    training_samples, test_samples = _split_samples(samples)
    class_names = list_class_names(training_samples)
    feature_sets = list(dict.fromkeys(ablation.feature_specs for ablation in ABLATIONS))
    cache_directory = work_directory / CACHE_DIRECTORY_NAME
    run_hash = hash_config((hash_samples(training_samples), TRAINING_CONFIG, feature_sets))
    with translate_os_errors(OutputError, work_directory), create_worker_pool(thread_count) as pool:
        trainer = DetectorTrainer(
            stage_directory=cache_directory / run_hash,
            descriptor_cache=DescriptorCache(cache_directory, TRAINING_CONFIG.descriptors, "cpu", None),
            samples=training_samples,
            class_names=class_names,
            feature_specs=list(dict.fromkeys(spec for specs in feature_sets for spec in specs)),
            config=TRAINING_CONFIG,
            pool=pool,
            progress=progress,
        )
        classifiers = dict(zip(feature_sets, trainer.train_classifiers(feature_sets), strict=True))
        models = {ablation: _get_test_model(ablation, classifiers) for ablation in ABLATIONS}
        results = trainer.map_with_progress("Scoring", partial(_detect_boxes, trainer, models), test_samples)

    ground_truths = [sample.ground_truth for sample in test_samples]
    rows = {}
    for ablation in ABLATIONS:
        boxes_per_image = [result[ablation] for result in results]
        rows[ablation.name] = _evaluate_ablation(ablation, ground_truths, class_names, boxes_per_image)
    return {
        "rows": rows,
        "training_pictures": len(training_samples),
        "pictures": len(test_samples),
        "store": trainer.get_store_statistics(),
    }


def compute_ground_truth_masks(
    sample: VocSample, windows_xyxy: np.ndarray, grid_size: tuple[int, int]
) -> np.ndarray:
    """Return the paper's region G as (N, h, w) float32.

    A window with an IoU above `MATCH_IOU` gets the mask of its best-matching object; any other gets ones.
    """
    instance_labels = sample.read_segmentation()
    objects_xyxy = sample.ground_truth.boxes_xyxy
    masks = np.ones((1 + len(objects_xyxy), grid_size[1], grid_size[0]), np.float32)
    for label in range(1, len(masks)):
        instance_mask = (instance_labels == label).astype(np.float32)
        masks[label] = cv2.resize(instance_mask, grid_size, interpolation=cv2.INTER_AREA)
    # Column 0 selects the all-ones mask unless an object's IoU exceeds the threshold.
    iou_matrix = np.pad(
        compute_box_iou(windows_xyxy, objects_xyxy), ((0, 0), (1, 0)), constant_values=MATCH_IOU
    )
    return masks[iou_matrix.argmax(1)]


def _split_samples(samples: Sequence[VocSample]) -> tuple[list[VocSample], list[VocSample]]:
    """Return the first unsegmented images of each class for training, and all segmented ones for testing."""
    test_samples = [sample for sample in samples if sample.segmentation_path.is_file()]
    candidates = [sample for sample in samples if not sample.segmentation_path.is_file()]
    names_per_candidate = [list_class_names([sample]) for sample in candidates]
    training_indices: set[int] = set()
    for class_name in list_class_names(candidates):
        class_indices = [index for index, names in enumerate(names_per_candidate) if class_name in names]
        training_indices.update(class_indices[:TRAINING_IMAGES_PER_CLASS])
    training_samples = [candidates[index] for index in sorted(training_indices)]

    common_classes = set(list_class_names(training_samples)) & set(list_class_names(test_samples))
    if len(test_samples) < 2 or not common_classes:
        raise InputError(
            "--development requires at least 2 images with a segmentation here, and a class that also occurs "
            f"in images without one; got {len(test_samples)} images and {len(common_classes)} such classes",
            path=samples[0].segmentation_path.parent,
        )
    return training_samples, test_samples


def _get_test_model(
    ablation: DetectorAblationSpec, classifiers: Mapping[tuple[FeatureSpec, ...], LinearModel]
) -> LinearModel:
    classifier = classifiers[ablation.feature_specs]
    if ablation.test_masks is None:
        return classifier
    return LinearModel({SIFT_MASK: classifier.weights[SIFT_WINDOW]}, classifier.bias)


def _detect_boxes(
    trainer: DetectorTrainer, models: Mapping[DetectorAblationSpec, LinearModel], sample: VocSample
) -> dict[DetectorAblationSpec, ScoredBoxes]:
    """Run every row's model on one image, without box regression."""
    feature_map, windows_xyxy = trainer.descriptor_cache.encode_image(sample.image_path, trainer.vocabularies)
    ground_truth_map = replace(feature_map, compute_masks=partial(compute_ground_truth_masks, sample))
    ground_truth_rows = [ablation for ablation in models if ablation.test_masks == "ground_truth"]
    other_rows = [ablation for ablation in models if ablation.test_masks != "ground_truth"]
    boxes = {}
    for ablations, features in ((other_rows, feature_map), (ground_truth_rows, ground_truth_map)):
        margins_per_row = features.score_windows([models[ablation] for ablation in ablations], windows_xyxy)
        for ablation, margins in zip(ablations, margins_per_row, strict=True):
            boxes[ablation] = apply_class_nms(select_top_candidates(windows_xyxy, margins))
    return boxes


def _evaluate_ablation(
    ablation: DetectorAblationSpec,
    ground_truths: Sequence[GroundTruth],
    class_names: Sequence[str],
    boxes_per_image: Sequence[ScoredBoxes],
) -> dict[str, Any]:
    # Two-fold cross-validation: even images use the context model fitted to the odd ones, and vice versa.
    context_weights = [
        fit_context_model(ground_truths[start::2], class_names, boxes_per_image[start::2]) for start in (1, 0)
    ]
    probabilities = [
        rescore_with_context(boxes, context_weights[index % 2]) for index, boxes in enumerate(boxes_per_image)
    ]
    margins = [boxes.class_scores for boxes in boxes_per_image]
    ap_without_context = evaluate_detections(ground_truths, class_names, boxes_per_image, margins)
    ap_with_context = evaluate_detections(ground_truths, class_names, boxes_per_image, probabilities)
    return {
        "classes": {name: ap.ap_2007 for name, ap in ap_without_context.items()},
        "map_2007": compute_mean_ap(ap_without_context).ap_2007,
        "map_2007_with_context": compute_mean_ap(ap_with_context).ap_2007,
        "paper": dict(zip(PUBLISHED_COLUMNS, ablation.published_ap, strict=True)),
    }
