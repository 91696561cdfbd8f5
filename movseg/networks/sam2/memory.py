"""SAM 2.1's memory encoder and memory attention.

A memory is a (G² + 4, 64) tensor, where G is `SAM_GRID_SIZE`: one token per grid cell, followed by the
object pointer split into four tokens.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.layers import apply_attention
from movseg.networks.sam2.config import SAM_GRID_SIZE, SAM_MEMORY_COUNT
from movseg.networks.sam2.mask_decoder import (
    TRANSFORMER_NORM_EPSILON,
    ChannelsLastConv,
    build_downsampling_block,
    build_mlp,
)
from movseg.networks.state_dict import StateDictView, build_linear

HIDDEN_CHANNELS = 256
MEMORY_CHANNELS = 64
POINTER_TOKEN_COUNT = HIDDEN_CHANNELS // MEMORY_CHANNELS
POINTER_TEMPORAL_DISTANCE = 0.3
"""Every object pointer is encoded at this fraction of SAM's maximum temporal distance."""
MASK_SCALE, MASK_BIAS = 20, -10
"""Map a binary mask to the input range of the memory encoder."""
FREQUENCY_BASE = 10_000
INPUT_POSITIONAL_ENCODING_SCALE = 0.1
DOWNSAMPLER_LAYER_COUNT = 4
FUSER_LAYER_COUNT = 2
ATTENTION_LAYER_COUNT = 4


class CXBlock(nn.Module):
    """A ConvNeXt block of the memory fuser."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        self.gamma = nn.Buffer(weights["scale"])
        self.layers = nn.Sequential(
            ChannelsLastConv(
                weights.load_conv("depthwise_conv", stride=1, padding=3, groups=HIDDEN_CHANNELS)
            ),
            weights.load_layer_norm("layer_norm"),
            weights.load_linear("pointwise_conv1"),
            nn.GELU(),
            weights.load_linear("pointwise_conv2"),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gamma * self.layers(x)


class MemoryEncoder(nn.Module):
    """Encodes an image embedding and an object's mask as a memory."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        encoder = weights / "memory_encoder"
        downsampler = encoder / "mask_downsampler"
        downsampling_blocks = [
            build_downsampling_block(downsampler / f"layers.{index}", "conv", "layer_norm", padding=1)
            for index in range(DOWNSAMPLER_LAYER_COUNT)
        ]
        self.mask_downsampler = nn.Sequential(*downsampling_blocks, downsampler.load_linear("final_conv"))
        self.pix_feat_proj = encoder.load_linear("feature_projection")
        self.fuser = nn.Sequential(
            *(CXBlock(encoder / f"memory_fuser.layers.{index}") for index in range(FUSER_LAYER_COUNT))
        )
        self.out_proj = encoder.load_linear("projection")
        self.obj_ptr_proj = build_mlp(weights / "object_pointer_proj")

    def forward(self, image_embedding: Tensor, mask: Tensor, mask_token: Tensor) -> Tensor:
        """Return (N, G² + 4, 64) memories.

        Args:
            image_embedding: (N, G, G, 256) from the image encoder.
            mask: (N, S, S) bool.
            mask_token: (N, 256) output token of the mask decoder for `mask`.
        """
        x = self.pix_feat_proj(image_embedding)
        x = x + self.mask_downsampler(MASK_SCALE * mask.float()[..., None] + MASK_BIAS)
        spatial_tokens = self.out_proj(self.fuser(x)).flatten(1, 2)
        pointer_tokens = self.obj_ptr_proj(mask_token).unflatten(1, (POINTER_TOKEN_COUNT, -1))
        return torch.cat([spatial_tokens, pointer_tokens], 1)


class RoPEAttention(nn.Module):
    """Single-head attention with rotary position embeddings."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        self.q_proj = _load_deinterleaved_linear(weights, "q_proj")
        self.k_proj = _load_deinterleaved_linear(weights, "k_proj")
        # Attention weights sum to 1, so the value projection commutes with the weighted sum.
        self.out_proj = weights.fuse_linear_layers("v_proj", "o_proj")

    def forward(
        self,
        query: Tensor,
        query_rotary_embedding: Tensor,
        key: Tensor,
        key_rotary_embedding: Tensor,
        value: Tensor,
    ) -> Tensor:
        query = _apply_rotary_embedding(self.q_proj(query), query_rotary_embedding)
        key = _apply_rotary_embedding(self.k_proj(key), key_rotary_embedding)
        return self.out_proj(apply_attention(query, key, value, head_count=1))


class MemoryAttentionLayer(nn.Module):
    """Self-attention, cross-attention to the memories, and an MLP."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        self.norm1 = weights.load_layer_norm("layer_norm1", TRANSFORMER_NORM_EPSILON)
        self.self_attn = RoPEAttention(weights / "self_attn")
        self.norm2 = weights.load_layer_norm("layer_norm2", TRANSFORMER_NORM_EPSILON)
        self.cross_attn_image = RoPEAttention(weights / "cross_attn_image")
        self.norm3 = weights.load_layer_norm("layer_norm3", TRANSFORMER_NORM_EPSILON)
        self.mlp = build_mlp(weights, ("linear1", "linear2"))

    def forward(
        self, x: Tensor, rotary_embedding: Tensor, keys: Tensor, key_rotary_embedding: Tensor, values: Tensor
    ) -> Tensor:
        normalized = self.norm1(x)
        x = x + self.self_attn(normalized, rotary_embedding, normalized, rotary_embedding, normalized)
        x = x + self.cross_attn_image(self.norm2(x), rotary_embedding, keys, key_rotary_embedding, values)
        return x + self.mlp(self.norm3(x))


class MemoryAttention(nn.Module):
    """Conditions an image embedding on `SAM_MEMORY_COUNT` memories."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            MemoryAttentionLayer(weights / f"memory_attention.layers.{index}")
            for index in range(ATTENTION_LAYER_COUNT)
        )
        self.norm = weights.load_layer_norm("memory_attention.layer_norm", TRANSFORMER_NORM_EPSILON)
        self.positional_encoding = nn.Buffer(
            INPUT_POSITIONAL_ENCODING_SCALE * _build_sine_encoding(HIDDEN_CHANNELS)
        )
        self.memory_positional_encoding = nn.Buffer(_build_memory_positional_encoding(weights))

        angles = (
            _build_grid_indices().flip(1)[..., None] * _build_frequencies(HIDDEN_CHANNELS // 4)
        ).flatten(1)
        # Object pointer tokens have angle 0, so they are not rotated.
        memory_angles = F.pad(angles, (0, 0, 0, POINTER_TOKEN_COUNT)).tile(SAM_MEMORY_COUNT, 1)
        self.rotary_embedding = nn.Buffer(torch.stack([angles.cos(), angles.sin()]))
        self.memory_rotary_embedding = nn.Buffer(torch.stack([memory_angles.cos(), memory_angles.sin()]))

    def forward(self, image_embedding: Tensor, memories: Tensor, temporal_indices: Tensor) -> Tensor:
        """Return the (N, G, G, 256) `image_embedding` conditioned on (N, 4, G² + 4, 64) `memories`.

        `temporal_indices` is (N, 4) int64; see `SAM_CONDITIONING_INDEX`.
        """
        x = image_embedding.flatten(1, 2) + self.positional_encoding
        keys = (memories + self.memory_positional_encoding[temporal_indices]).flatten(1, 2)
        values = memories.flatten(1, 2)
        for layer in self.layers:
            x = layer(x, self.rotary_embedding, keys, self.memory_rotary_embedding, values)
        return self.norm(x).view(image_embedding.shape)


def _load_deinterleaved_linear(weights: StateDictView, name: str) -> nn.Linear:
    """Order the even output channels before the odd ones: rotating halves is faster than rotating pairs."""
    order = torch.arange(HIDDEN_CHANNELS).view(-1, 2).T.flatten()
    weight, bias = weights.get_weight_and_bias(name)
    return build_linear(weight[order], bias[order])


def _apply_rotary_embedding(x: Tensor, rotary_embedding: Tensor) -> Tensor:
    real, imaginary = x.chunk(2, 2)
    cos, sin = rotary_embedding
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], 2)


def _build_grid_indices() -> Tensor:
    """Return the (row, column) of each grid cell, in row-major order."""
    indices = torch.arange(SAM_GRID_SIZE)
    return torch.cartesian_prod(indices, indices)


def _build_frequencies(count: int) -> Tensor:
    return FREQUENCY_BASE ** -(torch.arange(count) / count)


def _build_sine_encoding(channels: int) -> Tensor:
    """Return the (G², channels) sinusoidal positional encoding of the grid."""
    positions = 2 * torch.pi * (_build_grid_indices()[..., None] + 1) / SAM_GRID_SIZE
    angles = positions * _build_frequencies(channels // 4)
    return torch.stack([angles.sin(), angles.cos()], 3).flatten(1)


def _build_memory_positional_encoding(weights: StateDictView) -> Tensor:
    """Return the (7, G² + 4, 64) spatial and temporal encoding of a memory at each temporal index."""
    temporal_encoding = weights["memory_temporal_positional_encoding"][:, 0]
    spatial_encoding = _build_sine_encoding(MEMORY_CHANNELS) + temporal_encoding
    angles = POINTER_TEMPORAL_DISTANCE * _build_frequencies(HIDDEN_CHANNELS // 4).repeat_interleave(2)
    weight, bias = weights.get_weight_and_bias("temporal_positional_encoding_projection_layer")
    pointer_encoding = F.linear(torch.cat([angles.sin(), angles.cos()]), weight, bias)
    return torch.cat(
        [spatial_encoding, pointer_encoding.expand(len(spatial_encoding), POINTER_TOKEN_COUNT, -1)], 1
    )
