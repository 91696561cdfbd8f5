"""SAM 2.1's image encoder: a Hiera backbone (Ryali et al., 2023) and a feature pyramid neck.

Feature maps are (N, height, width, channels) throughout this package.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.layers import ImageNetNormalize, apply_attention
from movseg.networks.sam2.config import SAM_MASK_SIZE
from movseg.networks.state_dict import StateDictView, build_linear

NECK_PREFIX = "vision_encoder.neck.convs"
WINDOW_SIZES = (8, 8, 4, 4, 12, None, 12, None, 12, None, 12, 6)
"""Side length of each block's attention windows. None is global attention. SAM was trained with
14 and 7 in the last two stages, whose weights do not depend on the window size."""
STAGE_END_INDICES = (0, 2, 9, 11)
HEAD_CHANNELS = 96
PRETRAINING_GRID_SIZE = 256
"""Side length, in patches, of the 1024-pixel input that SAM was trained on."""


class MultiScaleBlock(nn.Module):
    """A Hiera block. The first block of a stage doubles the channels and max-pools its queries."""

    def __init__(self, weights: StateDictView, window_size: int | None) -> None:
        super().__init__()
        self.window_size = window_size
        self.norm1 = weights.load_layer_norm("layer_norm1")
        # Three layers are faster in ONNX Runtime than splitting the output of one.
        qkv_weight, qkv_bias = weights.get_weight_and_bias("attn.qkv")
        self.q_proj, self.k_proj, self.v_proj = map(build_linear, qkv_weight.chunk(3), qkv_bias.chunk(3))
        self.attn_proj = weights.load_linear("attn.proj")
        self.norm2 = weights.load_layer_norm("layer_norm2")
        self.fc1 = weights.load_linear("mlp.proj_in")
        self.fc2 = weights.load_linear("mlp.proj_out")
        is_stage_start = self.attn_proj.in_features > self.q_proj.in_features
        self.projection = weights.load_linear("proj") if is_stage_start else None

    def forward(self, x: Tensor) -> Tensor:
        side_length = x.shape[1]
        window_size = self.window_size or side_length
        normalized = self.norm1(x)
        windows = _partition_windows(normalized, window_size)
        query, key, value = self.q_proj(windows), self.k_proj(windows), self.v_proj(windows)
        if self.projection:
            x = _max_pool_2x(self.projection(normalized))
            query = _max_pool_2x(query)
        head_count = x.shape[3] // HEAD_CHANNELS
        attended = apply_attention(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), head_count)
        x = x + self.attn_proj(_merge_windows(attended.view(query.shape), side_length // window_size))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class ImageEncoder(nn.Module):
    """The backbone and neck, with the mask decoder's two skip projections fused into the neck."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        hiera, neck = weights / "vision_encoder.backbone", weights / NECK_PREFIX
        self.normalize = ImageNetNormalize()
        self.patch_embed = hiera.load_conv("patch_embed.projection", stride=4, padding=3)
        # Cropping the pretraining position embedding is more accurate than downsampling it.
        pos_embed = F.interpolate(hiera["pos_embed"], PRETRAINING_GRID_SIZE, mode="bicubic")
        window_count = PRETRAINING_GRID_SIZE // hiera["pos_embed_window"].shape[-1]
        pos_embed = pos_embed + hiera["pos_embed_window"].tile(window_count, window_count)
        self.pos_embed = nn.Buffer(pos_embed[..., :SAM_MASK_SIZE, :SAM_MASK_SIZE].clone())
        self.blocks = nn.ModuleList(
            MultiScaleBlock(hiera / f"blocks.{index}", size) for index, size in enumerate(WINDOW_SIZES)
        )
        self.lateral_s3 = neck.load_linear("0")
        self.lateral_s2 = neck.load_linear("1")
        self.lateral_s1 = weights.fuse_linear_layers(f"{NECK_PREFIX}.2", "mask_decoder.conv_s1")
        self.lateral_s0 = weights.fuse_linear_layers(f"{NECK_PREFIX}.3", "mask_decoder.conv_s0")

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode (N, S, S, 3) uint8 RGB images.

        Returns:
            The (N, S/16, S/16, 256) image embedding, and the high-resolution features of stage 1,
            (N, S/8, S/8, 64), and of stage 0, (N, S/4, S/4, 32).
        """
        x = (self.patch_embed(self.normalize(image)) + self.pos_embed).permute(0, 2, 3, 1)
        stage_outputs = []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in STAGE_END_INDICES:
                stage_outputs.append(x)
        stage0, stage1, stage2, stage3 = stage_outputs
        top_down = self.lateral_s3(stage3).permute(0, 3, 1, 2)
        top_down = F.interpolate(top_down, scale_factor=2).permute(0, 2, 3, 1)
        return self.lateral_s2(stage2) + top_down, self.lateral_s1(stage1), self.lateral_s0(stage0)


def _partition_windows(x: Tensor, window_size: int) -> Tensor:
    """Stack the windows of a square feature map along the batch axis."""
    return x.unflatten(2, (-1, window_size)).unflatten(1, (-1, window_size)).transpose(2, 3).flatten(0, 2)


def _merge_windows(windows: Tensor, windows_per_row: int) -> Tensor:
    """Invert `_partition_windows`."""
    x = windows.unflatten(0, (-1, windows_per_row, windows_per_row))
    return x.transpose(2, 3).flatten(3, 4).flatten(1, 2)


def _max_pool_2x(x: Tensor) -> Tensor:
    rows = torch.maximum(x[:, ::2], x[:, 1::2])
    return torch.maximum(rows[:, :, ::2], rows[:, :, 1::2])
