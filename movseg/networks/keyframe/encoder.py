"""Encodes one keyframe's appearance and motion, and attends to the other keyframes of its window."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.config import (
    BACKBONE_CHANNELS,
    FEATURE_CHANNELS,
    FEATURE_QUANTIZATION_SCALE,
    KEYFRAME_FLOW_CHANNELS,
    KEYFRAME_FLOW_COUNT,
    MOTION_QUANTIZATION_SCALE,
    ModelConfig,
)
from movseg.networks.keyframe.blocks import (
    COLOR_CHANNELS,
    INITIAL_LOGIT_SCALE,
    PYRAMID_CHANNELS,
    ConvPyramid,
    TransformerBlock,
    apply_cosine_attention,
    normalize_image,
)
from movseg.networks.layers import build_conv_bn_relu, build_projection, map_to_tokens
from movseg.networks.mpnet import MPNet


class AppearanceHead(nn.Module):
    """The trained part of the appearance stream, on top of the backbone."""

    def __init__(self, appearance_channels: int, embedding_channels: int) -> None:
        super().__init__()
        self.projection = build_projection(FEATURE_CHANNELS, appearance_channels)
        self.embedding_head = nn.Conv2d(BACKBONE_CHANNELS, embedding_channels, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return appearance features and a similarity embedding for int8 backbone features, on their grid."""
        x = features / FEATURE_QUANTIZATION_SCALE
        return self.projection(x), self.embedding_head(x[:, -BACKBONE_CHANNELS:])


class KeyframeEncoder(nn.Module):
    """Runs the appearance and motion streams on one keyframe and fuses them."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels = config.fusion_channels
        self.appearance = AppearanceHead(config.appearance_channels, channels)
        self.image_pyramid = ConvPyramid(COLOR_CHANNELS)
        self.image_to_skip = nn.Conv2d(PYRAMID_CHANNELS[1], config.motion_channels[0], 1)
        self.image_to_appearance = nn.Conv2d(PYRAMID_CHANNELS[2], config.appearance_channels, 1)
        self.image_to_embedding = nn.Conv2d(PYRAMID_CHANNELS[2], channels, 1)
        self.mpnet = MPNet(KEYFRAME_FLOW_COUNT * KEYFRAME_FLOW_CHANNELS, config.mpnet)
        self.fusion = nn.Sequential(
            build_conv_bn_relu(config.appearance_channels + config.motion_channels[1], channels, 1),
            build_conv_bn_relu(channels, channels),
        )
        self.logit_scale = nn.Parameter(torch.tensor(INITIAL_LOGIT_SCALE))
        self.context_block = nn.Sequential(
            build_conv_bn_relu(2 * channels, channels, 1), build_conv_bn_relu(channels, channels, dilation=2)
        )
        self.output_block = build_conv_bn_relu(channels, channels)
        self.transformer = nn.Sequential(
            *(TransformerBlock(channels) for _ in range(config.encoder_block_count))
        )

    def forward(self, features: Tensor, motion_features: Tensor, image: Tensor) -> tuple[Tensor, ...]:
        """Encode a batch of keyframes.

        Args:
            features: (N, 1152, h', w') int8 backbone features, whose grid may be coarser than (h, w).
            motion_features: (N, 40, 4h, 4w) int8 motion features.
            image: (N, 8h, 8w, 3) uint8 RGB, which supplies the detail that a coarse grid lacks.

        Returns:
            fused_features: (N, C, h, w).
            similarity_embedding: (N, C, h, w) queries for temporal attention.
            attention_tokens: (N, h·w/4, 2C) keys and values for temporal attention, concatenated.
            appearance_skip: (N, appearance_channels, h, w).
            motion_skip: (N, motion_channels[0], 2h, 2w) motion and image features.
        """
        _, image_skip, image_features = self.image_pyramid(normalize_image(image))
        appearance, embedding = (
            F.interpolate(x, image_features.shape[2:], mode="bilinear") for x in self.appearance(features)
        )
        appearance = appearance + self.image_to_appearance(image_features)
        embedding = embedding + self.image_to_embedding(image_features)
        motion, motion_skip = self.mpnet(motion_features / MOTION_QUANTIZATION_SCALE)
        x = self.fusion(torch.cat([appearance, motion], 1))
        # Self-attention propagates motion from a moving part to the patches of similar appearance.
        context = apply_cosine_attention(
            embedding, map_to_tokens(embedding), map_to_tokens(x), self.logit_scale
        )
        x = x + self.context_block(torch.cat([x, context], 1))
        x = self.transformer(x + self.output_block(x))
        attention_tokens = map_to_tokens(F.avg_pool2d(torch.cat([embedding, x], 1), 2))
        return x, embedding, attention_tokens, appearance, motion_skip + self.image_to_skip(image_skip)


class TemporalAttention(nn.Module):
    """Aggregates the features of similar patches in other keyframes of the window."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.channels = config.fusion_channels
        self.logit_scale = nn.Parameter(torch.tensor(INITIAL_LOGIT_SCALE))
        self.output_projection = build_conv_bn_relu(2 * self.channels, self.channels, 1)
        self.gru_projection = build_conv_bn_relu(self.channels, config.hidden_channels, 1)

    def forward(
        self, fused_features: Tensor, similarity_embedding: Tensor, reference_tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Attend from one keyframe to the reference keyframes.

        Args:
            fused_features: (N, C, h, w) from the encoder.
            similarity_embedding: (N, C, h, w) from the encoder.
            reference_tokens: (N, L, 2C) concatenated attention tokens of the reference keyframes.

        Returns:
            (N, C, h, w) attended features and the (N, hidden_channels, h, w) ConvGRU input.
        """
        keys, values = reference_tokens[..., : self.channels], reference_tokens[..., self.channels :]
        attention_output = apply_cosine_attention(similarity_embedding, keys, values, self.logit_scale)
        attended = fused_features + self.output_projection(torch.cat([fused_features, attention_output], 1))
        return attended, self.gru_projection(attended)
