"""Replays modules as CUDA graphs, which replace hundreds of kernel launches from Python by one."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

MAX_GRAPH_COUNT = 48
"""Each graph keeps its activations allocated. One video needs about 10."""

Forward = Callable[[Sequence[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class CapturedGraph:
    """`replay` reads the static `inputs` and overwrites the static `outputs`."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    replay: Callable[[], None]


class CudaGraphCache:
    """The most recently used graphs, by module and input shapes. This class is not thread-safe."""

    def __init__(self, device: str, max_batch_size: int) -> None:
        self._device = device
        self._batch_sizes = (1, 2, max_batch_size)
        self._graphs: OrderedDict[Hashable, CapturedGraph] = OrderedDict()

    def run_module(self, module_name: str, forward: Forward, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Enqueue `forward(inputs)` on the current stream. Its results are valid until the next call.

        The batch is padded to one of a few sizes, so that few graphs are captured.
        """
        sample_count = len(inputs[0])
        batch_size = min(size for size in self._batch_sizes if size >= sample_count)
        key = (module_name, batch_size, *((tensor.shape[1:], tensor.dtype) for tensor in inputs))
        if key not in self._graphs:
            static_inputs = [
                torch.zeros(batch_size, *tensor.shape[1:], dtype=tensor.dtype, device=self._device)
                for tensor in inputs
            ]
            self._graphs[key] = CapturedGraph(static_inputs, *capture_graph(partial(forward, static_inputs)))
            if len(self._graphs) > MAX_GRAPH_COUNT:
                self._graphs.popitem(last=False)
        self._graphs.move_to_end(key)
        graph = self._graphs[key]
        for static_input, tensor in zip(graph.inputs, inputs, strict=True):
            static_input[:sample_count].copy_(tensor, non_blocking=True)
        graph.replay()
        return [output[:sample_count] for output in graph.outputs]


def capture_graph(function: Callable[[], list[Tensor]]) -> tuple[list[Tensor], Callable[[], None]]:
    """Return the output tensors of `function`, and a function that recomputes them in place."""
    stream = _get_capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()  # cuBLAS and cuDNN create their per-thread handles and plans, which cannot be captured.
    graph = torch.cuda.CUDAGraph()
    # In "thread_local" mode, other threads may allocate memory and wait for events during the capture.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = function()
    return outputs, graph.replay


@cache
def _get_capture_stream() -> torch.cuda.Stream:
    """cuBLAS allocates a workspace for each stream, so all captures share one."""
    return torch.cuda.Stream()
