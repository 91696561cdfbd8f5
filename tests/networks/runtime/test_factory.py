import ctypes
import platform

import pytest
import torch

from movseg.errors import SetupError
from movseg.networks.runtime.factory import select_device


@pytest.fixture
def cuda_machine(monkeypatch):
    """Simulate Linux with a CUDA driver and a GPU. Kernels run on the CPU."""
    create_ones = torch.ones
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda size, device: create_ones(size))


def test_select_device_auto_selects_cuda(cuda_machine):
    assert select_device("auto") == "cuda"
    assert select_device("cpu") == "cpu"


@pytest.mark.parametrize(("machine", "expected"), [("arm64", "mps"), ("x86_64", "cpu")])
def test_select_device_auto_selects_mps_on_apple_silicon(cuda_machine, monkeypatch, machine, expected):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert select_device("auto") == expected


def test_select_device_rejects_a_gpu_that_torch_does_not_detect(cuda_machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert select_device("auto") == "cpu"
    with pytest.raises(SetupError, match="device cuda is not available: torch does not detect it"):
        select_device("cuda")


def test_select_device_rejects_a_gpu_without_kernels(cuda_machine, monkeypatch):
    def launch_kernel(size, device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nA second line")

    monkeypatch.setattr(torch, "ones", launch_kernel)
    assert select_device("auto") == "cpu"
    with pytest.raises(SetupError, match=r"no kernel image is available\); try --device cpu"):
        select_device("cuda")
