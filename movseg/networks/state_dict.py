"""Builds torch layers from a pretrained state dict, whose tensor shapes determine the layer sizes."""

from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


@dataclass(frozen=True)
class StateDictView:
    """The tensors whose names start with `prefix`. `view / "name"` is the view of a submodule."""

    tensors: dict[str, Tensor]
    prefix: str = ""

    def __truediv__(self, name: str) -> "StateDictView":
        return StateDictView(self.tensors, f"{self.prefix}{name}.")

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name]

    def get_weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self[f"{name}.weight"], self[f"{name}.bias"]

    def load_linear(self, name: str) -> nn.Linear:
        """Return a linear layer, or a 1×1 convolution as a linear layer."""
        return build_linear(*self.get_weight_and_bias(name))

    def fuse_linear_layers(self, first_name: str, second_name: str) -> nn.Linear:
        """Return one linear layer that is equivalent to applying two in sequence."""
        first_weight, first_bias = self.get_weight_and_bias(first_name)
        second_weight, second_bias = self.get_weight_and_bias(second_name)
        weight = second_weight.flatten(1) @ first_weight.flatten(1)
        bias = second_weight.flatten(1) @ first_bias + second_bias
        return build_linear(weight, bias)

    def load_layer_norm(self, name: str, epsilon: float = 1e-6) -> nn.LayerNorm:
        weight, bias = self.get_weight_and_bias(name)
        return _assign_parameters(nn.LayerNorm(len(weight), epsilon, device="meta"), weight, bias)

    def load_conv(self, name: str, *, stride: int, padding: int = 0, groups: int = 1) -> nn.Conv2d:
        weight, bias = self.get_weight_and_bias(name)
        out_channels, group_channels, kernel_size, _ = weight.shape
        layer = nn.Conv2d(
            groups * group_channels, out_channels, kernel_size, stride, padding, groups=groups, device="meta"
        )
        return _assign_parameters(layer, weight, bias)


def build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a linear layer with an (out, in) or (out, in, 1, 1) `weight` and an (out,) `bias`."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    return _assign_parameters(layer, weight.flatten(1), bias)


def _assign_parameters(layer: ModuleT, weight: Tensor, bias: Tensor) -> ModuleT:
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer
