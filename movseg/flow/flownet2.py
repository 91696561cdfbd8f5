"""FlowNet 2.0 (Ilg et al., CVPR 2017) with user-supplied weights.

Module attributes have the names that the published checkpoints use.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from movseg.errors import SetupError, translate_os_errors
from movseg.flow.base import FlowEstimator, list_directed_pairs
from movseg.flow.ops import wrap_with_resizing
from movseg.flow.torch_ops import (
    arrays_to_batch,
    batch_to_arrays,
    flow_to_grid,
    sample_images,
    scale_flow_components,
)

FLOW_SCALE = 20
"""The large-displacement networks read and predict flow in units of this many pixels."""
NETWORK_STRIDE = 64
NEGATIVE_SLOPE = 0.1
MAX_DISPLACEMENT = 20
"""Search radius of FlowNetC's correlation layer, in feature cells, sampled with stride 2."""
MIN_WARP_COVERAGE = 0.9999
DOWNLOAD_INSTRUCTIONS = (
    "get FlowNet2_checkpoint.pth.tar from https://github.com/NVIDIA/flownet2-pytorch or "
    "flownet2-things-d63b53a7.ckpt from https://github.com/hmorimitsu/ptlflow/releases/tag/weights1, and "
    "pass it as --checkpoint; its accuracy in movseg is unmeasured"
)


class ConvSpec(NamedTuple):
    out_channels: int
    kernel_size: int
    stride: int


# The keys are the suffixes of the layer names. The first digit is the pyramid level.
STEM_LAYERS = {"1": ConvSpec(64, 7, 2), "2": ConvSpec(128, 5, 2), "3": ConvSpec(256, 5, 2)}
FINE_STEM_LAYERS = {
    "0": ConvSpec(64, 3, 1),
    "1": ConvSpec(64, 3, 2),
    "1_1": ConvSpec(128, 3, 1),
    "2": ConvSpec(128, 3, 2),
    "2_1": ConvSpec(128, 3, 1),
}
DEEP_LAYERS = {
    "3_1": ConvSpec(256, 3, 1),
    "4": ConvSpec(512, 3, 2),
    "4_1": ConvSpec(512, 3, 1),
    "5": ConvSpec(512, 3, 2),
    "5_1": ConvSpec(512, 3, 1),
    "6": ConvSpec(1024, 3, 2),
    "6_1": ConvSpec(1024, 3, 1),
}
DECODER_CHANNELS = (512, 256, 128, 64)


@dataclass(frozen=True, kw_only=True)
class CheckpointVariant:
    """The differences between the two publishers' implementations, which their weights depend on.

    Attributes:
        shared_mean: Whether the mean color is computed over both images instead of per image.
        zero_padding: Whether a warp returns 0 outside the image instead of the nearest pixel.
        branch_upsampling_mode: Interpolation of the two flows that enter the fusion network.
        small_flow_scale: Factor from the output of FlowNet2-SD to pixels.
    """

    shared_mean: bool
    zero_padding: bool
    branch_upsampling_mode: str
    small_flow_scale: float


NVIDIA_VARIANT = CheckpointVariant(
    shared_mean=True, zero_padding=False, branch_upsampling_mode="nearest", small_flow_scale=FLOW_SCALE**-1
)
PTLFLOW_VARIANT = CheckpointVariant(
    shared_mean=False, zero_padding=True, branch_upsampling_mode="bilinear", small_flow_scale=FLOW_SCALE**-3
)


class FlowNetEncoderDecoder(nn.Module):
    """An encoder-decoder that predicts flow at each decoder level and returns the finest.

    Args:
        in_channels: Channels of the input.
        encoder_layers: Encoder convolutions by name suffix.
        decoder_channels: Output channels of each transposed convolution, coarsest first.
        inter_convs: Whether a convolution precedes each prediction, as in FlowNet2-SD and the fusion network.
        upsampling_bias: Whether the flow upsampling layers have a bias.
    """

    def __init__(
        self,
        in_channels: int,
        encoder_layers: Mapping[str, ConvSpec],
        decoder_channels: Sequence[int] = DECODER_CHANNELS,
        *,
        inter_convs: bool = False,
        upsampling_bias: bool = True,
    ) -> None:
        super().__init__()
        channels = in_channels
        skip_channels = {}
        for suffix, spec in encoder_layers.items():
            self.add_module(f"conv{suffix}", _build_conv_block(channels, spec))
            channels = skip_channels[int(suffix[0])] = spec.out_channels
        self._encoder_suffixes = list(encoder_layers)
        self._has_inter_convs = inter_convs
        self._coarsest_level = max(skip_channels)
        self._decoder_levels = [self._coarsest_level - 1 - index for index in range(len(decoder_channels))]

        self.add_module(f"predict_flow{self._coarsest_level}", nn.Conv2d(channels, 2, 3, padding=1))
        for level, out_channels in zip(self._decoder_levels, decoder_channels, strict=True):
            deconv = nn.ConvTranspose2d(channels, out_channels, 4, 2, 1)
            self.add_module(f"deconv{level}", nn.Sequential(deconv, nn.LeakyReLU(NEGATIVE_SLOPE)))
            flow_upsampling = nn.ConvTranspose2d(2, 2, 4, 2, 1, bias=upsampling_bias)
            self.add_module(f"upsampled_flow{level + 1}_to_{level}", flow_upsampling)
            channels = skip_channels[level] + out_channels + 2
            if inter_convs:
                inter_conv = nn.Conv2d(channels, out_channels, 3, padding=1)
                self.add_module(f"inter_conv{level}", nn.Sequential(inter_conv))
            head_channels = out_channels if inter_convs else channels
            self.add_module(f"predict_flow{level}", nn.Conv2d(head_channels, 2, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return self.decode_flow(self.encode_features(x, self._encoder_suffixes))

    def encode_features(self, x: Tensor, layer_suffixes: Sequence[str]) -> dict[int, Tensor]:
        """Apply the given encoder layers, and return the last feature map of each level."""
        features = {}
        for suffix in layer_suffixes:
            x = self._apply_layer(f"conv{suffix}", x)
            features[int(suffix[0])] = x
        return features

    def decode_flow(self, features: Mapping[int, Tensor]) -> Tensor:
        """Return the (B, 2, h, w) flow at the finest decoder level."""
        x = features[self._coarsest_level]
        flow = self._apply_layer(f"predict_flow{self._coarsest_level}", x)
        for level in self._decoder_levels:
            upsampled_flow = self._apply_layer(f"upsampled_flow{level + 1}_to_{level}", flow)
            x = torch.cat([features[level], self._apply_layer(f"deconv{level}", x), upsampled_flow], 1)
            head_input = self._apply_layer(f"inter_conv{level}", x) if self._has_inter_convs else x
            flow = self._apply_layer(f"predict_flow{level}", head_input)
        return flow

    def _apply_layer(self, name: str, x: Tensor) -> Tensor:
        return self.get_submodule(name)(x)


class FlowNetC(FlowNetEncoderDecoder):
    """Applies the stem to each image separately, and the remaining layers to their correlation volume."""

    def __init__(self) -> None:
        super().__init__(3, STEM_LAYERS | DEEP_LAYERS)
        self.conv_redir = _build_conv_block(256, ConvSpec(32, 1, 1))
        self.conv3_1 = _build_conv_block(32 + (MAX_DISPLACEMENT + 1) ** 2, DEEP_LAYERS["3_1"])

    def forward(self, x: Tensor) -> Tensor:
        first, second = (self.encode_features(image, list(STEM_LAYERS)) for image in x.chunk(2, 1))
        correlation = functional.leaky_relu(_compute_correlation(first[3], second[3]), NEGATIVE_SLOPE)
        merged = torch.cat([self.conv_redir(first[3]), correlation], 1)
        return self.decode_flow(first | self.encode_features(merged, list(DEEP_LAYERS)))


class FlowNet2(nn.Module):
    """Fuses a large-displacement stack (FlowNetC and two FlowNetS) with FlowNet2-SD."""

    def __init__(self, variant: CheckpointVariant) -> None:
        super().__init__()
        self.variant = variant
        small_displacement_layers = FINE_STEM_LAYERS | {"3": ConvSpec(256, 3, 2)} | DEEP_LAYERS
        self.flownetc = FlowNetC()
        self.flownets_1 = FlowNetEncoderDecoder(12, STEM_LAYERS | DEEP_LAYERS, upsampling_bias=False)
        self.flownets_2 = FlowNetEncoderDecoder(12, STEM_LAYERS | DEEP_LAYERS, upsampling_bias=False)
        self.flownets_d = FlowNetEncoderDecoder(6, small_displacement_layers, inter_convs=True)
        self.flownetfusion = FlowNetEncoderDecoder(11, FINE_STEM_LAYERS, (32, 16), inter_convs=True)

    def forward(self, image_pair: Tensor) -> Tensor:
        """Return the (B, 2, H, W) flow in pixels for (B, 6, H, W) concatenated RGB images in [0, 1]."""
        height, width = image_pair.shape[2:]
        mean = image_pair.mean((2, 3), keepdim=True)
        if self.variant.shared_mean:
            mean = (mean + mean.roll(3, 1)) / 2
        input_height, input_width = (length + -length % NETWORK_STRIDE for length in (height, width))
        flow = self._run_networks(_resize_bilinear(image_pair - mean, (input_height, input_width)))
        flow = _resize_bilinear(flow, (height, width))
        return scale_flow_components(flow, width / input_width, height / input_height)

    def _run_networks(self, image_pair: Tensor) -> Tensor:
        first, second = image_pair.chunk(2, 1)
        branch_mode = self.variant.branch_upsampling_mode

        large_flow = FLOW_SCALE * _upsample_4x(self.flownetc(image_pair), "bilinear")
        for network, mode in ((self.flownets_1, "bilinear"), (self.flownets_2, branch_mode)):
            warped = self._warp_image(second, large_flow)
            inputs = [image_pair, warped, large_flow / FLOW_SCALE, _compute_channel_norm(first - warped)]
            large_flow = FLOW_SCALE * _upsample_4x(network(torch.cat(inputs, 1)), mode)
        small_flow = self.variant.small_flow_scale * _upsample_4x(self.flownets_d(image_pair), branch_mode)

        flows = [small_flow, large_flow]
        magnitudes = [_compute_channel_norm(flow) for flow in flows]
        errors = [_compute_channel_norm(first - self._warp_image(second, flow)) for flow in flows]
        return self.flownetfusion(torch.cat([first, *flows, *magnitudes, *errors], 1))

    def _warp_image(self, image: Tensor, flow: Tensor) -> Tensor:
        grid = flow_to_grid(flow)
        if not self.variant.zero_padding:
            return sample_images(image, grid)
        image_with_ones = torch.cat([image, torch.ones_like(image[:, :1])], 1)
        warped, coverage = functional.grid_sample(image_with_ones, grid, align_corners=True).split(3, 1)
        return warped * (coverage >= MIN_WARP_COVERAGE)


def _build_conv_block(in_channels: int, spec: ConvSpec) -> nn.Module:
    conv = nn.Conv2d(in_channels, spec.out_channels, spec.kernel_size, spec.stride, spec.kernel_size // 2)
    return nn.Sequential(conv, nn.LeakyReLU(NEGATIVE_SLOPE))


def _compute_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Return the (B, 441, H, W) mean feature product for each displacement, in row-major order."""
    height, width = first.shape[2:]
    padded = functional.pad(second, (MAX_DISPLACEMENT,) * 4)
    offsets = range(0, 2 * MAX_DISPLACEMENT + 1, 2)
    windows = (padded[..., y : y + height, x : x + width] for y in offsets for x in offsets)
    return torch.stack([(first * window).mean(1) for window in windows], 1)


def _compute_channel_norm(x: Tensor) -> Tensor:
    return x.square().sum(1, keepdim=True).sqrt()


def _resize_bilinear(x: Tensor, shape: tuple[int, int]) -> Tensor:
    return functional.interpolate(x, shape, mode="bilinear", align_corners=True)


def _upsample_4x(x: Tensor, mode: str) -> Tensor:
    return functional.interpolate(x, scale_factor=4, mode=mode)


def load_estimator(device: str, checkpoint: Path | None) -> FlowEstimator:
    """Return the `flownet2` backend on the torch `device`.

    Raises:
        SetupError: If `checkpoint` is None or invalid.
    """
    if checkpoint is None:
        raise SetupError(f"flownet2 requires a checkpoint, and movseg ships none: {DOWNLOAD_INSTRUCTIONS}")
    network = _load_network(checkpoint).to(device, torch.float32)

    @torch.inference_mode()
    def estimate_flows(
        first: np.ndarray, second: np.ndarray, bidirectional: bool = False
    ) -> list[np.ndarray]:
        pairs = list_directed_pairs(first, second, bidirectional=bidirectional)
        flows = network(arrays_to_batch([np.dstack(pair) for pair in pairs], device) / 255)
        if not flows.isfinite().all():
            raise SetupError("checkpoint produces non-finite flow", path=checkpoint)
        return batch_to_arrays(flows)

    return wrap_with_resizing(estimate_flows)


def _load_network(path: Path) -> FlowNet2:
    """Load either publisher's checkpoint. Only tensors and primitive values are unpickled."""
    with translate_os_errors(SetupError, path), path.open("rb") as file:
        try:
            checkpoint = torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # torch's readers raise many exception types.
            reason = "file is corrupt, is not a checkpoint, or contains objects other than weights"
            raise SetupError(reason, path=path) from error
    try:
        # The tensor names are the same in both variants; only NVIDIA's training script saves `best_EPE`.
        variant = NVIDIA_VARIANT if "best_EPE" in checkpoint else PTLFLOW_VARIANT
        with torch.device("meta"):
            network = FlowNet2(variant)
        network.load_state_dict(checkpoint.get("state_dict", checkpoint), assign=True)
    except (AttributeError, RuntimeError, TypeError) as error:
        reason = f"checkpoint does not contain the complete FlowNet2 weights: {DOWNLOAD_INSTRUCTIONS}"
        raise SetupError(reason, path=path) from error
    return network
