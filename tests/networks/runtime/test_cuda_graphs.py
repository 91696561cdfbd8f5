import pytest
import torch

from movseg.networks.runtime import cuda_graphs


def capture_fake_graph(function):
    """Like a CUDA graph, a replay overwrites the outputs of the capture."""
    outputs = function()

    def replay_graph():
        for output, new_output in zip(outputs, function(), strict=True):
            output.copy_(new_output)

    return outputs, replay_graph


@pytest.fixture
def captured_shapes(monkeypatch):
    shapes = []

    def record_capture(function):
        outputs, replay = capture_fake_graph(function)
        shapes.append(tuple(outputs[0].shape))
        return outputs, replay

    monkeypatch.setattr(cuda_graphs, "capture_graph", record_capture)
    return shapes


def run_doubling_module(cache, shape):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))
    (output,) = cache.run_module("double", lambda inputs: [2 * inputs[0]], [x])
    assert torch.equal(output, 2 * x)


def test_run_module_pads_batches_to_share_graphs(captured_shapes):
    cache = cuda_graphs.CudaGraphCache("cpu", 8)
    for sample_count in (8, 3, 1, 5, 2, 1):
        run_doubling_module(cache, (sample_count, 4))
    assert captured_shapes == [(8, 4), (1, 4), (2, 4)]


def test_run_module_evicts_the_least_recently_used_graph(captured_shapes, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPH_COUNT", 2)
    cache = cuda_graphs.CudaGraphCache("cpu", 8)
    for width in (1, 2, 1, 3, 1, 2):
        run_doubling_module(cache, (1, width))
    assert captured_shapes == [(1, 1), (1, 2), (1, 3), (1, 2)]
