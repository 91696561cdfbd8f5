"""MP-Net (Tokmakov et al., 2017), the motion pattern network: an encoder-decoder with skip connections."""

from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.config import LevelConfig, MPNetConfig
from movseg.networks.layers import build_conv_bn_relu


class MPNet(nn.Module):
    """Computes motion features from flow-derived input channels."""

    def __init__(self, in_channels: int, config: MPNetConfig) -> None:
        super().__init__()
        self.encoder = nn.ModuleList()
        for index, level in enumerate(config.encoder):
            stride = 1 if index == 0 and config.full_size_stem else 2
            self.encoder.append(nn.Sequential(*_build_level(in_channels, level, stride)))
            in_channels = level.channels

        skip_levels = config.encoder[-1 - len(config.decoder) : -1]
        coarser_levels = [*config.decoder[1:], config.encoder[-1]]
        self.decoder = nn.ModuleList()
        for level, skip_level, coarser_level in zip(config.decoder, skip_levels, coarser_levels, strict=True):
            blocks = _build_level(skip_level.channels + coarser_level.channels, level, stride=1)
            self.decoder.append(nn.Sequential(*chain(*blocks)))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network on a (N, in_channels, H, W) tensor.

        Returns:
            The decoder's output, at 1 / `config.stride` of the input resolution, and the output of
            the first encoder level.
        """
        skips = []
        for level in self.encoder:
            x = level(x)
            skips.append(x)
        for level, skip in zip(reversed(self.decoder), reversed(skips[:-1]), strict=False):
            upsampled = F.interpolate(x, skip.shape[2:], mode="bilinear")
            x = level(torch.cat([upsampled, skip], 1))
        return x, skips[0]


def _build_level(in_channels: int, level: LevelConfig, stride: int) -> list[nn.Sequential]:
    first_size, *other_sizes = level.kernel_sizes
    return [
        build_conv_bn_relu(in_channels, level.channels, first_size, stride=stride),
        *(build_conv_bn_relu(level.channels, level.channels, size) for size in other_sizes),
    ]
