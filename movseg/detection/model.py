"""The parameters of a trained detector, and their layout in a weights file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from movseg.detection.feature_spec import DescriptorName, FeatureSpec, Region
from movseg.detection.fisher import LinearModel, Vocabulary
from movseg.networks.weights import (
    Config,
    Tensors,
    WeightsFormat,
    load_weights,
    rename_prefixes,
    save_weights,
)

_V1_REGIONS: dict[str, Region] = {"W": "window", "M": "mask", "F": "full_image", "R": "rings"}
_V1_VOCABULARY_TENSORS = {
    "centre": "pca_mean",
    "axes": "pca_components",
    "pi": "mixture_weights",
    "mu": "means",
    "sigma": "standard_deviations",
}


@dataclass(frozen=True)
class DetectorModel:
    """All trained parameters of a detector.

    Attributes:
        class_names: The name of each class id.
        vocabularies: The PCA and Gaussian mixture of each descriptor.
        classifier: One linear SVM per class.
        regressor: Four box deltas per class.
        context_weights: (classes, context features) weights for `rescore_with_context`.
    """

    class_names: tuple[str, ...]
    vocabularies: Mapping[DescriptorName, Vocabulary]
    classifier: LinearModel
    regressor: LinearModel
    context_weights: np.ndarray


def save_detector_model(model: DetectorModel, path: Path) -> None:
    """Write `model` in the current format version. The linear models' weights are stored as float16."""
    config: Config = {"class_names": model.class_names}
    tensors = {"context_weights": model.context_weights}
    for descriptor, vocabulary in model.vocabularies.items():
        tensors |= {f"{descriptor}.{name}": array for name, array in vars(vocabulary).items()}
    for name, linear_model in (("classifier", model.classifier), ("regressor", model.regressor)):
        config[name] = [asdict(spec) for spec in linear_model.weights]
        tensors[f"{name}.bias"] = linear_model.bias
        for spec, weights in linear_model.weights.items():
            tensors[f"{name}.{spec.key}"] = weights.astype(np.float16)
    save_weights(path, DETECTOR_FORMAT, config, tensors)


def load_detector_model(path: Path) -> DetectorModel:
    """Read a detector of any supported format version, as float32.

    Raises:
        SetupError: If the file is unreadable, incomplete, too new or holds another type of model.
    """
    return load_weights(path, DETECTOR_FORMAT, _build_model)


def _build_model(config: Config, tensors: Tensors) -> DetectorModel:
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}

    def build_linear_model(name: str) -> LinearModel:
        specs = [FeatureSpec(**spec_fields) for spec_fields in config[name]]
        return LinearModel({spec: tensors[f"{name}.{spec.key}"] for spec in specs}, tensors[f"{name}.bias"])

    def build_vocabulary(descriptor: DescriptorName) -> Vocabulary:
        return Vocabulary(*(tensors[f"{descriptor}.{field.name}"] for field in fields(Vocabulary)))

    classifier = build_linear_model("classifier")
    descriptors = dict.fromkeys(spec.descriptor for spec in classifier.weights)
    return DetectorModel(
        class_names=tuple(config["class_names"]),
        vocabularies={descriptor: build_vocabulary(descriptor) for descriptor in descriptors},
        classifier=classifier,
        regressor=build_linear_model("regressor"),
        context_weights=tensors["context_weights"],
    )


def _migrate_v1(v1_config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Version 1 stores a feature spec as a list, with a one-letter region."""
    config = {"class_names": v1_config["classes"]}
    new_names = {"context": "context_weights"}
    for model_name in ("classifier", "regressor"):
        config[model_name] = []
        for descriptor, region_letter, pyramid_size, normalization in v1_config[model_name]:
            spec = FeatureSpec(descriptor, _V1_REGIONS[region_letter], pyramid_size, normalization)
            config[model_name].append(asdict(spec))
            v1_key = f"{descriptor}-{region_letter}-{pyramid_size}-{normalization}"
            new_names[f"{model_name}.{v1_key}"] = f"{model_name}.{spec.key}"
            for v1_name, name in _V1_VOCABULARY_TENSORS.items():
                new_names[f"{descriptor}.{v1_name}"] = f"{descriptor}.{name}"
    return config, rename_prefixes(tensors, new_names)


DETECTOR_FORMAT = WeightsFormat("detector", _migrate_v1)
