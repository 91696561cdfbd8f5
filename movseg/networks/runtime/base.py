"""The runtime interface, and the registry of the networks that a runtime can load."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from safetensors import safe_open

DeviceArray: TypeAlias = Any
"""An np.ndarray, or a torch tensor on a GPU. Both support indexing and arithmetic, and are valid inputs."""


class Runtime(Protocol):
    """Runs named network modules. All methods are thread-safe."""

    batch_size: int
    """Maximum number of samples per call of `run`."""
    prefers_static_shapes: bool
    """Whether a new input shape costs more than the computation that cropping an input saves."""
    position_embeddings: np.ndarray
    """(384, 37, 37) float32 position embeddings of the backbone's pretraining grid."""

    def run(
        self, module_name: str, *inputs: Sequence[DeviceArray], keep_on_device: bool = False
    ) -> list[DeviceArray]:
        """Return the outputs of one module for one batch, each with a batch axis.

        Args:
            module_name: Name of the module.
            inputs: Each input of the module, as one array per sample.
            keep_on_device: Return without waiting for the device. If False, the outputs are NumPy arrays.
        """

    def concatenate_arrays(self, arrays: Sequence[DeviceArray]) -> DeviceArray:
        """Concatenate outputs of `run` along their first axis, on the device."""

    def download_arrays(self, arrays: Sequence[DeviceArray]) -> list[np.ndarray]:
        """Convert outputs of `run`, or slices of them, to NumPy arrays."""


@dataclass(frozen=True)
class NetworkSpec:
    """A group of modules that share their weights files, and that are exported to ONNX together."""

    source_module: str
    """Import path of the Python module that defines `load_modules` and `make_example_inputs`."""
    quantized_modules: tuple[str, ...] = ()
    """Modules whose ONNX graphs use int8 matrix multiplication."""
    dynamic_shapes: bool = True
    """Whether the ONNX graphs accept any spatial size."""


BACKBONE_NETWORK = NetworkSpec("movseg.networks.dinov2", quantized_modules=("backbone",))
ADAPTED_BACKBONE_NETWORK = NetworkSpec("movseg.networks.keyframe.adapters", quantized_modules=("backbone",))
KEYFRAME_NETWORK = NetworkSpec("movseg.networks.keyframe.model")
SAM_NETWORK = NetworkSpec(
    "movseg.networks.sam2.model",
    quantized_modules=("sam_image_encoder", "sam_memory_predictor"),  # These run on every frame.
    dynamic_shapes=False,
)


def run_batched(
    runtime: Runtime,
    module_name: str,
    samples: Sequence[Sequence[DeviceArray]],
    *,
    keep_on_device: bool = False,
) -> list[list[DeviceArray]]:
    """Run a module on any number of samples, in batches of `runtime.batch_size`.

    Args:
        runtime: Runtime that provides the module.
        module_name: Name of the module.
        samples: The input arrays of each sample, without a batch axis.
        keep_on_device: As in `Runtime.run`.

    Returns:
        The output arrays of each sample, without a batch axis.
    """
    results: list[list[DeviceArray]] = []
    for start in range(0, len(samples), runtime.batch_size):
        batch = samples[start : start + runtime.batch_size]
        outputs = runtime.run(module_name, *zip(*batch, strict=True), keep_on_device=keep_on_device)
        results += map(list, zip(*outputs, strict=True))
    return results


def load_position_embeddings(backbone_path: Path) -> np.ndarray:
    """Return the (384, 37, 37) float32 patch position embeddings in the backbone's weights file."""
    with safe_open(backbone_path, "np") as file:
        embeddings = file.get_tensor("embeddings.position_embeddings")[0, 1:]
    grid_size = isqrt(len(embeddings))
    return embeddings.T.reshape(-1, grid_size, grid_size).copy()
