"""Torch operations on (B, C, H, W) images and (B, 2, H, W) flows in pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

FILTER_TAP_COUNT = 5


def arrays_to_batch(arrays: Sequence[np.ndarray], device: str) -> Tensor:
    """Stack (H, W, C) arrays into a (B, C, H, W) float32 tensor."""
    return torch.from_numpy(np.stack(arrays)).to(device).permute(0, 3, 1, 2).float().contiguous()


def batch_to_arrays(batch: Tensor) -> list[np.ndarray]:
    """Split a (B, C, H, W) tensor into (H, W, C) arrays."""
    return list(batch.permute(0, 2, 3, 1).contiguous().cpu().numpy())


def scale_flow_components(flow: Tensor, x_factor: float, y_factor: float) -> Tensor:
    return flow * flow.new_tensor([x_factor, y_factor]).view(2, 1, 1)


def flow_to_grid(flow: Tensor) -> Tensor:
    """Return the (B, H, W, 2) grid for `grid_sample(align_corners=True)` that warps by `flow`."""
    height, width = flow.shape[2:]
    axes = [torch.arange(length, device=flow.device) for length in (width, height)]
    coordinates = (torch.stack(torch.meshgrid(axes, indexing="xy")) + flow).permute(0, 2, 3, 1)
    return 2 * coordinates / flow.new_tensor([width - 1, height - 1]) - 1


def sample_images(images: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Apply `grid_sample` with a clamped grid, because MPS does not support border padding."""
    return functional.grid_sample(images, grid.clamp(-1, 1), mode, align_corners=True)


def compute_gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the five-point central differences along x and y."""
    padded = functional.pad(images, (2, 2, 2, 2), "replicate")
    return _compute_derivative(padded[..., 2:-2, :], dim=3), _compute_derivative(padded[..., 2:-2], dim=2)


def apply_median_filter(images: Tensor) -> Tensor:
    """Apply a separable 5-tap median, as a min/max network, which is much faster than sorting."""
    filtered = functional.pad(images, (2, 2, 2, 2), "replicate")
    for dim in (3, 2):
        a, b, c, d, e = _get_taps(filtered, dim)
        lower = a.minimum(b).maximum(c.minimum(d))
        upper = a.maximum(b).minimum(c.maximum(d))
        filtered = lower.minimum(upper).maximum(lower.maximum(upper).minimum(e))
    return filtered


def _compute_derivative(padded: Tensor, dim: int) -> Tensor:
    taps = _get_taps(padded, dim)
    return (taps[3] - taps[1]).mul_(2 / 3).sub_(taps[4] - taps[0], alpha=1 / 12)


def _get_taps(padded: Tensor, dim: int) -> list[Tensor]:
    length = padded.shape[dim] - FILTER_TAP_COUNT + 1
    return [padded.narrow(dim, start, length) for start in range(FILTER_TAP_COUNT)]
