"""The GPU runtime: runs the torch modules in batches, and on CUDA as graphs with asynchronous copies."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from movseg.networks.hub import BACKBONE, SAM
from movseg.networks.precision import move_to_device
from movseg.networks.runtime.base import (
    ADAPTED_BACKBONE_NETWORK,
    BACKBONE_NETWORK,
    KEYFRAME_NETWORK,
    SAM_NETWORK,
    DeviceArray,
    load_position_embeddings,
)
from movseg.networks.runtime.cuda_graphs import CudaGraphCache

ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""cuDNN's backend is omitted, because it builds an execution plan for each new shape."""

# Shared by all runtimes, because a process can capture only one CUDA graph at a time. It is held to enqueue
# work, but not to stage inputs or to wait for results.
_submission_lock = Lock()


class TorchRuntime:
    """Implements `Runtime` on a torch device. `half_precision` enables float16 autocast.

    The other arguments are those of `load_runtime`.
    """

    batch_size = 8
    prefers_static_shapes = True

    def __init__(
        self,
        weights_path: Path | None,
        backbone_directory: Path | None,
        device: str,
        *,
        half_precision: bool,
        with_sam: bool = False,
        with_backbone: bool = True,
    ) -> None:
        paths = {}
        if with_backbone:
            backbone_path = BACKBONE.resolve_path(backbone_directory)
            self.position_embeddings = load_position_embeddings(backbone_path)
            if weights_path:
                paths[ADAPTED_BACKBONE_NETWORK] = [backbone_path, weights_path]
            else:
                paths[BACKBONE_NETWORK] = [backbone_path]
        if weights_path:
            paths[KEYFRAME_NETWORK] = [weights_path]
        if with_sam:
            paths[SAM_NETWORK] = [SAM.resolve_path(backbone_directory)]
        self._modules = nn.ModuleDict()
        for network, network_paths in paths.items():
            self._modules.update(import_module(network.source_module).load_modules(*network_paths))
        for layer in self._modules.eval().modules():
            if half_precision and isinstance(layer, nn.Linear | nn.Conv2d):
                layer.half()  # Otherwise autocast converts the weights on every call.
            if isinstance(layer, nn.Conv2d):
                move_to_device(layer, device)
        self._modules.to(device)
        self._device = device
        self._half_precision = half_precision
        self._is_cuda = device == "cuda"
        self._graphs = CudaGraphCache(device, self.batch_size) if self._is_cuda else None

    @torch.inference_mode()
    def run(
        self, module_name: str, *inputs: Sequence[DeviceArray], keep_on_device: bool = False
    ) -> list[DeviceArray]:
        tensors = [self._stack_samples(samples) for samples in inputs]
        with _submission_lock:
            if self._graphs:
                outputs = self._graphs.run_module(
                    module_name, partial(self._call_module, module_name), tensors
                )
                outputs = [output.clone() for output in outputs]
            else:
                outputs = self._call_module(module_name, [tensor.to(self._device) for tensor in tensors])
        return outputs if keep_on_device else self.download_arrays(outputs)

    def concatenate_arrays(self, arrays: Sequence[Tensor]) -> Tensor:
        with _submission_lock:
            return torch.cat(list(arrays))

    def download_arrays(self, arrays: Sequence[Tensor]) -> list[np.ndarray]:
        if not self._is_cuda:
            with _submission_lock:
                return [tensor.cpu().numpy() for tensor in arrays]
        pinned_tensors = [torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True) for tensor in arrays]
        event = torch.cuda.Event(blocking=True)  # The default waits by spinning on a core.
        with _submission_lock:
            for pinned_tensor, tensor in zip(pinned_tensors, arrays, strict=True):
                pinned_tensor.copy_(tensor, non_blocking=True)
            event.record()
        event.synchronize()
        # Callers may keep results for long, which must not hold pinned memory.
        return [pinned_tensor.numpy().copy() for pinned_tensor in pinned_tensors]

    def _stack_samples(self, samples: Sequence[DeviceArray]) -> Tensor:
        """Stack tensors on the device, and NumPy arrays in host memory, which is pinned for CUDA."""
        if isinstance(samples[0], Tensor):
            with _submission_lock:
                return samples[0][None] if len(samples) == 1 else torch.stack(list(samples))
        dtype = getattr(torch, samples[0].dtype.name)
        batch = torch.empty(len(samples), *samples[0].shape, dtype=dtype, pin_memory=self._is_cuda)
        np.stack(samples, out=batch.numpy())
        return batch

    def _call_module(self, module_name: str, inputs: Sequence[Tensor]) -> list[Tensor]:
        autocast = torch.autocast(self._device, torch.float16, self._half_precision, cache_enabled=False)
        with autocast, sdpa_kernel(ATTENTION_BACKENDS):
            outputs = self._modules[module_name](*inputs)
        outputs = (outputs,) if isinstance(outputs, Tensor) else outputs
        return [(output.float() if output.is_floating_point() else output).contiguous() for output in outputs]
