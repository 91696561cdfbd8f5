"""Muon for the hidden convolution kernels, and AdamW for all other parameters."""

from typing import Any

import torch
from torch import Tensor, nn

MIN_MUON_CHANNELS = 8
"""Kernels with fewer input or output channels, such as stems and output heads, use AdamW."""


class MuonAdamW:
    """Optimizes the trainable parameters of `module`, which must be in channels-last memory format."""

    def __init__(self, module: nn.Module, weight_decay: float) -> None:
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        # torch's Muon accepts only matrices, so it updates two-dimensional views of the kernels.
        self._kernel_views = {
            parameter: parameter.detach().permute(0, 2, 3, 1).view(len(parameter), -1)
            for parameter in parameters
            if _is_hidden_kernel(parameter)
        }
        other_parameters = [parameter for parameter in parameters if not _is_hidden_kernel(parameter)]
        self._optimizers = (
            torch.optim.Muon(
                list(self._kernel_views.values()), weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW(other_parameters, betas=(0.9, 0.99), weight_decay=0, fused=True),
        )

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def step(self) -> None:
        for kernel, view in self._kernel_views.items():
            view.grad = None if kernel.grad is None else kernel.grad.permute(0, 2, 3, 1).reshape(view.shape)
        for optimizer in self._optimizers:
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def _is_hidden_kernel(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(parameter.shape[:2]) >= MIN_MUON_CHANNELS
