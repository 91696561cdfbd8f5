import torch
from torch.utils.flop_counter import FlopCounterMode

from movseg.benchmarks.speed.resnet_baseline import build_resnet101, time_baseline


def test_build_resnet101_has_the_published_parameter_and_flop_counts():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_resnet101()
        features = network(torch.empty(1, 3, 224, 224))
    assert features.shape == (1, 2048, 7, 7)
    assert sum(weight.numel() for weight in network.parameters() if weight.ndim == 4) == 42_394_816
    assert round(counter.get_total_flops() / 2e9, 1) == 7.8


def test_time_baseline_runs_two_passes_per_frame_and_restores_thread_count(monkeypatch):
    outputs = []
    network = torch.nn.Identity()
    network.register_forward_hook(lambda _, inputs, output: outputs.append(output))
    monkeypatch.setattr("movseg.benchmarks.speed.resnet_baseline.build_resnet101", lambda: network)
    thread_count = torch.get_num_threads()
    assert len(time_baseline("cpu", thread_count + 1, frame_count=3)) == 3
    assert torch.get_num_threads() == thread_count
    assert len(outputs) == 2 * (2 + 3)
    assert (outputs[0].shape, outputs[0].dtype) == ((1, 3, 384, 384), torch.float32)
    assert outputs[0].is_contiguous(memory_format=torch.channels_last)
