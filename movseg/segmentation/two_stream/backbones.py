"""The frozen backbones of the appearance stream, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from movseg.errors import SetupError
from movseg.networks import hub
from movseg.networks.config import FEATURE_QUANTIZATION_SCALE
from movseg.networks.deeplab import DilatedBackbone, load_dilated_resnet, load_dilated_vgg
from movseg.networks.feature_extractor import FeatureExtractor
from movseg.networks.precision import move_to_device, select_compute_dtype
from movseg.networks.runtime.factory import load_runtime
from movseg.networks.two_stream import AppearanceStream
from movseg.networks.two_stream_config import (
    FEATURE_STRIDE,
    MIN_SIDE_LENGTH,
    AppearanceConfig,
    BackboneName,
    BackboneSignature,
)
from movseg.segmentation.two_stream.inputs import resize_short_side
from movseg.storage.hashing import compute_file_sha256

FeatureFunction = Callable[[np.ndarray], Tensor]
"""Maps an (8h, 8w, 3) uint8 RGB image to (1, C, h, w) features on the device."""

BackboneLoader = Callable[[AppearanceConfig, str, Path | None], tuple[FeatureFunction, str]]
"""Takes the arguments of `load_backbone`. Returns the network and the SHA-256 of its weights file."""


@dataclass(frozen=True)
class FrozenBackbone:
    compute_features: FeatureFunction
    short_side: int
    signature: BackboneSignature

    def extract_features(self, image: np.ndarray) -> Tensor:
        """Downsample a uint8 RGB image of any size, and return its (1, C, h, w) features on the device."""
        return self.compute_features(resize_short_side(image, self.short_side))


def load_backbone(config: AppearanceConfig, device: str, backbone_directory: Path | None) -> FrozenBackbone:
    """Load the backbone of `config` from `backbone_directory`, or from the hub if that is None.

    Raises:
        SetupError: If its weights file is unavailable or has another architecture.
    """
    compute_features, sha256 = BACKBONE_LOADERS[config.backbone](config, device, backbone_directory)
    blank_image = np.zeros((MIN_SIDE_LENGTH, MIN_SIDE_LENGTH, 3), np.uint8)
    signature = BackboneSignature(channels=compute_features(blank_image).shape[1], sha256=sha256)
    return FrozenBackbone(compute_features, config.short_side, signature)


def verify_backbone(backbone: FrozenBackbone, stream: AppearanceStream) -> None:
    """Raise SetupError unless `stream` was trained on `backbone`."""
    if backbone.signature != stream.backbone_signature:
        raise SetupError(
            f"the weights were trained on the backbone {stream.config.repository} with SHA-256 "
            f"{stream.backbone_signature.sha256}, got a backbone with SHA-256 {backbone.signature.sha256}"
        )


def _load_deeplab(
    load_network: Callable[[Path], DilatedBackbone],
    config: AppearanceConfig,
    device: str,
    directory: Path | None,
) -> tuple[FeatureFunction, str]:
    path = directory / hub.WEIGHTS_FILE_NAME if directory else hub.download_weights(config.repository)
    try:
        network = load_network(path)
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise SetupError(f"missing, truncated, or not a {config.backbone} backbone", path=path) from error
    network = move_to_device(network, device).to(select_compute_dtype(device))

    def compute_features(image: np.ndarray) -> Tensor:
        return network(torch.tensor(image[None], device=device))

    return compute_features, compute_file_sha256(path)


def _load_dinov2(
    config: AppearanceConfig, device: str, directory: Path | None
) -> tuple[FeatureFunction, str]:
    """Load the presets' backbone. It upsamples its input so that one patch covers one grid cell."""
    if config.repository != hub.BACKBONE.repository:
        raise SetupError(
            f"trunk='dinov2' requires repository={hub.BACKBONE.repository!r}, got {config.repository!r}"
        )
    get_extractor = lru_cache(partial(FeatureExtractor, load_runtime(device, None, directory)))

    def compute_features(image: np.ndarray) -> Tensor:
        grid_size = image.shape[1] // FEATURE_STRIDE, image.shape[0] // FEATURE_STRIDE
        (quantized,) = get_extractor(grid_size).extract_features([image])
        features = torch.from_numpy(quantized[None]).to(device, select_compute_dtype(device))
        return (features / FEATURE_QUANTIZATION_SCALE).contiguous(memory_format=torch.channels_last)

    return compute_features, hub.BACKBONE.sha256


BACKBONE_LOADERS: dict[BackboneName, BackboneLoader] = {
    "deeplab-v1": partial(_load_deeplab, load_dilated_vgg),
    "deeplab-v2": partial(_load_deeplab, load_dilated_resnet),
    "dinov2": _load_dinov2,
}
