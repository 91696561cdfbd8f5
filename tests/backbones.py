"""Narrow VGG and ResNet files with random weights and the published tensor names, and a recipe for them."""

import torch
from safetensors.torch import save_file

from movseg.networks.deeplab import VGG_STAGE_INDICES
from movseg.training.two_stream.config import read_recipe

CHANNELS = 8

TINY_RECIPE = read_recipe("small").apply_overrides(
    {
        "appearance": {"network": {"trunk": "deeplab-v2", "rates": [1, 2]}},
        "memory": {"training": {"batch": 4}},
    }
)
"""Uses the backbone of `write_resnet`."""


def write_vgg(directory):
    torch.manual_seed(0)
    tensors = {}
    for index in sum(VGG_STAGE_INDICES, ()):
        tensors[f"features.{index}.weight"] = _make_kernel(CHANNELS if index else 3, 3)
        tensors[f"features.{index}.bias"] = torch.full((CHANNELS,), 0.1)
    return _save_tensors(tensors, directory)


def write_resnet(directory, depths=(1, 1, 2, 1), kernel_sizes=(1, 3, 1), seed=0):
    """`kernel_sizes` are those of one block: (3, 3) is a basic block, and the default is a bottleneck."""
    torch.manual_seed(seed)
    tensors = {}

    def add_layer(name, in_channels, kernel_size):
        tensors[f"{name}.convolution.weight"] = _make_kernel(in_channels, kernel_size)
        for key, mean in {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}.items():
            tensors[f"{name}.normalization.{key}"] = mean + 0.1 * torch.randn(CHANNELS)

    add_layer("resnet.embedder.embedder", 3, 7)
    for stage_index, depth in enumerate(depths):
        for block_index in range(depth):
            name = f"resnet.encoder.stages.{stage_index}.layers.{block_index}"
            for layer_index, kernel_size in enumerate(kernel_sizes):
                add_layer(f"{name}.layer.{layer_index}", CHANNELS, kernel_size)
            if stage_index > 0 and block_index == 0:
                add_layer(f"{name}.shortcut", CHANNELS, 1)
    return _save_tensors(tensors, directory)


def _make_kernel(in_channels, kernel_size):
    return torch.nn.init.kaiming_normal_(torch.empty(CHANNELS, in_channels, kernel_size, kernel_size))


def _save_tensors(tensors, directory):
    directory.mkdir(parents=True, exist_ok=True)
    save_file(tensors, directory / "model.safetensors")
    return directory
