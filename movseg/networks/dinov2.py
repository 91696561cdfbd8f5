"""DINOv2-small (Oquab et al., 2023), the backbone of the appearance stream.

It is implemented here because importing transformers takes longer than segmenting a short clip.
Attribute names follow the reference implementation.
"""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.config import BACKBONE_CHANNELS, BACKBONE_LAYERS, FEATURE_QUANTIZATION_SCALE, PATCH_SIZE
from movseg.networks.layers import IMAGENET_MEAN, IMAGENET_STD, apply_attention, map_to_tokens, tokens_to_map
from movseg.networks.state_dict import StateDictView, build_linear

HEAD_COUNT = 6
INT8_MAX = 127
MID_GRAY_LEVEL = 128
EXAMPLE_HEIGHT, EXAMPLE_WIDTH = 10, 14
"""Patch grid of the inputs that the ONNX export traces."""


class Block(nn.Module):
    """A pre-norm transformer block, with each LayerScale folded into the linear layer before it."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        self.norm1 = weights.load_layer_norm("norm1")
        self.query = weights.load_linear("attention.attention.query")
        self.key = weights.load_linear("attention.attention.key")
        self.value = weights.load_linear("attention.attention.value")
        self.proj = _fuse_layer_scale(weights, "attention.output.dense", "layer_scale1")
        self.norm2 = weights.load_layer_norm("norm2")
        self.fc1 = weights.load_linear("mlp.fc1")
        self.fc2 = _fuse_layer_scale(weights, "mlp.fc2", "layer_scale2")

    def forward(self, x: Tensor) -> Tensor:
        """Transform (N, tokens, 384) tokens."""
        normalized = self.norm1(x)
        query, key, value = self.query(normalized), self.key(normalized), self.value(normalized)
        x = x + self.proj(apply_attention(query, key, value, HEAD_COUNT))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class Dinov2(nn.Module):
    """The vision transformer, loaded from a safetensors file in the transformers layout."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        weights = StateDictView(load_file(path))
        self.patch_embed = _load_patch_embedding(weights)
        cls_position = weights["embeddings.position_embeddings"][:, :1]
        self.cls_token = nn.Buffer(weights["embeddings.cls_token"] + cls_position)
        self.blocks = nn.ModuleList(
            Block(weights / f"encoder.layer.{index}") for index in range(BACKBONE_LAYERS[-1])
        )
        self.norm = weights.load_layer_norm("layernorm")

    def forward(self, image: Tensor, position_embeddings: Tensor, *, quantize: bool = True) -> Tensor:
        """Return the quantized patch features of the blocks in `BACKBONE_LAYERS`.

        Args:
            image: (N, 14h, 14w, 3) uint8 RGB.
            position_embeddings: (N, h·w, 384) float32, interpolated to the patch grid.
            quantize: False returns the standardized features themselves, for training.

        Returns:
            (N, 1152, h, w) int8. Each block's 384 channels are standardized per patch and
            multiplied by `FEATURE_QUANTIZATION_SCALE`.
        """
        patches = self.patch_embed((image.float() - MID_GRAY_LEVEL).permute(0, 3, 1, 2))
        cls_token = self.cls_token.expand(image.shape[0], -1, -1)
        x = torch.cat([cls_token, map_to_tokens(patches) + position_embeddings], 1)
        layer_features = []
        for depth, block in enumerate(self.blocks, 1):
            x = block(x)
            if depth in BACKBONE_LAYERS:
                layer_features.append(F.layer_norm(self.norm(x[:, 1:]), (BACKBONE_CHANNELS,)))
        features = torch.cat(layer_features, 2)
        return tokens_to_map(quantize_features(features) if quantize else features, patches)


def quantize_features(features: Tensor) -> Tensor:
    """Convert standardized features to int8 in steps of 1 / `FEATURE_QUANTIZATION_SCALE`."""
    return (FEATURE_QUANTIZATION_SCALE * features).round().clamp(-INT8_MAX, INT8_MAX).to(torch.int8)


def load_modules(path: Path) -> dict[str, nn.Module]:
    """Return the backbone under its runtime module name."""
    return {"backbone": Dinov2(path).eval()}


def make_example_inputs(modules: Mapping[str, nn.Module]) -> dict[str, tuple[Tensor, ...]]:
    """Return the inputs with which the ONNX export traces each of `modules`."""
    image = torch.zeros(1, PATCH_SIZE * EXAMPLE_HEIGHT, PATCH_SIZE * EXAMPLE_WIDTH, 3, dtype=torch.uint8)
    position_embeddings = torch.zeros(1, EXAMPLE_HEIGHT * EXAMPLE_WIDTH, BACKBONE_CHANNELS)
    return {"backbone": (image, position_embeddings)}


@torch.no_grad()
def _load_patch_embedding(weights: StateDictView) -> nn.Conv2d:
    """Fold ImageNet normalization into the convolution, whose input becomes `image - MID_GRAY_LEVEL`."""
    layer = weights.load_conv("embeddings.patch_embeddings.projection", stride=PATCH_SIZE)
    mean, std = 255 * torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    layer.weight = nn.Parameter(layer.weight / std)
    layer.bias = nn.Parameter(layer.bias + (layer.weight * (MID_GRAY_LEVEL - mean)).sum((1, 2, 3)))
    return layer


def _fuse_layer_scale(weights: StateDictView, linear_name: str, scale_name: str) -> nn.Linear:
    weight, bias = weights.get_weight_and_bias(linear_name)
    scale = weights[f"{scale_name}.lambda1"]
    return build_linear(scale[:, None] * weight, scale * bias)
