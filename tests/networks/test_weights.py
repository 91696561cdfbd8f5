import hashlib
import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save, save_file

from movseg.errors import SetupError
from movseg.networks.keyframe.model import load_keyframe_model
from movseg.networks.weights import (
    DEFAULT_DETECTOR_PATH,
    DEFAULT_WEIGHTS_PATH,
    WeightsFormat,
    load_weights,
    read_model_type,
    rename_prefixes,
    save_weights,
)

TENSORS = {"old.weight": np.arange(6, dtype=np.float32).reshape(2, 3)}
V1_METADATA = {
    "keyframe": {"movseg": '{"format_version": 1, "architecture": {"size": 3}}'},
    "two_stream": {"movseg": '{"format_version": 1, "two_stream": {"size": 3}}'},
    "detector": {"movseg_detector": '{"format_version": 1, "size": 3}'},
}


def migrate_v1(config, tensors):
    return {"channels": config.pop("size"), **config}, rename_prefixes(tensors, {"old": "new"})


def read_contents(path, model_type):
    config, tensors = load_weights(path, WeightsFormat(model_type, migrate_v1), lambda *contents: contents)
    return config, {name: tensor.tolist() for name, tensor in tensors.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize("model_type", V1_METADATA)
def test_load_weights_identifies_and_migrates_version_1(path, model_type):
    save_file(TENSORS, path, V1_METADATA[model_type])
    assert read_model_type(path) == model_type
    assert read_contents(path, model_type) == ({"channels": 3}, {"new.weight": [[0, 1, 2], [3, 4, 5]]})


def test_save_weights_round_trips_scalars_and_strided_arrays_without_migration(path):
    tensors = {"old.weight": TENSORS["old.weight"].T, "scalar": np.array(2.5)}
    save_weights(path, WeightsFormat("detector", migrate_v1), {"size": 3}, tensors)
    expected = {"old.weight": [[0, 3], [1, 4], [2, 5]], "scalar": 2.5}
    assert read_contents(path, "detector") == ({"size": 3}, expected)


def test_rename_prefixes_replaces_the_longest_whole_component_prefix():
    tensors = {"a.b.c": 1, "a.bc": 2, "ab": 3, "a": 4}
    assert rename_prefixes(tensors, {"a": "x", "a.b": "y"}) == {"y.c": 1, "x.bc": 2, "ab": 3, "x": 4}


INVALID_CONTENTS = {
    "empty": b"",
    "pickle": pickle.dumps({"a": 1}),
    "truncated": DEFAULT_WEIGHTS_PATH.read_bytes()[:-9],
    "no metadata": save(TENSORS),
    "header is not an object": save(TENSORS, {"movseg": "[1]"}),
    "wrong config": save(TENSORS, V1_METADATA["keyframe"]),
    "wrong tensors": save(
        TENSORS, {"movseg": '{"format_version": 1, "architecture": {"motion": [2, 2, 2]}}'}
    ),
}


@pytest.mark.parametrize("case", INVALID_CONTENTS)
def test_load_rejects_invalid_file(path, case):
    path.write_bytes(INVALID_CONTENTS[case])
    with pytest.raises(SetupError, match="not a complete movseg weights file") as error:
        load_keyframe_model(path)
    assert error.value.path == path


def test_load_reports_the_os_error_for_a_missing_file(path):
    with pytest.raises(SetupError, match="cannot read the weights file: No such file"):
        load_keyframe_model(path)


def test_load_rejects_newer_format_version(path):
    save_file(TENSORS, path, {"movseg": json.dumps({"format_version": 99})})
    with pytest.raises(SetupError, match=r"version 99 is newer.*upgrade movseg"):
        load_keyframe_model(path)


def test_load_rejects_another_model_type():
    with pytest.raises(SetupError, match="expected keyframe weights, got detector weights"):
        load_keyframe_model(DEFAULT_DETECTOR_PATH)


def test_model_card_states_the_sha256_of_the_default_weights():
    model_card = DEFAULT_WEIGHTS_PATH.with_name("README.md").read_text()
    assert hashlib.sha256(DEFAULT_WEIGHTS_PATH.read_bytes()).hexdigest() in model_card
