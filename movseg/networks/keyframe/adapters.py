"""Low-rank adapters (LoRA) of the backbone. They are merged into its weights, so inference costs no more."""

from pathlib import Path

import torch
from torch import Tensor, nn

from movseg.networks.config import BACKBONE_CHANNELS, BACKBONE_LAYERS
from movseg.networks.dinov2 import Dinov2, make_example_inputs
from movseg.networks.keyframe.weights import KEYFRAME_FORMAT
from movseg.networks.weights import Config, Tensors, load_weights

__all__ = ["BackboneAdapters", "load_modules", "make_example_inputs"]

MLP_CHANNELS = 4 * BACKBONE_CHANNELS
LAYER_SHAPES = {
    **dict.fromkeys(("query", "key", "value", "proj"), (BACKBONE_CHANNELS, BACKBONE_CHANNELS)),
    "fc1": (MLP_CHANNELS, BACKBONE_CHANNELS),
    "fc2": (BACKBONE_CHANNELS, MLP_CHANNELS),
}
FACTOR_SCALE = 0.1
"""Both factors are multiplied by this, so they train at this fraction of the model's learning rate."""


class BackboneAdapters(nn.Module):
    """A rank-`rank` update of each linear layer of each block. With rank 0 it has no parameters."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.ParameterDict(), nn.ParameterDict()
        block_count = BACKBONE_LAYERS[-1]
        for name, (out_channels, in_channels) in LAYER_SHAPES.items() if rank else ():
            self.down[name] = torch.randn(block_count, rank, in_channels) / (FACTOR_SCALE * in_channels**0.5)
            self.up[name] = torch.zeros(block_count, out_channels, rank)

    def merge_weights(self, backbone: Dinov2) -> dict[str, Tensor]:
        """Return the adapted weights of `backbone` by state dict name, without modifying it.

        Each row's update is proportional to the row's norm, which LayerScale makes very unequal.
        """
        merged = {}
        for name, down in self.down.items():
            weights = torch.stack(
                [block.get_submodule(name).get_parameter("weight") for block in backbone.blocks]
            )
            update = FACTOR_SCALE**2 * weights.norm(dim=2, keepdim=True) * (self.up[name] @ down)
            for index, weight in enumerate((weights + update).unbind()):
                merged[f"blocks.{index}.{name}.weight"] = weight
        return merged


def load_modules(backbone_path: Path, weights_path: Path) -> dict[str, nn.Module]:
    """Return the backbone, with the adapters of a keyframe weights file, under its runtime module name."""

    def build_adapters(config: Config, tensors: Tensors) -> BackboneAdapters:
        adapters = BackboneAdapters(config["adapter_rank"])
        adapters.load_state_dict(
            {name: torch.tensor(tensors[f"adapters.{name}"]) for name in adapters.state_dict()}
        )
        return adapters

    backbone = Dinov2(backbone_path).eval()
    with torch.no_grad():
        merged = load_weights(weights_path, KEYFRAME_FORMAT, build_adapters).merge_weights(backbone)
    backbone.load_state_dict(merged, strict=False)
    return {"backbone": backbone}
