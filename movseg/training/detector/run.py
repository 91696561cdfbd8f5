"""Trains a detector on a dataset in VOC's layout, as one resumable job."""

from collections.abc import Sequence
from pathlib import Path

from movseg.concurrency import create_worker_pool, get_cpu_count
from movseg.datasets.voc import VocSample, list_class_names
from movseg.detection.model import DetectorModel, save_detector_model
from movseg.detection.postprocessing import ScoredBoxes, detect_boxes
from movseg.errors import InputError
from movseg.networks.runtime.factory import select_device
from movseg.progress import ProgressFactory
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import hash_config
from movseg.training.detector.config import DetectorTrainingConfig
from movseg.training.detector.descriptor_cache import CACHE_DIRECTORY_NAME, DescriptorCache
from movseg.training.detector.solvers import fit_context_model
from movseg.training.detector.trainer import DetectorTrainer, hash_samples

WEIGHTS_FILE_NAME = "detector.safetensors"
HELD_OUT_INTERVAL = 6
"""Every sixth image is held out from the SVMs, so that the context model is fitted to unbiased margins."""
REGRESSOR_REGIONS = ("window", "rings")


def train_detector(
    samples: Sequence[VocSample],
    output_directory: Path,
    config: DetectorTrainingConfig,
    *,
    device: str,
    backbone_directory: Path | None,
    overwrite: bool,
    progress: ProgressFactory,
) -> Path:
    """Train a detector for the classes in `samples`, resuming an interrupted run with the same arguments.

    Returns:
        The path of the weights file in `output_directory`.

    Raises:
        InputError: If there are too few images, or no objects.
        OutputError: If `output_directory` holds a different run and `overwrite` is false.
    """
    image_directory = samples[0].image_path.parent
    held_out_samples = samples[HELD_OUT_INTERVAL - 1 :: HELD_OUT_INTERVAL]
    training_samples = [sample for index, sample in enumerate(samples) if (index + 1) % HELD_OUT_INTERVAL]
    class_names = list_class_names(training_samples)
    if not held_out_samples or not class_names:
        raise InputError(
            f"training requires at least {HELD_OUT_INTERVAL} images and 1 class, "
            f"got {len(samples)} images and {len(class_names)} classes",
            path=image_directory,
        )
    device = select_device(device)
    run_config = {
        "command": "train detector",
        "data": hash_samples(samples),
        "recipe": config.to_report_entries(),
    }
    directory_spec = OutputDirectorySpec(
        output_directory, run_config, [image_directory], overwrite=overwrite, output_globs=[WEIGHTS_FILE_NAME]
    )
    with directory_spec.acquire_directory() as directory:
        if directory.completed_report:
            return output_directory / WEIGHTS_FILE_NAME
        cache_directory = output_directory / CACHE_DIRECTORY_NAME
        descriptor_cache = DescriptorCache(cache_directory, config.descriptors, device, backbone_directory)
        with create_worker_pool(get_cpu_count()) as pool:
            trainer = DetectorTrainer(
                stage_directory=cache_directory / hash_config(run_config),
                descriptor_cache=descriptor_cache,
                samples=training_samples,
                class_names=class_names,
                feature_specs=config.feature_specs,
                config=config,
                pool=pool,
                progress=progress,
            )
            model = _train_model(trainer, held_out_samples)
        with directory.create_file(WEIGHTS_FILE_NAME) as temporary_path:
            save_detector_model(model, temporary_path)
        store_statistics = trainer.get_store_statistics()
        directory.mark_complete({"device": device, "classes": class_names, "store": store_statistics})
    return output_directory / WEIGHTS_FILE_NAME


def _train_model(trainer: DetectorTrainer, held_out_samples: Sequence[VocSample]) -> DetectorModel:
    vocabularies = trainer.vocabularies
    (classifier,) = trainer.train_classifiers([trainer.feature_specs])
    regressor_specs = [spec for spec in trainer.feature_specs if spec.region in REGRESSOR_REGIONS]
    regressor = trainer.train_regressor(regressor_specs)

    def detect_in_sample(sample: VocSample) -> ScoredBoxes:
        feature_map, windows_xyxy = trainer.descriptor_cache.encode_image(sample.image_path, vocabularies)
        return detect_boxes(feature_map, windows_xyxy, classifier, regressor)

    boxes_per_image = trainer.map_with_progress("Context", detect_in_sample, held_out_samples)
    ground_truths = [sample.ground_truth for sample in held_out_samples]
    context_weights = fit_context_model(ground_truths, trainer.class_names, boxes_per_image)
    return DetectorModel(tuple(trainer.class_names), vocabularies, classifier, regressor, context_weights)
