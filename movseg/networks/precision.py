"""Selects the fastest floating-point type and memory format for a torch device."""

from typing import TypeVar

import torch
from torch import nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def select_compute_dtype(device: str) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32, which is faster than emulation."""
    has_bfloat16 = device == "cuda" or (device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if has_bfloat16 else torch.float32


def create_autocast_context(device: str) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled if `device` computes in float32."""
    return torch.autocast(device, torch.bfloat16, enabled=select_compute_dtype(device) == torch.bfloat16)


def move_to_device(module: ModuleT, device: str) -> ModuleT:
    """Move `module` to `device` in channels-last memory format, and return it."""
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
