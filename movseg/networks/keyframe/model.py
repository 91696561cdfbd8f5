"""The container of the keyframe model's modules, and their loading for the runtimes."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from movseg.networks.config import (
    DECODER_SCALE,
    FEATURE_CHANNELS,
    FLOW_SCALE,
    FRAME_FLOW_COUNT,
    KEYFRAME_FLOW_CHANNELS,
    KEYFRAME_FLOW_COUNT,
    MOTION_CHANNELS,
    MOTION_SCALE,
    ModelConfig,
)
from movseg.networks.keyframe.adapters import BackboneAdapters
from movseg.networks.keyframe.decoders import FrameDecoder, KeyframeDecoder
from movseg.networks.keyframe.encoder import KeyframeEncoder, TemporalAttention
from movseg.networks.keyframe.weights import BRANCHES_ABSENT_IN_V1, KEYFRAME_FORMAT, parse_model_config
from movseg.networks.layers import ConvGRU
from movseg.networks.weights import Config, Tensors, load_weights, save_module

EXAMPLE_HEIGHT, EXAMPLE_WIDTH = 10, 14
"""Patch grid of the inputs that the ONNX export traces."""


class KeyframeModel(nn.Module):
    """Holds the submodules, which run at different rates and are therefore called separately.

    The attribute names are the runtime's module names and the prefixes of the stored tensor names.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.adapters = BackboneAdapters(config.adapter_rank)
        self.encoder = KeyframeEncoder(config)
        self.temporal_attention = TemporalAttention(config)
        self.gru = ConvGRU(config.hidden_channels, config.hidden_channels, config.gru_kernel_size)
        self.keyframe_decoder = KeyframeDecoder(config)
        self.frame_decoder = FrameDecoder(config)


def save_keyframe_model(model: KeyframeModel, path: Path) -> None:
    """Write the model's config and tensors to a weights file."""
    save_module(path, KEYFRAME_FORMAT, asdict(model.config), model)


def load_keyframe_model(path: Path) -> KeyframeModel:
    """Return the model in a weights file, on the CPU and in evaluation mode.

    Raises:
        SetupError: If `path` is not a complete keyframe weights file.
    """

    def build_model(config: Config, tensors: Tensors) -> KeyframeModel:
        model = KeyframeModel(parse_model_config(config))
        state = {name: torch.tensor(array) for name, array in tensors.items()}
        if not model.config.predicts_objects:  # Version 1, or fine-tuned from it.
            for name, tensor in model.state_dict().items():
                if name.startswith(BRANCHES_ABSENT_IN_V1):
                    state.setdefault(name, torch.zeros_like(tensor))
        model.load_state_dict(state)
        return model.eval()

    return load_weights(path, KEYFRAME_FORMAT, build_model)


def load_modules(path: Path) -> dict[str, nn.Module]:
    """Return the submodules of the model in a weights file, by runtime module name."""
    return {name: module for name, module in load_keyframe_model(path).named_children() if name != "adapters"}


def make_example_inputs(modules: Mapping[str, nn.Module]) -> dict[str, tuple[Tensor, ...]]:
    """Return the inputs with which the ONNX export traces each of `modules`."""

    def make_image(scale: int, channels: int = 3) -> Tensor:
        return torch.zeros(1, scale * EXAMPLE_HEIGHT, scale * EXAMPLE_WIDTH, channels, dtype=torch.uint8)

    def make_features(channels: int, scale: int) -> Tensor:
        return torch.zeros(1, channels, scale * EXAMPLE_HEIGHT, scale * EXAMPLE_WIDTH, dtype=torch.int8)

    def make_grid(scale: int) -> Tensor:
        return torch.zeros(1, scale * EXAMPLE_HEIGHT, scale * EXAMPLE_WIDTH, 2)

    inputs: dict[str, tuple[Tensor, ...]] = {}

    def run_module(name: str, *module_inputs: Tensor) -> Tensor:
        inputs[name] = module_inputs
        return modules[name](*module_inputs)

    image, background, grid = make_image(FLOW_SCALE), make_image(FLOW_SCALE, 4), make_grid(MOTION_SCALE)
    features = make_features(FEATURE_CHANNELS, 1)[:, :, 2:, 2:]
    keyframe_motion = make_features(KEYFRAME_FLOW_COUNT * KEYFRAME_FLOW_CHANNELS, MOTION_SCALE)
    frame_motion = make_features(FRAME_FLOW_COUNT * MOTION_CHANNELS, MOTION_SCALE)
    fused, embedding, tokens, *skips = run_module("encoder", features, keyframe_motion, image)
    attended, gru_input = run_module("temporal_attention", fused, embedding, tokens)
    state = run_module("gru", gru_input, gru_input, make_grid(1))
    decoded = run_module(
        "keyframe_decoder", attended, torch.cat([state, state], 1), *skips, image, background
    )
    run_module(
        "frame_decoder", make_image(DECODER_SCALE), background, frame_motion, decoded, grid, decoded, grid
    )
    return inputs
