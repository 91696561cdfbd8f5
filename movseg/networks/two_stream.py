"""The two-stream model (Tokmakov et al., IJCV 2019): appearance and motion streams feed a ConvGRU memory."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.layers import ConvGRU, build_projection
from movseg.networks.mpnet import MPNet
from movseg.networks.rnn import unroll_bidirectional_rnn, unroll_rnn
from movseg.networks.two_stream_config import (
    FEATURE_STRIDE,
    MOTION_INPUT_CHANNELS,
    AppearanceConfig,
    BackboneSignature,
    MemoryConfig,
    MotionConfig,
)
from movseg.networks.weights import Config, Tensors, WeightsFormat, load_module, rename_prefixes, save_module

V1_TENSOR_PREFIXES = {
    "appearance.reduce": "appearance.projection",
    "appearance.reduce.0.settle": "appearance.projection.0.norm_activation",
    "appearance.score": "appearance.logit_head",
    "motion.balance": "motion.input_norm",
    "motion.score": "motion.logit_head",
    "memory.gru.w_z": "memory.gru.update_gate",
    "memory.gru.w_r": "memory.gru.reset_gate",
    "memory.gru.w_h": "memory.gru.candidate",
    "memory.fuse": "memory.fusion",
    "memory.score": "memory.logit_head",
}


class AppearanceStream(nn.Module):
    """The trained head on a frozen backbone. The memory reads the output of `projection`."""

    def __init__(self, config: AppearanceConfig, backbone_signature: BackboneSignature) -> None:
        super().__init__()
        self.config = config
        self.backbone_signature = backbone_signature
        self.projection = build_projection(
            backbone_signature.channels, config.out_channels, config.aspp_dilations, config.aspp_channels
        )
        self.logit_head = nn.Conv2d(config.out_channels, 1, kernel_size=1)
        _initialize_xavier(self)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, C, h, w) backbone features to (N, 1, h, w) logits."""
        return self.logit_head(self.projection(features))


class MotionStream(nn.Module):
    """MP-Net with input normalization and a logit head."""

    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.config = config
        in_channels = sum(MOTION_INPUT_CHANNELS[name] for name in config.inputs)
        # The flow magnitude is about 50 times smaller than the flow angle.
        self.input_norm = nn.BatchNorm2d(in_channels, eps=1e-8, affine=False)
        # The default initial variance of 1 would still dominate that of the magnitude after a short run.
        self.input_norm.running_var = torch.zeros(in_channels)
        self.mpnet = MPNet(in_channels, config.mpnet)
        self.logit_head = nn.Conv2d(config.mpnet.decoder[0].channels, 1, kernel_size=1)
        _initialize_xavier(self)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) inputs to (N, 1, H / s, W / s) logits, where s is `config.mpnet.stride`."""
        features, _ = self.mpnet(self.input_norm(x))
        return self.logit_head(features)


class VisualMemory(nn.Module):
    """A ConvGRU whose two directions share weights, and a head that fuses their hidden states."""

    def __init__(self, config: MemoryConfig, in_channels: int) -> None:
        super().__init__()
        self.config = config
        channels = config.hidden_channels
        self.gru = ConvGRU(in_channels, channels, config.kernel_size)
        self.fusion = nn.Conv2d(max(config.direction_count, 1) * channels, channels, kernel_size=3, padding=1)
        self.logit_head = nn.Conv2d(channels, 1, kernel_size=1)
        _initialize_xavier(self.fusion)
        _initialize_xavier(self.logit_head)

    def forward(self, x: Tensor) -> Tensor:
        """Map one clip's (T, C, h, w) stream outputs to (T, 1, h, w) logits."""
        frames = x.split(1)
        no_grids = [None] * len(x)  # The hidden state is not warped.
        zero_states = torch.zeros_like(x[:, :1].expand(-1, self.config.hidden_channels, -1, -1))
        if self.config.direction_count == 2:
            forward, backward = unroll_bidirectional_rnn(
                self.gru, frames, no_grids, no_grids, zero_states[:1]
            )
            hidden_states = torch.cat([torch.cat(forward), torch.cat(backward)], dim=1)
        elif self.config.direction_count == 1:
            hidden_states = torch.cat(unroll_rnn(self.gru, frames, no_grids, zero_states[:1]))
        else:
            # Two steps on the same frame use every kernel, at the cost of two directions.
            hidden_states = unroll_rnn(self.gru, [x, x], [None, None], zero_states)[-1]
        return self.logit_head(F.relu(self.fusion(hidden_states)))


class TwoStreamModel(nn.Module):
    """A memory with one or two streams, or one stream alone."""

    def __init__(
        self,
        appearance: AppearanceStream | None = None,
        motion: MotionStream | None = None,
        memory_config: MemoryConfig | None = None,
    ) -> None:
        super().__init__()
        self.appearance = appearance
        self.motion = motion
        self.streams = [stream for stream in (appearance, motion) if stream]
        if not self.streams:
            raise ValueError("appearance or motion is required, got None for both")
        if len(self.streams) == 2 and not memory_config:
            raise ValueError("memory_config is required with two streams, got None")
        in_channels = (appearance.config.out_channels if appearance else 0) + (1 if motion else 0)
        self.memory = VisualMemory(memory_config, in_channels) if memory_config else None

    def forward(self, stream_outputs: list[Tensor]) -> Tensor:
        """Map one clip's (T, C, h, w) output of each of `streams` to (T, 1, h, w) logits."""
        if self.memory:
            return self.memory(self.join_streams(stream_outputs))
        (output,) = stream_outputs
        return self.appearance.logit_head(output) if self.appearance else output

    def join_streams(self, stream_outputs: list[Tensor]) -> Tensor:
        """Return the memory's (T, C, h, w) input: the appearance features, then the motion probability."""
        if not self.motion:
            return stream_outputs[0]
        *appearance_features, motion_logits = stream_outputs
        if appearance_features:
            grid_shape = list(appearance_features[0].shape[2:])
        else:
            stride = self.motion.config.mpnet.stride
            grid_shape = [length * stride // FEATURE_STRIDE for length in motion_logits.shape[2:]]
        motion_probability = F.interpolate(motion_logits.sigmoid(), grid_shape, mode="bilinear")
        return torch.cat([*appearance_features, motion_probability], dim=1)


def save_two_stream(model: TwoStreamModel, path: Path) -> None:
    """Write the trained layers and their configurations. The frozen backbone is not included."""
    networks = {"appearance": model.appearance, "motion": model.motion, "memory": model.memory}
    config = {name: network.config.model_dump() for name, network in networks.items() if network}
    if model.appearance:
        config["pretrained"] = model.appearance.backbone_signature.model_dump()
    save_module(path, _WEIGHTS_FORMAT, config, model)


def load_two_stream(path: Path) -> TwoStreamModel:
    """Read a model in evaluation mode.

    Raises:
        SetupError: If `path` is not a complete two-stream weights file.
    """
    return load_module(path, _WEIGHTS_FORMAT, _build_model)


def _build_model(config: Config) -> TwoStreamModel:
    appearance = motion = memory_config = None
    if "appearance" in config:
        signature = BackboneSignature.model_validate(config["pretrained"])
        appearance = AppearanceStream(AppearanceConfig.model_validate(config["appearance"]), signature)
    if "motion" in config:
        motion = MotionStream(MotionConfig.model_validate(config["motion"]))
    if "memory" in config:
        memory_config = MemoryConfig.model_validate(config["memory"])
    return TwoStreamModel(appearance, motion, memory_config)


def _migrate_v1(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    return config, rename_prefixes(tensors, V1_TENSOR_PREFIXES)


def _initialize_xavier(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


_WEIGHTS_FORMAT = WeightsFormat("two_stream", _migrate_v1)
