from functools import partial

import numpy as np
import pytest
import torch

from movseg import segment
from movseg.benchmarks.metrics import compute_iou
from movseg.networks.runtime import cuda_graphs
from movseg.networks.runtime.torch_runtime import TorchRuntime
from tests.networks.runtime.test_cuda_graphs import capture_fake_graph
from tests.scenes import make_moving_and_static_objects


def predict_masks(device):
    images = make_moving_and_static_objects(5)[0]
    return np.array([result.mask for result in segment(images, preset="fast", device=device)])


def load_torch_runtime(device, weights_path, backbone_directory, **options):
    return TorchRuntime(weights_path, backbone_directory, device, **options)


@pytest.fixture(scope="module")
def onnx_masks():
    masks = predict_masks("cpu")
    assert masks.any()
    return masks


@pytest.mark.parametrize("half_precision", [False, True])
def test_batched_torch_runtime_matches_onnx_runtime(onnx_masks, monkeypatch, half_precision):
    load_runtime = partial(load_torch_runtime, half_precision=half_precision)
    monkeypatch.setattr("movseg.segmentation.pipeline.load_runtime", load_runtime)
    assert compute_iou(predict_masks("cpu"), onnx_masks) > 0.97


def test_static_graph_buffers_do_not_change_the_masks(onnx_masks, monkeypatch):
    def load_runtime(*arguments):
        runtime = load_torch_runtime(*arguments, half_precision=False)
        runtime._graphs = cuda_graphs.CudaGraphCache("cpu", runtime.batch_size)
        return runtime

    monkeypatch.setattr(cuda_graphs, "capture_graph", capture_fake_graph)
    monkeypatch.setattr("movseg.segmentation.pipeline.load_runtime", load_runtime)
    assert compute_iou(predict_masks("cpu"), onnx_masks) > 0.97


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_gpu_matches_onnx_runtime(onnx_masks, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    assert compute_iou(predict_masks(device), onnx_masks) > 0.97
