"""Layers and tensor operations shared by several networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
PROJECTION_DROPOUT = 0.15


class ImageNetNormalize(nn.Module):
    """Converts (N, H, W, 3) uint8 RGB to (N, 3, H, W) float32, standardized by ImageNet statistics."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(255 * torch.tensor(IMAGENET_MEAN))
        self.std = nn.Buffer(255 * torch.tensor(IMAGENET_STD))

    def forward(self, image: Tensor) -> Tensor:
        return ((image.float() - self.mean) / self.std).permute(0, 3, 1, 2)


class ASPP(nn.Module):
    """DeepLab's atrous spatial pyramid pooling: the sum of one 3×3 convolution per dilation."""

    def __init__(self, in_channels: int, out_channels: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 3, padding=dilation, dilation=dilation, bias=False)
            for dilation in dilations
        )
        self.norm_activation = nn.Sequential(nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.norm_activation(sum(branch(x) for branch in self.branches))


class ConvGRU(nn.Module):
    """A convolutional GRU cell. Each gate is one convolution over the concatenated input and state."""

    def __init__(self, input_channels: int, hidden_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.update_gate, self.reset_gate, self.candidate = (
            nn.Conv2d(input_channels + hidden_channels, hidden_channels, kernel_size, 1, kernel_size // 2)
            for _ in range(3)
        )

    def forward(self, x: Tensor, hidden_state: Tensor, grid: Tensor | None) -> Tensor:
        """Return the next hidden state.

        Args:
            x: (N, input_channels, H, W) input.
            hidden_state: (N, hidden_channels, H, W) previous state.
            grid: (N, H, W, 2) sampling grid that aligns `hidden_state` with `x`, or None for no
                alignment, as in the published two-stream model, which relies on large kernels.
        """
        if grid is not None:
            hidden_state = warp_features(hidden_state, grid).to(x.dtype)
        update = torch.sigmoid(self.update_gate(torch.cat([x, hidden_state], 1)))
        reset = torch.sigmoid(self.reset_gate(torch.cat([x, hidden_state], 1)))
        candidate = torch.tanh(self.candidate(torch.cat([x, reset * hidden_state], 1)))
        return (1 - update) * hidden_state + update * candidate


def build_conv_bn_relu(
    in_channels: int, out_channels: int, kernel_size: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a convolution with "same" padding, followed by batch normalization and ReLU."""
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def build_pixel_shuffle(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return a sub-pixel convolution that doubles the height and width."""
    return nn.Sequential(nn.Conv2d(in_channels, 4 * out_channels, 1), nn.PixelShuffle(2))


def build_projection(
    in_channels: int, out_channels: int, dilations: tuple[int, ...] = (), aspp_channels: int = 0
) -> nn.Sequential:
    """Return a 1×1 projection of backbone features with dropout, preceded by ASPP if `dilations` is set."""
    projection = nn.Sequential()
    if dilations:
        projection.append(ASPP(in_channels, aspp_channels, dilations))
        in_channels = aspp_channels
    projection.append(build_conv_bn_relu(in_channels, out_channels, 1))
    projection.append(nn.Dropout2d(PROJECTION_DROPOUT))
    return projection


def upsample_bilinear(x: Tensor, scale_factor: int) -> Tensor:
    """Multiply the height and width of a (N, C, H, W) tensor by `scale_factor`."""
    return F.interpolate(x, scale_factor=scale_factor, mode="bilinear")


def warp_features(x: Tensor, grid: Tensor) -> Tensor:
    """Sample (N, C, H, W) features at a (N, H, W, 2) grid of (x, y) coordinates in [-1, 1].

    The result is float32, because half precision cannot represent sub-pixel coordinates.
    """
    return F.grid_sample(x.float(), grid, align_corners=False)


def apply_attention(query: Tensor, key: Tensor, value: Tensor, head_count: int) -> Tensor:
    """Apply multi-head scaled dot-product attention to (N, tokens, channels) tensors."""
    query, key, value = (x.unflatten(2, (head_count, -1)).transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def map_to_tokens(feature_map: Tensor) -> Tensor:
    """Reshape (N, C, H, W) to (N, H·W, C)."""
    return feature_map.flatten(2).transpose(1, 2)


def tokens_to_map(tokens: Tensor, reference_map: Tensor) -> Tensor:
    """Reshape (N, H·W, C) to (N, C, H, W), with the height and width of `reference_map`."""
    height, width = reference_map.shape[2:]
    return tokens.reshape(-1, height, width, int(tokens.shape[2])).permute(0, 3, 1, 2)
