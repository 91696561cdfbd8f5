"""Building blocks of the keyframe model's encoder and decoders."""

from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.layers import apply_attention, build_conv_bn_relu, map_to_tokens, tokens_to_map

COSINE_HEAD_COUNT = 2
INITIAL_LOGIT_SCALE = 4.2
CHANNELS_PER_HEAD = 32
COLOR_CHANNELS = 3
PYRAMID_CHANNELS = (16, 32, 64)


def apply_cosine_attention(query_map: Tensor, keys: Tensor, values: Tensor, logit_scale: Tensor) -> Tensor:
    """Apply multi-head attention with queries and keys that are L2-normalized per head.

    Args:
        query_map: (N, C, h, w) query embeddings.
        keys: (N, L, C) key embeddings.
        values: (N, L, C) values.
        logit_scale: Natural logarithm of the factor applied to the queries.

    Returns:
        (N, C, h, w) attention output.
    """
    queries = _normalize_heads(map_to_tokens(query_map)) * logit_scale.exp()
    return tokens_to_map(
        apply_attention(queries, _normalize_heads(keys), values, COSINE_HEAD_COUNT), query_map
    )


class TransformerBlock(nn.Module):
    """Self-attention over keys that are pooled 2×2, then an MLP with a depthwise convolution (PVT v2)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = max(1, channels // CHANNELS_PER_HEAD)
        self.norm = nn.BatchNorm2d(channels)
        self.query = nn.Conv2d(channels, channels, 1)
        self.key_value = nn.Conv2d(channels, 2 * channels, 1)
        self.output_projection = nn.Conv2d(channels, channels, 1)
        self.mlp = nn.Sequential(
            build_conv_bn_relu(channels, 2 * channels, 1),
            nn.Conv2d(2 * channels, 2 * channels, 3, padding=1, groups=2 * channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(2 * channels, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Transform a (N, channels, h, w) map."""
        normalized = self.norm(x)
        key, value = map_to_tokens(self.key_value(F.avg_pool2d(normalized, 2))).chunk(2, 2)
        attended = apply_attention(map_to_tokens(self.query(normalized)), key, value, self.head_count)
        x = x + self.output_projection(tokens_to_map(attended, x))
        return x + self.mlp(x)


class ConvPyramid(nn.Module):
    """Three convolutional levels that each halve the resolution, with the widths of PYRAMID_CHANNELS."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        fine, middle, coarse = PYRAMID_CHANNELS
        self.fine = build_conv_bn_relu(in_channels, fine, stride=2)
        self.middle = nn.Sequential(
            build_conv_bn_relu(fine, middle, stride=2), build_conv_bn_relu(middle, middle)
        )
        self.coarse = build_conv_bn_relu(middle, coarse, stride=2)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map (N, in_channels, 8h, 8w) to features at (4h, 4w), (2h, 2w) and (h, w)."""
        fine = self.fine(x)
        middle = self.middle(fine)
        return fine, middle, self.coarse(middle)


def normalize_image(image: Tensor) -> Tensor:
    """Convert (N, H, W, 3) uint8 to (N, 3, H, W) float32 in [-2, 2)."""
    return image.permute(0, 3, 1, 2).float() / 64 - 2


def _normalize_heads(tokens: Tensor) -> Tensor:
    return F.normalize(tokens.unflatten(2, (COSINE_HEAD_COUNT, -1)), dim=3).flatten(2)
