"""The stages of detector training. Each caches its result on disk, so an interrupted run resumes."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from movseg.concurrency import get_cpu_count, map_bounded
from movseg.datasets.voc import VocSample
from movseg.detection.feature_spec import DescriptorName, FeatureSpec
from movseg.detection.fisher import LinearModel, Vocabulary
from movseg.progress import ProgressFactory
from movseg.storage.hashing import compute_input_fingerprint, hash_config
from movseg.training.cache import RECORD_SUFFIX, Arrays, load_or_compute
from movseg.training.detector.config import DetectorTrainingConfig
from movseg.training.detector.descriptor_cache import DescriptorCache
from movseg.training.detector.feature_store import ProductQuantizer, QuantizedFeatureStore, WindowFeatures
from movseg.training.detector.sampling import (
    WindowTargets,
    compute_targets,
    mine_hard_negatives,
    sample_windows,
)
from movseg.training.detector.solvers import BatchSource, fit_regressors, fit_svms, fit_vocabulary

VOCABULARY_IMAGE_COUNT = 300
VOCABULARY_DESCRIPTOR_COUNT = 30_000
QUANTIZER_IMAGE_COUNT = 100
QUANTIZER_VECTOR_COUNT = 3_000
REGRESSOR_EPOCH_FACTOR = 2

T = TypeVar("T")
U = TypeVar("U")


def hash_samples(samples: Sequence[VocSample]) -> str:
    """Return a hash that changes with any image or annotation. It is stored as `data` in report.json."""
    entries = [
        (
            compute_input_fingerprint(sample.image_path),
            sample.ground_truth.class_names.tolist(),
            sample.ground_truth.boxes_xyxy.tolist(),
            sample.ground_truth.is_difficult.tolist(),
        )
        for sample in samples
    ]
    return hash_config((entries,))


@dataclass(kw_only=True)
class DetectorTrainer:
    """Fits the vocabularies and linear models of a detector.

    Attributes:
        stage_directory: Cache of the stages' results. It must be specific to `samples`, `feature_specs`
            and `config`.
        feature_specs: Every feature block that any requested model uses.
    """

    stage_directory: Path
    descriptor_cache: DescriptorCache
    samples: Sequence[VocSample]
    class_names: Sequence[str]
    feature_specs: Sequence[FeatureSpec]
    config: DetectorTrainingConfig
    pool: Executor
    progress: ProgressFactory

    @cached_property
    def vocabularies(self) -> Mapping[DescriptorName, Vocabulary]:
        """The vocabulary of each descriptor, fitted on first access."""
        return {
            name: Vocabulary(**self._run_stage(f"vocabulary-{name}", partial(self._fit_vocabulary, name)))
            for name in self.config.descriptors
        }

    def train_classifiers(self, feature_sets: Sequence[Sequence[FeatureSpec]]) -> list[LinearModel]:
        """Return SVMs for each feature set. The last set mines the hard negatives, which all sets share."""
        solve = partial(
            fit_svms,
            class_count=len(self.class_names),
            epoch_count=self.config.epoch_count,
            weight_decay=self.config.weight_decay,
        )

        def train_svms(set_index: int, round_index: int) -> LinearModel:
            stage_name = f"svms-{set_index}-{round_index}"
            return self._train_linear_model(stage_name, feature_sets[set_index], round_index, solve)

        final_round_index = self.config.mining_round_count
        self._store_windows(0, None)
        for round_index in range(final_round_index):
            self._store_windows(round_index + 1, train_svms(len(feature_sets) - 1, round_index))
        return [train_svms(set_index, final_round_index) for set_index in range(len(feature_sets))]

    def train_regressor(self, specs: Sequence[FeatureSpec]) -> LinearModel:
        """Return box regressors, fitted to the windows that `train_classifiers` has stored."""
        epoch_count = REGRESSOR_EPOCH_FACTOR * self.config.epoch_count
        solve = partial(fit_regressors, class_count=len(self.class_names), epoch_count=epoch_count)
        final_round_index = self.config.mining_round_count
        return self._train_linear_model("regressors", specs, final_round_index, solve, regression_only=True)

    def get_store_statistics(self) -> dict[str, float]:
        """Return the size and quantization error of the windows that `train_classifiers` has stored."""
        return self._store.get_statistics(self._list_record_names(self.config.mining_round_count))

    def map_with_progress(self, description: str, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Apply `function` to `items` in the pool, and return the results in order."""
        results = []
        with self.progress(description, len(items)) as on_progress:
            for result in map_bounded(function, items, self.pool, 2 * get_cpu_count()):
                results.append(result)
                on_progress()
        return results

    @cached_property
    def _store(self) -> QuantizedFeatureStore:
        centroids = self._run_stage("quantizers", partial(self._fit_quantizers, self.vocabularies))
        quantizers = {spec: ProductQuantizer(centroids[spec.key]) for spec in self.feature_specs}
        return QuantizedFeatureStore(self.stage_directory / "store", quantizers)

    def _fit_vocabulary(self, name: DescriptorName) -> Arrays:
        image_indices = self._sample_image_indices(VOCABULARY_IMAGE_COUNT)
        descriptors_per_image = VOCABULARY_DESCRIPTOR_COUNT // len(image_indices)

        def sample_descriptors(image_index: int) -> np.ndarray:
            descriptors = self.descriptor_cache.load_descriptors(name, self.samples[image_index].image_path)
            return _sample_vectors(descriptors, descriptors_per_image, seed=image_index)

        sampled = self.map_with_progress(f"Vocabulary: {name}", sample_descriptors, image_indices)
        config = self.config
        return vars(fit_vocabulary(np.concatenate(sampled), config.pca_dimensions, config.gaussian_count))

    def _fit_quantizers(self, vocabularies: Mapping[DescriptorName, Vocabulary]) -> Arrays:
        image_indices = self._sample_image_indices(QUANTIZER_IMAGE_COUNT)
        vectors_per_image = QUANTIZER_VECTOR_COUNT // len(image_indices)

        def sample_features(image_index: int) -> dict[FeatureSpec, np.ndarray]:
            features, _ = self._compute_examples(vocabularies, image_index, None)
            return {
                spec: _sample_vectors(block, vectors_per_image, seed=image_index)
                for spec, block in features.items()
            }

        features_per_image = self.map_with_progress("Quantizers", sample_features, image_indices)
        centroids = {}
        for spec in self.feature_specs:
            vectors = np.vstack([features[spec] for features in features_per_image])
            centroids[spec.key] = ProductQuantizer.fit(vectors, self.config.subvector_length).centroids
        return centroids

    def _store_windows(self, round_index: int, mining_model: LinearModel | None) -> None:
        # The cached properties are evaluated here, because they use the pool and must not run inside it.
        store, vocabularies = self._store, self.vocabularies

        def add_record(image_index: int) -> None:
            compute_examples = partial(self._compute_examples, vocabularies, image_index, mining_model)
            store.add_record(_format_record_name(round_index, image_index), compute_examples)

        description = f"Hard negatives, round {round_index}" if mining_model else "Encoding"
        self.map_with_progress(description, add_record, range(len(self.samples)))

    def _compute_examples(
        self,
        vocabularies: Mapping[DescriptorName, Vocabulary],
        image_index: int,
        mining_model: LinearModel | None,
    ) -> tuple[WindowFeatures, WindowTargets]:
        """Encode an image's hard negatives for `mining_model`, or its initial windows if that is None."""
        sample = self.samples[image_index]
        ground_truth = sample.ground_truth
        feature_map, proposals_xyxy = self.descriptor_cache.encode_image(sample.image_path, vocabularies)
        if mining_model:
            (margins,) = feature_map.score_windows([mining_model], proposals_xyxy)
            windows_xyxy = mine_hard_negatives(ground_truth, self.class_names, proposals_xyxy, margins)
        else:
            windows_xyxy = sample_windows(ground_truth, proposals_xyxy, np.random.default_rng(image_index))
        features = feature_map.encode_windows(self.feature_specs, windows_xyxy)
        return features, compute_targets(ground_truth, self.class_names, windows_xyxy)

    def _train_linear_model(
        self,
        stage_name: str,
        specs: Sequence[FeatureSpec],
        last_round_index: int,
        solve: Callable[[BatchSource], tuple[np.ndarray, np.ndarray]],
        *,
        regression_only: bool = False,
    ) -> LinearModel:
        def fit_parameters() -> Arrays:
            record_names = self._list_record_names(last_round_index)
            rng = np.random.default_rng(0)
            iter_batches = partial(
                self._store.iter_batches, specs, record_names, rng, regression_only=regression_only
            )
            with self.progress(f"Solving: {stage_name}", 1):
                weights, bias = solve(iter_batches)
            return {"weights": weights, "bias": bias}

        parameters = self._run_stage(stage_name, fit_parameters)
        block_ends = np.cumsum([self._store.get_feature_length(spec) for spec in specs])
        weight_blocks = np.split(parameters["weights"], block_ends[:-1])
        return LinearModel(dict(zip(specs, weight_blocks, strict=True)), parameters["bias"])

    def _run_stage(self, stage_name: str, compute: Callable[[], Arrays]) -> Arrays:
        return load_or_compute(self.stage_directory / f"{stage_name}{RECORD_SUFFIX}", compute)

    def _list_record_names(self, last_round_index: int) -> list[str]:
        return [
            _format_record_name(round_index, image_index)
            for round_index in range(last_round_index + 1)
            for image_index in range(len(self.samples))
        ]

    def _sample_image_indices(self, max_count: int) -> range:
        """Return at most `max_count` evenly spaced indices."""
        return range(0, len(self.samples), math.ceil(len(self.samples) / max_count))


def _format_record_name(round_index: int, image_index: int) -> str:
    return f"{round_index}-{image_index}"


def _sample_vectors(vectors: np.ndarray, max_count: int, seed: int) -> np.ndarray:
    """Return up to `max_count` of the (..., length) vectors, without replacement, as (M, length)."""
    vectors = vectors.reshape(-1, vectors.shape[-1])
    return vectors[np.random.default_rng(seed).permutation(len(vectors))[:max_count]]
