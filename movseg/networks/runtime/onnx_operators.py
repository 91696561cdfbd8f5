"""Replacements for torch layers and functions that export as ONNX Runtime's faster operators."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

MAX_QUANTIZED_WEIGHT = 63
"""Without VNNI, x86 sums pairs of 8-bit products in 16 bits. With 7-bit weights, no sum overflows."""
CHANNEL_BLOCK_SIZE = 8
"""ONNX Runtime's pooling is vectorized only for multiples of this channel count."""


class DynamicQuantizeMatMul(torch.autograd.Function):
    """ONNX Runtime's operator of this name: it quantizes its input to uint8 and multiplies in integers."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        """Return zeros with the shape of the result, which is all that tracing needs."""
        return x.new_zeros(*x.shape[:-1], len(bias))

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, scale: Any, bias: Any) -> Any:
        zero_point = graph.op("Constant", value_t=torch.zeros(bias.type().sizes(), dtype=torch.int8))
        output = graph.op("com.microsoft::DynamicQuantizeMatMul", x, weight, scale, zero_point, bias)
        leading_sizes = x.type().varyingSizes()[:-1]
        return output.setType(x.type().with_sizes([*leading_sizes, *bias.type().sizes()]))


class QuantizedLinear(nn.Module):
    """A linear layer with int8 weights and one scale per output channel, for export only."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        scale = weight.abs().amax(1).clamp_min(torch.finfo().tiny) / MAX_QUANTIZED_WEIGHT
        self.weight = nn.Buffer((weight / scale[:, None]).round_().to(torch.int8).T.contiguous())
        self.scale = nn.Buffer(scale)
        self.bias = nn.Buffer(linear.bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        return DynamicQuantizeMatMul.apply(x, self.weight, self.scale, self.bias)


class TransposedSubpixelConv(nn.Module):
    """A 1×1 `conv` and a pixel shuffle as one transposed convolution, which ONNX Runtime runs faster."""

    def __init__(self, conv: nn.Conv2d, factor: int) -> None:
        super().__init__()
        # The bias differs between subpixels, so it is the weight of an additional input channel of ones.
        weight = torch.cat([conv.weight.flatten(1), conv.get_parameter("bias")[:, None]], 1).detach()
        self.weight = nn.Buffer(weight.T.unflatten(1, (-1, factor, factor)).contiguous())
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(F.pad(x, (0, 0, 0, 0, 0, 1), value=1), self.weight, stride=self.factor)


class MultiHeadAttention(torch.autograd.Function):
    """ONNX Runtime's operator of this name, on (N, tokens, channels) tensors."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, head_count: int) -> Tensor:
        """Return zeros with the shape of the result, which is all that tracing needs."""
        return query.new_zeros(*query.shape[:2], value.shape[2])

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, head_count: int) -> Any:
        output = graph.op("com.microsoft::MultiHeadAttention", query, key, value, num_heads_i=head_count)
        return output.setType(query.type().with_sizes([None] * 3))


class ConstantReshape(torch.autograd.Function):
    """A reshape whose target is a constant, in which 0 keeps the input's size on that axis."""

    @staticmethod
    def forward(context: Any, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])

    @staticmethod
    def symbolic(graph: Any, x: Any, shape: tuple[int, ...]) -> Any:
        return graph.op("Reshape", x, graph.op("Constant", value_t=torch.tensor(shape)))


class OperatorSubstitution(TorchFunctionMode):
    """Inside this context, the calling thread's torch calls are traced as faster equivalents."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is F.gelu:
            return F.gelu(args[0], approximate="tanh")  # The error is below 0.001.
        if function is F.scaled_dot_product_attention and not kwargs:
            return _apply_fused_attention(*args)
        if function is F.avg_pool2d and args[1:] == (2,) and int(args[0].shape[1]) % CHANNEL_BLOCK_SIZE:
            return F.interpolate(args[0], scale_factor=0.5, mode="bilinear")
        if function is Tensor.unflatten and _is_constant_split_of_last_axis(*args):
            x, axis, sizes = args
            return ConstantReshape.apply(x, (0,) * axis + sizes)
        return function(*args, **kwargs or {})


def substitute_layers(module: nn.Module, *, quantize: bool) -> nn.Module:
    """Return a copy of `module` with faster layers for export. `quantize` converts linear layers to int8."""
    replacements: dict[int, Any] = {}
    for layer in module.modules():
        if quantize and isinstance(layer, nn.Linear):
            replacements[id(layer)] = QuantizedLinear(layer)
        elif isinstance(layer, nn.Sequential):
            match list(layer):
                case [nn.Conv2d(kernel_size=(1, 1)) as conv, nn.PixelShuffle(upscale_factor=factor)]:
                    replacements[id(layer)] = TransposedSubpixelConv(conv, factor)
    return deepcopy(module, memo=replacements)


def _is_constant_split_of_last_axis(x: Tensor, axis: int, sizes: tuple[Any, ...]) -> bool:
    """The tracer represents a size that depends on an input as a tensor."""
    return axis == x.ndim - 1 and all(isinstance(size, int) for size in sizes)


def _apply_fused_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend on (N, heads, tokens, channels) tensors. The transposes cancel the caller's."""
    head_count = int(query.shape[1])
    inputs = [ConstantReshape.apply(x.transpose(1, 2), (0, 0, -1)) for x in (query, key, value)]
    output = MultiHeadAttention.apply(*inputs, head_count)
    return ConstantReshape.apply(output, (0, 0, head_count, -1)).transpose(1, 2)
