"""Exports the torch modules of a network as ONNX graphs.

The tracing exporter is used because it is more than ten times faster than the one based on `torch.export`.
"""

import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from movseg.concurrency import limit_torch_threads
from movseg.networks.runtime.base import NetworkSpec
from movseg.networks.runtime.onnx_operators import OperatorSubstitution, substitute_layers

OPSET_VERSION = 20


class ExportWrapper(nn.Module):
    """Applies `OperatorSubstitution`, and hides keyword-only parameters, which the exporter mishandles."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> Any:
        with OperatorSubstitution():
            return self.module(*inputs)


def export_network(network: NetworkSpec, weights_paths: Sequence[Path], output_directory: Path) -> None:
    """Write `MODULE_NAME.onnx` for each module of `network`. The graphs have a batch size of 1."""
    source_module = import_module(network.source_module)
    # With one thread, merged weights do not depend on the core count, and no idle thread spins.
    with limit_torch_threads(1), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        modules = source_module.load_modules(*weights_paths)
        example_inputs = source_module.make_example_inputs(modules)
        for name, module in modules.items():
            module = substitute_layers(module, quantize=name in network.quantized_modules)
            path = output_directory / f"{name}.onnx"
            _export_module(module, example_inputs[name], path, dynamic_shapes=network.dynamic_shapes)


def _export_module(
    module: nn.Module, inputs: tuple[Tensor, ...], path: Path, *, dynamic_shapes: bool
) -> None:
    # The exporter would merge two inputs that are the same tensor, so each one is copied.
    inputs = tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs)
    input_names = [f"input_{index}" for index in range(len(inputs))]
    dynamic_axes = {
        name: list(range(1, tensor.ndim)) for name, tensor in zip(input_names, inputs, strict=True)
    }
    torch.onnx.export(
        ExportWrapper(module).eval(),
        inputs,
        path,
        input_names=input_names,
        dynamic_axes=dynamic_axes if dynamic_shapes else None,
        opset_version=OPSET_VERSION,
        dynamo=False,
    )
