import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from movseg.detection.feature_spec import FeatureSpec
from movseg.detection.model import load_detector_model, save_detector_model
from movseg.errors import SetupError
from movseg.networks.weights import DEFAULT_DETECTOR_PATH

V1_HEADER = {
    "format_version": 1,
    "classes": ["cat", "dog"],
    "classifier": [
        ["sift", "W", 2, "object"],
        ["sift", "R", 1, "cell"],
        ["colour", "M", 1, "cell"],
        ["colour", "F", 1, "cell"],
    ],
    "regressor": [["sift", "R", 1, "cell"]],
}
V1_TENSOR_NAMES = [
    "context",
    *("sift.centre", "sift.axes", "sift.pi", "sift.mu", "sift.sigma"),
    *("colour.centre", "colour.axes", "colour.pi", "colour.mu", "colour.sigma"),
    "classifier.bias",
    "classifier.sift-W-2-object",
    "classifier.sift-R-1-cell",
    "classifier.colour-M-1-cell",
    "classifier.colour-F-1-cell",
    "regressor.bias",
    "regressor.sift-R-1-cell",
]


def write_v1_file(path, tensor_names=V1_TENSOR_NAMES):
    """Each tensor holds its own index in `tensor_names`."""
    tensors = {name: np.array([index], np.float16) for index, name in enumerate(tensor_names)}
    save_file(tensors, path, {"movseg_detector": json.dumps(V1_HEADER)})
    return path


def assert_matches_v1_file(model):
    def get_v1_name(tensor):
        assert tensor.dtype == np.float32
        return V1_TENSOR_NAMES[int(tensor.item())]

    assert model.class_names == ("cat", "dog")
    assert get_v1_name(model.context_weights) == "context"
    assert list(model.vocabularies) == ["sift", "colour"]
    for descriptor, vocabulary in model.vocabularies.items():
        assert {name: get_v1_name(tensor) for name, tensor in vars(vocabulary).items()} == {
            "pca_mean": f"{descriptor}.centre",
            "pca_components": f"{descriptor}.axes",
            "mixture_weights": f"{descriptor}.pi",
            "means": f"{descriptor}.mu",
            "standard_deviations": f"{descriptor}.sigma",
        }
    assert [(spec, get_v1_name(tensor)) for spec, tensor in model.classifier.weights.items()] == [
        (FeatureSpec("sift", "window", 2, "object"), "classifier.sift-W-2-object"),
        (FeatureSpec("sift", "rings"), "classifier.sift-R-1-cell"),
        (FeatureSpec("colour", "mask"), "classifier.colour-M-1-cell"),
        (FeatureSpec("colour", "full_image"), "classifier.colour-F-1-cell"),
    ]
    assert [(spec, get_v1_name(tensor)) for spec, tensor in model.regressor.weights.items()] == [
        (FeatureSpec("sift", "rings"), "regressor.sift-R-1-cell")
    ]
    assert get_v1_name(model.classifier.bias) == "classifier.bias"
    assert get_v1_name(model.regressor.bias) == "regressor.bias"


def test_load_detector_model_migrates_every_version_1_key(tmp_path):
    assert_matches_v1_file(load_detector_model(write_v1_file(tmp_path / "v1.safetensors")))


def test_save_detector_model_writes_version_2_that_loads_unchanged(tmp_path):
    path = tmp_path / "v2.safetensors"
    save_detector_model(load_detector_model(write_v1_file(tmp_path / "v1.safetensors")), path)
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["movseg"])
    assert (header["format_version"], header["model_type"]) == (2, "detector")
    assert_matches_v1_file(load_detector_model(path))


def test_load_detector_model_rejects_a_file_with_a_missing_tensor(tmp_path):
    path = write_v1_file(tmp_path / "v1.safetensors", V1_TENSOR_NAMES[:-1])
    with pytest.raises(SetupError, match="not a complete"):
        load_detector_model(path)


def test_shipped_detector_has_20_classes_and_10240_features():
    model = load_detector_model(DEFAULT_DETECTOR_PATH)
    assert len(model.class_names) == 20
    assert np.vstack(list(model.classifier.weights.values())).shape == (10240, 20)
