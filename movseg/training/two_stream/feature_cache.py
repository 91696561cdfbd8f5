"""Caches the inputs that training reads repeatedly: flow, and the outputs of the frozen streams."""

import hashlib
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from movseg.flow.backends import FlowConfig, load_backend
from movseg.flow.base import FlowEstimator
from movseg.flow.ops import resize_flow
from movseg.image.transforms import downsample_2x, resize_image
from movseg.networks.precision import move_to_device
from movseg.networks.two_stream import AppearanceStream, MotionStream
from movseg.networks.two_stream_config import AppearanceConfig
from movseg.segmentation.two_stream.backbones import FrozenBackbone, load_backbone, verify_backbone
from movseg.segmentation.two_stream.inputs import resize_short_side
from movseg.segmentation.two_stream.streams import compute_appearance_features, compute_motion_logits
from movseg.storage.hashing import hash_config
from movseg.training.cache import RECORD_SUFFIX, Arrays, load_or_compute
from movseg.training.two_stream.data import HASH_LENGTH, Sample


class FramePair(NamedTuple):
    image: np.ndarray
    """(H, W, 3) uint8 RGB, like `next_image`."""
    next_image: np.ndarray
    flow: np.ndarray
    """(H, W, 2) float32, in pixels."""
    mask: np.ndarray
    """(H, W) uint8, where 255 is foreground."""


class StreamOutput(NamedTuple):
    features: Tensor
    """(1, C, h, w) float32 on the CPU: appearance features or motion logits."""
    mask: np.ndarray
    """The uint8 ground truth at half the stream's input size."""


class FeatureCache:
    """The disk cache of one training run, and the frozen models that fill it."""

    def __init__(
        self, directory: Path, device: str, backbone_directory: Path | None, flow_config: FlowConfig
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.device = device
        self._flow_config = flow_config
        self.get_backbone: Callable[[AppearanceConfig], FrozenBackbone] = cache(
            partial(load_backbone, device=device, backbone_directory=backbone_directory)
        )

    def load_frame_pair(self, sample: Sample, short_side: int, *, use_ground_truth_flow: bool) -> FramePair:
        """Return a sample downsampled to `short_side`. Without ground truth, its flow is estimated."""
        load_flow = sample.load_flow if use_ground_truth_flow else None

        def compute_record() -> Arrays:
            image, mask = (resize_short_side(array, short_side) for array in sample.load_frame_and_mask())
            size = image.shape[1], image.shape[0]
            next_image = resize_image(sample.load_next_frame(), size)
            if load_flow:
                flow = resize_flow(load_flow(), size)
            else:
                (flow,) = self._flow_estimator(image, next_image)
            return {"images": np.vstack([image, next_image]), "flow": flow.astype(np.float16), "mask": mask}

        path = self._get_record_path("frame_pair", sample.key, short_side, bool(load_flow))
        record = load_or_compute(path, compute_record, {"images": "jpg", "mask": "png"})
        image, next_image = np.vsplit(record["images"], 2)
        return FramePair(image, next_image, record["flow"].astype(np.float32), record["mask"])

    def make_feature_reader(
        self, stream: AppearanceStream | MotionStream
    ) -> Callable[[Sample], StreamOutput]:
        """Return a function that reads a trained stream's output. Puts `stream` in evaluation mode."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in stream.state_dict().items()}
        weights_sha256 = hashlib.sha256(save(tensors)).hexdigest()
        move_to_device(stream, self.device).eval()

        def read_output(sample: Sample) -> StreamOutput:
            path = self._get_record_path("stream_output", sample.key, weights_sha256)
            record = load_or_compute(path, partial(self._compute_stream_record, stream, sample))
            return StreamOutput(torch.from_numpy(record["features"]).float(), record["mask"])

        return read_output

    def _compute_stream_record(self, stream: AppearanceStream | MotionStream, sample: Sample) -> Arrays:
        short_side = stream.config.short_side
        if isinstance(stream, MotionStream):
            image, next_image, flow, mask = self.load_frame_pair(
                sample, short_side, use_ground_truth_flow=False
            )
            features = compute_motion_logits(stream, image, next_image, flow, self.device)
        else:
            image, mask = sample.load_frame_and_mask()
            mask = resize_short_side(mask, short_side)
            backbone = self.get_backbone(stream.config)
            verify_backbone(backbone, stream)
            features = compute_appearance_features(stream, backbone, image, self.device)
        return {"features": features.half().numpy(), "mask": downsample_2x(mask)}

    @cached_property
    def _flow_estimator(self) -> FlowEstimator:
        return load_backend(self._flow_config.backend, self.device, self._flow_config.checkpoint)

    def _get_record_path(self, *key: object) -> Path:
        return self.directory / f"{hash_config(key, HASH_LENGTH)}{RECORD_SUFFIX}"
