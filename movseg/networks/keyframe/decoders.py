"""Decodes keyframes to a quarter of the image resolution, and every frame from its two keyframes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.config import (
    DECODER_SCALE,
    FRAME_FLOW_COUNT,
    MOTION_CHANNELS,
    MOTION_QUANTIZATION_SCALE,
    MOTION_SCALE,
    OBJECT_CHANNELS,
    ModelConfig,
)
from movseg.networks.keyframe.blocks import (
    COLOR_CHANNELS,
    PYRAMID_CHANNELS,
    ConvPyramid,
    TransformerBlock,
    normalize_image,
)
from movseg.networks.layers import build_conv_bn_relu, build_pixel_shuffle, upsample_bilinear, warp_features

CONFIDENCE_CHANNELS = 8
BACKGROUND_CHANNELS = 4
BACKGROUND_DIFFERENCE_GAIN = 3
HALF_CONFIDENCE_DEVIATION = 6
"""The background's deviation, in gray levels, at which a difference from it counts half."""


class KeyframeDecoder(nn.Module):
    """Fuses both directions of the ConvGRU on a keyframe and upsamples the result by 4."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels = config.decoder_channels
        fusion_channels, appearance_channels = config.fusion_channels, config.appearance_channels
        self.fusion = build_conv_bn_relu(fusion_channels + 2 * config.hidden_channels, fusion_channels)
        self.logit_head = nn.Conv2d(fusion_channels, 1, 1)
        self.upsample_block = nn.Sequential(
            build_conv_bn_relu(fusion_channels + appearance_channels, appearance_channels, 1),
            build_pixel_shuffle(appearance_channels, channels),
        )
        self.skip_fusion = nn.Sequential(
            build_conv_bn_relu(channels + config.motion_channels[0], channels),
            build_conv_bn_relu(channels, channels),
        )
        self.feature_head = build_pixel_shuffle(channels, config.propagated_channels)
        self.transformer = nn.Sequential(
            *(TransformerBlock(fusion_channels) for _ in range(config.decoder_block_count))
        )
        fine_channels, middle_channels, coarse_channels = PYRAMID_CHANNELS
        self.image_pyramid = ConvPyramid(COLOR_CHANNELS + BACKGROUND_CHANNELS)
        self.image_to_coarse = nn.Conv2d(coarse_channels, fusion_channels, 1)
        self.image_to_middle = nn.Conv2d(middle_channels, channels, 1)
        self.middle_block = nn.Sequential(
            build_conv_bn_relu(channels, channels, dilation=2), build_conv_bn_relu(channels, channels)
        )
        self.middle_to_fine = build_pixel_shuffle(channels, fine_channels)
        self.fine_head = nn.Sequential(
            build_conv_bn_relu(fine_channels, fine_channels),
            nn.Conv2d(fine_channels, config.propagated_channels + OBJECT_CHANNELS, 1),
        )
        self.coarse_object_head = nn.Conv2d(fusion_channels + appearance_channels, OBJECT_CHANNELS, 1)
        self.middle_object_head = build_pixel_shuffle(channels, OBJECT_CHANNELS)

    def forward(
        self,
        attended_features: Tensor,
        hidden_states: Tensor,
        appearance_skip: Tensor,
        motion_skip: Tensor,
        image: Tensor,
        background: Tensor,
    ) -> Tensor:
        """Compute the features that the frame decoder warps to neighboring frames.

        Args:
            attended_features: (N, C, h, w) from temporal attention.
            hidden_states: (N, 2·hidden_channels, h, w) forward and backward ConvGRU states.
            appearance_skip: From the encoder.
            motion_skip: From the encoder.
            image: (N, 8h, 8w, 3) uint8 RGB.
            background: (N, 8h, 8w, 4) uint8 median RGB of nearby frames, and their deviation from it.

        Returns:
            (N, propagated_channels + 3 + OBJECT_CHANNELS, 4h, 4w): the logit, learned features,
            normalized RGB and the object predictions.
        """
        colors = normalize_image(image)
        image_inputs = torch.cat([colors, _compare_with_background(colors, background)], 1)
        image_fine, image_middle, image_coarse = self.image_pyramid(image_inputs)
        coarse = self.fusion(torch.cat([attended_features, hidden_states], 1))
        coarse = self.transformer(coarse + self.image_to_coarse(image_coarse))
        coarse_with_skip = torch.cat([coarse, appearance_skip], 1)
        middle = self.upsample_block(coarse_with_skip) + self.image_to_middle(image_middle)
        middle = self.skip_fusion(torch.cat([middle, motion_skip], 1))
        middle = middle + self.middle_block(middle)
        fine = self.fine_head(self.middle_to_fine(middle) + image_fine)

        features = self.feature_head(middle) + fine[:, :-OBJECT_CHANNELS]
        logits = features[:, :1] + upsample_bilinear(self.logit_head(coarse), MOTION_SCALE)
        objects = self.middle_object_head(middle) + fine[:, -OBJECT_CHANNELS:]
        objects = objects + upsample_bilinear(self.coarse_object_head(coarse_with_skip), MOTION_SCALE)
        return torch.cat([logits, features[:, 1:], F.avg_pool2d(colors, 2), objects], 1)


class FrameDecoder(nn.Module):
    """Warps the features of the two adjacent keyframes to a frame and aligns the mask with its edges."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels = config.decoder_channels
        image_channels = channels // 2
        context_channels = 3 * image_channels
        # Propagated features, keyframe colors and color error; then the bounded logit, motion and image.
        fusion_channels = config.propagated_channels + 2 * COLOR_CHANNELS
        fusion_channels += 1 + FRAME_FLOW_COUNT * MOTION_CHANNELS + image_channels
        self.confidence_head = nn.Sequential(
            nn.Conv2d(COLOR_CHANNELS + 2, CONFIDENCE_CHANNELS, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(CONFIDENCE_CHANNELS, 1, 3, padding=1),
        )
        self.image_stem = build_conv_bn_relu(COLOR_CHANNELS, image_channels, stride=2)
        self.image_downsample = build_conv_bn_relu(image_channels, image_channels, stride=2)
        self.fusion = nn.Sequential(
            build_conv_bn_relu(fusion_channels, channels, 1), build_conv_bn_relu(channels, channels)
        )
        self.context_block = nn.Sequential(
            build_conv_bn_relu(channels, context_channels, stride=2),
            build_conv_bn_relu(context_channels, context_channels, dilation=2),
            build_pixel_shuffle(context_channels, channels),
        )
        self.upsample_block = nn.Sequential(
            build_conv_bn_relu(channels, channels), build_pixel_shuffle(channels, image_channels)
        )
        self.mask_head = nn.Sequential(
            build_conv_bn_relu(image_channels, image_channels), build_pixel_shuffle(image_channels, 1)
        )
        self.background_stem = nn.Conv2d(BACKGROUND_CHANNELS, image_channels, 3, padding=1)
        self.object_stem = nn.Conv2d(OBJECT_CHANNELS, channels, 1)
        self.object_head = nn.Conv2d(channels, OBJECT_CHANNELS, 1)

    def forward(
        self,
        image: Tensor,
        background: Tensor,
        motion_features: Tensor,
        previous_features: Tensor,
        grid_to_previous: Tensor,
        next_features: Tensor,
        grid_to_next: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Decode a batch of frames, or of crops of them. The keyframe features are never cropped.

        Args:
            image: (N, 16h, 16w, 3) uint8 RGB.
            background: (N, 8h, 8w, 4) uint8, as for the keyframe decoder.
            motion_features: (N, 12, 4h, 4w) int8.
            previous_features: The keyframe decoder's output for the previous keyframe.
            grid_to_previous: (N, 4h, 4w, 2) position of each pixel in that keyframe, in [-1, 1].
            next_features: The keyframe decoder's output for the next keyframe.
            grid_to_next: (N, 4h, 4w, 2) position of each pixel in that keyframe, in [-1, 1].

        Returns:
            (N, 1, 16h, 16w) logits and (N, OBJECT_CHANNELS, 4h, 4w) object predictions.
        """
        full_size_colors = normalize_image(image)
        half_size_colors = F.avg_pool2d(full_size_colors, 2)
        colors = F.avg_pool2d(half_size_colors, 2)
        from_previous, previous_confidence = self._warp_keyframe(previous_features, grid_to_previous, colors)
        from_next, next_confidence = self._warp_keyframe(next_features, grid_to_next, colors)
        previous_weight = upsample_bilinear(torch.sigmoid(previous_confidence - next_confidence), 2)
        propagated = from_next + previous_weight * (from_previous - from_next)
        logits, objects = propagated[:, :1], propagated[:, -OBJECT_CHANNELS:]

        background_features = self.background_stem(_compare_with_background(half_size_colors, background))
        image_features = self.image_stem(full_size_colors) + background_features
        fusion_inputs = [
            propagated[:, :-OBJECT_CHANNELS],
            torch.tanh(logits / 2),
            motion_features.float() / MOTION_QUANTIZATION_SCALE,
            self.image_downsample(image_features),
        ]
        x = self.fusion(torch.cat(fusion_inputs, 1)) + self.object_stem(objects)
        x = x + self.context_block(x)
        mask_residual = self.mask_head(self.upsample_block(x) + image_features)
        logits = mask_residual + upsample_bilinear(logits, DECODER_SCALE // MOTION_SCALE)
        return logits, objects + self.object_head(x)

    def _warp_keyframe(self, features: Tensor, grid: Tensor, colors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the warped features, color error and objects, and a half-resolution confidence."""
        warped = warp_features(features, grid)
        warped, objects = warped[:, :-OBJECT_CHANNELS], warped[:, -OBJECT_CHANNELS:]
        color_error = (warped[:, -COLOR_CHANNELS:] - colors).abs()
        confidence = self.confidence_head(torch.cat([color_error, torch.tanh(warped[:, :2] / 2)], 1))
        return torch.cat([warped, color_error, objects], 1), confidence


def _compare_with_background(colors: Tensor, background: Tensor) -> Tensor:
    """Return the bounded color difference, scaled by the background's reliability, and that reliability."""
    relative_deviation = background[..., COLOR_CHANNELS][:, None] / HALF_CONFIDENCE_DEVIATION
    reliability = 1 / (1 + relative_deviation * relative_deviation)
    difference = colors - normalize_image(background[..., :COLOR_CHANNELS])
    return torch.cat([torch.tanh(BACKGROUND_DIFFERENCE_GAIN * difference) * reliability, reliability], 1)
