"""The speed baseline: two ResNet-101 forward passes per frame, in eager fp32 torch.

The weights are untrained, and each batch norm is folded into the bias of its convolution.
"""

import time

import torch
from torch import Tensor, nn

from movseg.concurrency import limit_torch_threads

INPUT_SIDE_LENGTH = 384
PASSES_PER_FRAME = 2
STAGES = ((64, 3), (128, 4), (256, 23), (512, 3))
"""The bottleneck channels and the block count of each stage."""
EXPANSION = 4
WARM_UP_FRAME_COUNT = 2


class Bottleneck(nn.Module):
    def __init__(self, in_channels: int, channels: int, stride: int) -> None:
        super().__init__()
        out_channels = EXPANSION * channels
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, channels, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, stride, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, out_channels, 1),
        )
        self.shortcut = (
            nn.Identity() if in_channels == out_channels else nn.Conv2d(in_channels, out_channels, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


def build_resnet101() -> nn.Sequential:
    """Return the encoder without its classifier. It maps (N, 3, H, W) to (N, 2048, H/32, W/32)."""
    in_channels = 64
    layers = nn.Sequential(nn.Conv2d(3, in_channels, 7, 2, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    for stage_index, (channels, block_count) in enumerate(STAGES):
        for block_index in range(block_count):
            stride = 2 if stage_index > 0 and block_index == 0 else 1
            layers.append(Bottleneck(in_channels, channels, stride))
            in_channels = EXPANSION * channels
    return layers


@torch.inference_mode()
def time_baseline(device: str, thread_count: int, frame_count: int) -> list[float]:
    """Return the wall time in seconds of each of `frame_count` frames, after a warm-up."""
    network = build_resnet101().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    image = torch.randn(1, 3, INPUT_SIDE_LENGTH, INPUT_SIDE_LENGTH).to(
        device, memory_format=torch.channels_last
    )
    frame_seconds = []
    with limit_torch_threads(thread_count):
        for _ in range(WARM_UP_FRAME_COUNT + frame_count):
            start_time = time.perf_counter()
            for _ in range(PASSES_PER_FRAME):
                network(image)
            torch.get_device_module(device).synchronize()
            frame_seconds.append(time.perf_counter() - start_time)
    return frame_seconds[WARM_UP_FRAME_COUNT:]
