"""Inference with the trained networks. Outputs are float32 on the CPU, so a long clip needs no GPU memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from movseg.networks.precision import create_autocast_context
from movseg.networks.two_stream import AppearanceStream, MotionStream, TwoStreamModel
from movseg.segmentation.two_stream.backbones import FrozenBackbone
from movseg.segmentation.two_stream.inputs import build_motion_input


def compute_appearance_features(
    stream: AppearanceStream, backbone: FrozenBackbone, image: np.ndarray, device: str
) -> Tensor:
    """Return the (1, C, h, w) features of a uint8 RGB image of any size."""
    return _run_inference(stream.projection, backbone.extract_features(image), device)


def compute_motion_logits(
    stream: MotionStream, image: np.ndarray, next_image: np.ndarray, flow: np.ndarray, device: str
) -> Tensor:
    """Return MP-Net's (1, 1, h, w) logits for `build_motion_input` arguments at the stream's input size."""
    motion_input = build_motion_input(stream.config.inputs, image, next_image, flow)
    return _run_inference(stream, stack_images([motion_input], device), device)


def predict_clip_logits(
    model: TwoStreamModel, outputs_by_frame: Sequence[Sequence[Tensor]], device: str
) -> np.ndarray:
    """Return (T, h, w) logits, given for each of T frames the (1, C, h, w) output of each stream."""
    outputs_by_stream = [
        torch.cat(outputs).to(device, memory_format=torch.channels_last)
        for outputs in zip(*outputs_by_frame, strict=True)
    ]
    logits = _run_inference(model, outputs_by_stream, device)
    return logits[:, 0].contiguous().numpy()


def stack_images(images: Sequence[np.ndarray], device: str) -> Tensor:
    """Stack (H, W, C) arrays into an (N, C, H, W) tensor in channels-last memory format."""
    return torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2)


def _run_inference(network: Callable[[Any], Tensor], inputs: object, device: str) -> Tensor:
    with torch.no_grad(), create_autocast_context(device):
        return network(inputs).float().cpu()
