"""DeepLab's frozen backbones (Chen et al.): ImageNet networks with dilation in place of two strides."""

from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from movseg.networks.layers import IMAGENET_MEAN, IMAGENET_STD

VGG_STAGE_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The indices of each stage's convolutions in the VGG-16 state dict."""
VGG_STRIDED_STAGE_COUNT = 3
VGG_STAGE_DILATIONS = (1, 1, 1, 1, 2)
RESNET_STAGES = ((1, 1), (2, 1), (1, 2), (1, 4))
"""The (stride, dilation) of each stage."""
BATCH_NORM_EPSILON = 1e-5


class DilatedBackbone(nn.Module):
    """A feature extractor with an output stride of 8, including the ImageNet normalization."""

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        # Plain attributes instead of buffers, so that they stay float32 when the module is cast.
        self.mean = 255 * torch.tensor(IMAGENET_MEAN)
        self.std = 255 * torch.tensor(IMAGENET_STD)

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, 8h, 8w, 3) uint8 RGB images to (N, C, h, w) features in the parameters' dtype."""
        normalized = (images - self.mean.to(images.device)) / self.std.to(images.device)
        dtype = next(self.parameters()).dtype
        return self.layers(normalized.permute(0, 3, 1, 2).to(dtype))


class ResidualBlock(nn.Module):
    """A frozen basic or bottleneck block, built from the tensors under `prefix`.

    The first 3×3 convolution has `stride` and `input_dilation`. Later convolutions have `dilation`.
    """

    def __init__(
        self, tensors: Mapping[str, Tensor], prefix: str, *, stride: int, input_dilation: int, dilation: int
    ) -> None:
        super().__init__()
        layer_names = _list_submodules(tensors, f"{prefix}.layer")
        strided_name = next(
            name for name in layer_names if tensors[f"{name}.convolution.weight"].shape[-1] == 3
        )
        layers: list[nn.Module] = []
        for name in layer_names:
            if name == strided_name:
                conv = _fuse_conv_bn(tensors, name, stride=stride, dilation=input_dilation)
            else:
                conv = _fuse_conv_bn(tensors, name, dilation=dilation)
            layers += [conv, nn.ReLU(inplace=True)]
        self.residual = nn.Sequential(*layers[:-1])  # The last ReLU follows the addition.

        self.shortcut: nn.Module = nn.Identity()
        if f"{prefix}.shortcut.convolution.weight" in tensors:
            self.shortcut = _fuse_conv_bn(tensors, f"{prefix}.shortcut", stride=stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


def load_dilated_vgg(path: Path) -> DilatedBackbone:
    """Build DeepLab-v1's backbone from the convolutions of a VGG-16 file with timm's tensor names."""
    layers: list[nn.Module] = []
    with safe_open(path, "pt") as file:
        for stage_index, layer_indices in enumerate(VGG_STAGE_INDICES):
            for layer_index in layer_indices:
                weight = file.get_tensor(f"features.{layer_index}.weight")
                bias = file.get_tensor(f"features.{layer_index}.bias")
                conv = _build_frozen_conv(weight, bias, stride=1, dilation=VGG_STAGE_DILATIONS[stage_index])
                layers += [conv, nn.ReLU(inplace=True)]
            is_strided = stage_index < VGG_STRIDED_STAGE_COUNT
            layers.append(nn.MaxPool2d(2) if is_strided else nn.MaxPool2d(3, stride=1, padding=1))
    return DilatedBackbone(layers)


def load_dilated_resnet(path: Path) -> DilatedBackbone:
    """Build DeepLab-v2's backbone from a ResNet file of any depth with the tensor names of transformers."""
    tensors = load_file(path)
    stem = _fuse_conv_bn(tensors, "resnet.embedder.embedder", stride=2)
    layers: list[nn.Module] = [stem, nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1)]
    input_dilation = 1
    for stage_index, (stride, dilation) in enumerate(RESNET_STAGES):
        first_name, *later_names = _list_submodules(tensors, f"resnet.encoder.stages.{stage_index}.layers")
        layers.append(
            ResidualBlock(
                tensors, first_name, stride=stride, input_dilation=input_dilation, dilation=dilation
            )
        )
        for name in later_names:
            layers.append(ResidualBlock(tensors, name, stride=1, input_dilation=dilation, dilation=dilation))
        input_dilation = dilation
    return DilatedBackbone(layers)


def _list_submodules(tensors: Mapping[str, Tensor], prefix: str) -> list[str]:
    """Return the module names `prefix.0`, `prefix.1`, ... that exist in `tensors`."""
    names = (f"{prefix}.{index}" for index in count())
    return list(takewhile(lambda name: any(key.startswith(f"{name}.") for key in tensors), names))


def _fuse_conv_bn(
    tensors: Mapping[str, Tensor], name: str, *, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    weight, bias = fuse_conv_bn_weights(
        conv_w=tensors[f"{name}.convolution.weight"],
        conv_b=None,
        bn_rm=tensors[f"{name}.normalization.running_mean"],
        bn_rv=tensors[f"{name}.normalization.running_var"],
        bn_eps=BATCH_NORM_EPSILON,
        bn_w=tensors[f"{name}.normalization.weight"],
        bn_b=tensors[f"{name}.normalization.bias"],
    )
    return _build_frozen_conv(weight, bias, stride=stride, dilation=dilation)


def _build_frozen_conv(weight: Tensor, bias: Tensor, *, stride: int, dilation: int) -> nn.Conv2d:
    out_channels, in_channels, kernel_size, _ = weight.shape
    dilation = dilation if kernel_size > 1 else 1
    padding = dilation * (kernel_size // 2)
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, device="meta")
    conv.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return conv.requires_grad_(False)
