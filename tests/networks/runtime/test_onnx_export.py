import numpy as np
import pytest
import torch

from movseg.networks.config import BACKBONE_CHANNELS, FEATURE_CHANNELS, ModelConfig
from movseg.networks.keyframe import model
from movseg.networks.runtime.onnx_runtime import OnnxRuntime
from movseg.networks.runtime.torch_runtime import TorchRuntime
from tests.scenes import make_background

GRID_WIDTH, GRID_HEIGHT = 6, 8
"""Both differ from the traced grid, so a size that the tracer stored as a constant fails the tests."""


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "random.safetensors"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model.save_keyframe_model(model.KeyframeModel(ModelConfig()), path)
    return path


@pytest.fixture(scope="module")
def runtimes(weights_path):
    return OnnxRuntime(weights_path, None), TorchRuntime(weights_path, None, "cpu", half_precision=False)


@pytest.mark.parametrize(
    "module_name", ["encoder", "temporal_attention", "gru", "keyframe_decoder", "frame_decoder"]
)
def test_exported_module_matches_torch_on_another_grid(runtimes, weights_path, monkeypatch, module_name):
    monkeypatch.setattr(model, "EXAMPLE_WIDTH", GRID_WIDTH)
    monkeypatch.setattr(model, "EXAMPLE_HEIGHT", GRID_HEIGHT)
    with torch.no_grad():
        examples = model.make_example_inputs(model.load_modules(weights_path))[module_name]
    rng = np.random.default_rng(0)
    inputs = [
        rng.uniform(*((-1, 1) if x.is_floating_point() else (0, 127)), x.shape).astype(x.numpy().dtype)
        for x in examples
    ]
    outputs, expected_outputs = (runtime.run(module_name, *inputs) for runtime in runtimes)
    for output, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(output, expected, atol=1e-3)


def test_quantized_backbone_correlates_with_torch(runtimes):
    image = make_background((14 * GRID_WIDTH, 14 * GRID_HEIGHT))[None]
    position_embeddings = np.zeros((1, GRID_WIDTH * GRID_HEIGHT, BACKBONE_CHANNELS), np.float32)
    (features,), (expected,) = (runtime.run("backbone", image, position_embeddings) for runtime in runtimes)
    assert features.shape == (1, FEATURE_CHANNELS, GRID_HEIGHT, GRID_WIDTH)
    assert np.corrcoef(features.ravel(), np.ravel(expected))[0, 1] > 0.95
