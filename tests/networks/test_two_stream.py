import json

import pytest
import torch
from safetensors.torch import save_file

from movseg.errors import SetupError
from movseg.networks.keyframe.model import load_keyframe_model
from movseg.networks.two_stream import (
    AppearanceStream,
    MotionStream,
    TwoStreamModel,
    VisualMemory,
    load_two_stream,
    save_two_stream,
)
from movseg.networks.two_stream_config import BackboneSignature, MemoryConfig
from movseg.networks.weights import DEFAULT_WEIGHTS_PATH
from movseg.training.two_stream.config import read_recipe
from tests.backbones import TINY_RECIPE

SIGNATURE = BackboneSignature(channels=8, sha256="")

V1_LEVEL = {"width": 2, "kernels": [1]}
V1_CONFIG = {
    "appearance": {
        "trunk": "deeplab-v2",
        "repository": "",
        "side": 48,
        "rates": [1],
        "context": 2,
        "width": 2,
    },
    "pretrained": {"channels": 2, "sha256": ""},
    "motion": {
        "inputs": ["angle"],
        "side": 48,
        "layout": {"encoder": [V1_LEVEL, V1_LEVEL], "decoder": [V1_LEVEL], "full_size_stem": False},
    },
    "memory": {"streams": ["appearance", "motion"], "state": 2, "kernel": 1, "directions": 2},
}
STATISTICS_SHAPES = {"running_mean": (2,), "running_var": (2,), "num_batches_tracked": ()}
BATCH_NORM_SHAPES = {"weight": (2,), "bias": (2,), **STATISTICS_SHAPES}
GATE_SHAPES = {"weight": (2, 5, 1, 1), "bias": (2,)}
HEAD_SHAPES = {"weight": (1, 2, 1, 1), "bias": (1,)}
V1_MODULES = [
    # The version 1 name, the current name if it differs, and the tensor shapes.
    ("appearance.reduce.0.branches.0", "appearance.projection.0.branches.0", {"weight": (2, 2, 3, 3)}),
    ("appearance.reduce.0.settle.0", "appearance.projection.0.norm_activation.0", BATCH_NORM_SHAPES),
    ("appearance.reduce.1.0", "appearance.projection.1.0", {"weight": (2, 2, 1, 1)}),
    ("appearance.reduce.1.1", "appearance.projection.1.1", BATCH_NORM_SHAPES),
    ("appearance.score", "appearance.logit_head", HEAD_SHAPES),
    ("motion.balance", "motion.input_norm", STATISTICS_SHAPES),
    ("motion.mpnet.encoder.0.0.0", None, {"weight": (2, 2, 1, 1)}),
    ("motion.mpnet.encoder.0.0.1", None, BATCH_NORM_SHAPES),
    ("motion.mpnet.encoder.1.0.0", None, {"weight": (2, 2, 1, 1)}),
    ("motion.mpnet.encoder.1.0.1", None, BATCH_NORM_SHAPES),
    ("motion.mpnet.decoder.0.0", None, {"weight": (2, 4, 1, 1)}),
    ("motion.mpnet.decoder.0.1", None, BATCH_NORM_SHAPES),
    ("motion.score", "motion.logit_head", HEAD_SHAPES),
    ("memory.gru.w_z", "memory.gru.update_gate", GATE_SHAPES),
    ("memory.gru.w_r", "memory.gru.reset_gate", GATE_SHAPES),
    ("memory.gru.w_h", "memory.gru.candidate", GATE_SHAPES),
    ("memory.fuse", "memory.fusion", {"weight": (2, 4, 3, 3), "bias": (2,)}),
    ("memory.score", "memory.logit_head", HEAD_SHAPES),
]


def test_published_mpnet_has_published_parameter_count_and_output_stride():
    with torch.device("meta"):
        stream = MotionStream(read_recipe("paper").motion.network)
        assert stream(torch.empty(2, 2, 232, 424)).shape == (2, 1, 116, 212)
    assert sum(parameter.numel() for parameter in stream.parameters()) == pytest.approx(10.8e6, rel=0.01)
    assert stream.config.mpnet.stride == 2


@pytest.mark.parametrize("recipe_name", ["paper", "deeplab-v1", "dinov2"])
def test_published_memory_has_129_input_channels_and_7x7_kernels(recipe_name):
    recipe = read_recipe(recipe_name)
    with torch.device("meta"):
        appearance = AppearanceStream(recipe.appearance.network, SIGNATURE)
        model = TwoStreamModel(appearance, MotionStream(recipe.motion.network), recipe.memory.network)
        outputs = [appearance.projection(torch.empty(2, 8, 60, 107)), torch.empty(2, 1, 136, 240)]
        assert model.join_streams(outputs).shape == (2, 128 + 1, 60, 107)
    assert model.memory.gru.update_gate.weight.shape == (64, 128 + 1 + 64, 7, 7)


@pytest.mark.parametrize(
    ("direction_count", "expected_indices"), [(0, [2]), (1, [2, 3, 4]), (2, [0, 1, 2, 3, 4])]
)
def test_memory_propagates_change_only_in_its_directions(direction_count, expected_indices):
    torch.manual_seed(0)
    memory = VisualMemory(MemoryConfig(streams=["motion"], state=8, kernel=3, directions=direction_count), 3)
    inputs = torch.randn(5, 3, 6, 6)
    perturbed = inputs.clone()
    perturbed[2] += 1
    is_affected = (memory(inputs) != memory(perturbed)).flatten(1).any(1)
    assert is_affected.nonzero().ravel().tolist() == expected_indices


@pytest.mark.parametrize(
    "names",
    [
        ["appearance"],
        ["motion"],
        ["appearance", "memory_config"],
        ["motion", "memory_config"],
        ["appearance", "motion", "memory_config"],
    ],
)
def test_weights_round_trip_for_each_combination_of_networks(tmp_path, names):
    arguments = {
        "appearance": AppearanceStream(TINY_RECIPE.appearance.network, SIGNATURE),
        "motion": MotionStream(TINY_RECIPE.motion.network),
        "memory_config": TINY_RECIPE.memory.network,
    }
    saved = TwoStreamModel(**{name: arguments[name] for name in names})
    save_two_stream(saved, tmp_path / "weights")
    loaded = load_two_stream(tmp_path / "weights")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
    assert [child.config for child in loaded.children()] == [child.config for child in saved.children()]


def test_version_1_weights_migrate_every_tensor(tmp_path):
    v1_tensors, expected = {}, {}
    for v1_name, name, shapes in V1_MODULES:
        for key, shape in shapes.items():
            tensor = torch.full(shape, len(v1_tensors), dtype=torch.float32 if shape else torch.int64)
            v1_tensors[f"{v1_name}.{key}"] = expected[f"{name or v1_name}.{key}"] = tensor
    header = {"format_version": 1, "two_stream": V1_CONFIG}
    save_file(v1_tensors, tmp_path / "weights", {"movseg": json.dumps(header)})
    torch.testing.assert_close(dict(load_two_stream(tmp_path / "weights").state_dict()), expected)


def test_loaders_reject_weights_of_other_model_type(tmp_path):
    save_two_stream(TwoStreamModel(motion=MotionStream(TINY_RECIPE.motion.network)), tmp_path / "weights")
    with pytest.raises(SetupError, match="got two_stream weights"):
        load_keyframe_model(tmp_path / "weights")
    with pytest.raises(SetupError, match="got keyframe weights"):
        load_two_stream(DEFAULT_WEIGHTS_PATH)
