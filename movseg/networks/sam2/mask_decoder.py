"""SAM 2.1's prompt encoder and mask decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.layers import apply_attention
from movseg.networks.sam2.config import SAM_GRID_SIZE
from movseg.networks.state_dict import StateDictView, build_linear

HEAD_COUNT = 8
LAYER_COUNT = 2
MASK_TOKEN_COUNT = 4
OBJECT_SCORE_TOKEN_INDEX = 0
IOU_TOKEN_INDEX = 1
FIRST_MASK_TOKEN_INDEX = 2
TRANSFORMER_NORM_EPSILON = 1e-5


class ChannelsLastConv(nn.Sequential):
    """Applies a convolution to a (N, H, W, C) feature map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def build_downsampling_block(
    weights: StateDictView, conv_name: str, norm_name: str, *, padding: int = 0
) -> nn.Sequential:
    """Return a stride-2 convolution followed by layer normalization and GELU."""
    conv = ChannelsLastConv(weights.load_conv(conv_name, stride=2, padding=padding))
    return nn.Sequential(conv, weights.load_layer_norm(norm_name), nn.GELU())


def build_mlp(
    weights: StateDictView, layer_names: tuple[str, ...] = ("proj_in", "layers.0", "proj_out")
) -> nn.Sequential:
    """Return the named linear layers with a ReLU between each pair."""
    mlp = nn.Sequential(weights.load_linear(layer_names[0]))
    for name in layer_names[1:]:
        mlp.extend([nn.ReLU(), weights.load_linear(name)])
    return mlp


class PromptEncoder(nn.Module):
    """Embeds boxes, foreground points and masks. Coordinates are (x, y) in [0, 1]."""

    def __init__(self, weights: StateDictView) -> None:
        super().__init__()
        self.gaussian_matrix = nn.Buffer(2 * torch.pi * weights["shared_embedding.positional_embedding"])
        _, foreground_embed, corner_embeds = weights["point_embed.weight"].split([1, 1, 2])
        self.foreground_embed = nn.Buffer(foreground_embed)
        self.corner_embeds = nn.Buffer(corner_embeds)
        self.not_a_point_embed = nn.Buffer(weights["not_a_point_embed.weight"])
        self.no_mask_embed = nn.Buffer(weights["no_mask_embed.weight"])
        self.mask_downscaling = nn.Sequential(
            build_downsampling_block(weights / "mask_embed", "conv1", "layer_norm1"),
            build_downsampling_block(weights / "mask_embed", "conv2", "layer_norm2"),
            weights.load_linear("mask_embed.conv3"),
        )

    def embed_boxes(self, corners: Tensor) -> Tensor:
        """Embed (N, 2, 2) top-left and bottom-right corners as (N, 2, 256)."""
        return self.encode_coordinates(corners) + self.corner_embeds

    def embed_points(self, points: Tensor) -> Tensor:
        """Embed (N, P, 2) foreground points as (N, P, 256)."""
        return self.encode_coordinates(points) + self.foreground_embed

    def encode_coordinates(self, coordinates: Tensor) -> Tensor:
        """Return (..., 256) random Fourier features of (..., 2) coordinates."""
        # A matrix multiplication would lose precision to int8 quantization or float16 autocast.
        angles = ((2 * coordinates[..., None] - 1) * self.gaussian_matrix).sum(-2)
        return torch.cat([angles.sin(), angles.cos()], -1)


class ResidualAttention(nn.Module):
    """Attention followed by a residual connection and layer normalization."""

    def __init__(self, weights: StateDictView, name: str, norm_name: str) -> None:
        super().__init__()
        self.q_proj = weights.load_linear(f"{name}.q_proj")
        self.k_proj = weights.load_linear(f"{name}.k_proj")
        self.v_proj = weights.load_linear(f"{name}.v_proj")
        self.out_proj = weights.load_linear(f"{name}.o_proj")
        self.norm = weights.load_layer_norm(norm_name, TRANSFORMER_NORM_EPSILON)

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return the attention output, without the residual connection and normalization."""
        attended = apply_attention(self.q_proj(query), self.k_proj(key), self.v_proj(value), HEAD_COUNT)
        return self.out_proj(attended)

    def forward(self, queries: Tensor, query_pe: Tensor, keys: Tensor, key_pe: Tensor) -> Tensor:
        """Update `queries` from `keys`. The positional encodings (`*_pe`) are not added to the values."""
        return self.norm(queries + self.compute_attention(queries + query_pe, keys + key_pe, keys))


class TwoWayAttentionBlock(nn.Module):
    """Updates the tokens from the image, and then the image from the tokens."""

    def __init__(self, weights: StateDictView, *, skip_first_layer_pe: bool) -> None:
        super().__init__()
        self.skip_first_layer_pe = skip_first_layer_pe
        self.self_attn = ResidualAttention(weights, "self_attn", "layer_norm1")
        self.cross_attn_token_to_image = ResidualAttention(
            weights, "cross_attn_token_to_image", "layer_norm2"
        )
        self.mlp = build_mlp(weights / "mlp", ("proj_in", "proj_out"))
        self.norm3 = weights.load_layer_norm("layer_norm3", TRANSFORMER_NORM_EPSILON)
        self.cross_attn_image_to_token = ResidualAttention(
            weights, "cross_attn_image_to_token", "layer_norm4"
        )

    def forward(
        self, tokens: Tensor, token_pe: Tensor, image: Tensor, image_pe: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.skip_first_layer_pe:
            tokens = self.self_attn.norm(self.self_attn.compute_attention(tokens, tokens, tokens))
        else:
            tokens = self.self_attn(tokens, token_pe, tokens, token_pe)
        tokens = self.cross_attn_token_to_image(tokens, token_pe, image, image_pe)
        tokens = self.norm3(tokens + self.mlp(tokens))
        return tokens, self.cross_attn_image_to_token(image, image_pe, tokens, token_pe)


class LinearUpsample(nn.Module):
    """A 2×2 transposed convolution with stride 2, computed as a matrix multiplication."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.linear = build_linear(weight.permute(2, 3, 1, 0).flatten(0, 2), bias.tile(4))

    def forward(self, x: Tensor) -> Tensor:
        subpixels = self.linear(x).unflatten(3, (2, 2, -1))
        return subpixels.transpose(2, 3).flatten(3, 4).flatten(1, 2)


class MaskDecoderOutput(NamedTuple):
    """Mask 0 is the single-mask output. Masks 1 to 3 are the multimask outputs, for ambiguous prompts."""

    masks: Tensor
    """(N, 4, S/4, S/4) logits."""
    iou_predictions: Tensor
    """(N, 4) in [0, 1]."""
    mask_tokens: Tensor
    """(N, 4, 256) output tokens."""
    object_score: Tensor
    """(N, 1) log-odds that the object is visible."""

    def get_multimask_outputs(self) -> tuple[Tensor, ...]:
        """Return the four fields without mask 0."""
        return self.masks[:, 1:], self.iou_predictions[:, 1:], self.mask_tokens[:, 1:], self.object_score


class MaskDecoder(nn.Module):
    """The two-way transformer and the mask, IoU and object score heads."""

    def __init__(self, weights: StateDictView, prompt_encoder: PromptEncoder) -> None:
        super().__init__()
        centers = (torch.arange(SAM_GRID_SIZE) + 0.5) / SAM_GRID_SIZE
        coordinates = torch.cartesian_prod(centers, centers).flip(1)
        self.image_pe = nn.Buffer(prompt_encoder.encode_coordinates(coordinates))
        token_names = ("obj_score_token", "iou_token", "mask_tokens")
        self.output_tokens = nn.Buffer(torch.cat([weights[f"{name}.weight"] for name in token_names]))
        self.padding_token = nn.Buffer(prompt_encoder.not_a_point_embed.clone())
        transformer = weights / "transformer"
        self.layers = nn.ModuleList(
            TwoWayAttentionBlock(transformer / f"layers.{index}", skip_first_layer_pe=index == 0)
            for index in range(LAYER_COUNT)
        )
        self.final_attn_token_to_image = ResidualAttention(
            transformer, "final_attn_token_to_image", "layer_norm_final_attn"
        )
        self.upscale_conv1 = LinearUpsample(*weights.get_weight_and_bias("upscale_conv1"))
        self.upscale_layer_norm = weights.load_layer_norm("upscale_layer_norm")
        self.upscale_conv2 = LinearUpsample(*weights.get_weight_and_bias("upscale_conv2"))
        self.iou_prediction_head = build_mlp(weights / "iou_prediction_head")
        self.pred_obj_score_head = build_mlp(weights / "pred_obj_score_head")
        self.output_hypernetworks_mlps = nn.ModuleList(
            build_mlp(weights / f"output_hypernetworks_mlps.{index}") for index in range(MASK_TOKEN_COUNT)
        )

    def forward(
        self,
        image_embedding: Tensor,
        features_s1: Tensor,
        features_s0: Tensor,
        sparse_prompt_embeddings: Tensor,
    ) -> MaskDecoderOutput:
        """Predict masks from the image encoder's three outputs and (N, P, 256) prompt embeddings.

        `image_embedding` must already include the dense prompt embedding.
        """
        batch_size = len(sparse_prompt_embeddings)
        output_tokens = self.output_tokens.expand(batch_size, -1, -1)
        padding_token = self.padding_token.expand(batch_size, -1, -1)
        tokens = token_pe = torch.cat([output_tokens, sparse_prompt_embeddings, padding_token], 1)
        image = image_embedding.flatten(1, 2)
        for layer in self.layers:
            tokens, image = layer(tokens, token_pe, image, self.image_pe)
        tokens = self.final_attn_token_to_image(tokens, token_pe, image, self.image_pe)

        upscaled = self.upscale_conv1(image.view(image_embedding.shape)) + features_s1
        upscaled = F.gelu(self.upscale_layer_norm(upscaled))
        upscaled = F.gelu(self.upscale_conv2(upscaled) + features_s0)
        mask_filters = [
            mlp(tokens[:, FIRST_MASK_TOKEN_INDEX + index])
            for index, mlp in enumerate(self.output_hypernetworks_mlps)
        ]
        masks = torch.stack(mask_filters, 1) @ upscaled.flatten(1, 2).transpose(1, 2)
        return MaskDecoderOutput(
            masks=masks.unflatten(2, features_s0.shape[1:3]),
            iou_predictions=self.iou_prediction_head(tokens[:, IOU_TOKEN_INDEX]).sigmoid(),
            mask_tokens=tokens[:, FIRST_MASK_TOKEN_INDEX : FIRST_MASK_TOKEN_INDEX + MASK_TOKEN_COUNT],
            object_score=self.pred_obj_score_head(tokens[:, OBJECT_SCORE_TOKEN_INDEX]),
        )
