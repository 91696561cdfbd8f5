"""Large-displacement optical flow (Brox and Malik, TPAMI 2011): variational flow guided by sparse matches.

The flow w minimizes, coarse to fine, with the Charbonnier penalty Ψ(s) = √(s² + ε²):

    E(w) = Σ delta Ψ(I₂(x + w) − I₁) + gamma Ψ(∇I₂(x + w) − ∇I₁) + alpha g Ψ(∇w) + beta valid Ψ(w − match)

Differences from the paper: the data terms are normalized by their gradient magnitudes, g weakens smoothness
at image edges, large discontinuities are penalized sublinearly, and a median filter follows each warp.
"""

from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from movseg.flow.base import FlowEstimator, list_directed_pairs
from movseg.flow.matching import MATCH_STRIDE, match_images, refine_motion_boundaries
from movseg.flow.ops import wrap_with_resizing
from movseg.flow.torch_ops import (
    apply_median_filter,
    arrays_to_batch,
    batch_to_arrays,
    compute_gradients,
    flow_to_grid,
    sample_images,
    scale_flow_components,
)

SMOOTHNESS_WEIGHT = 3.0  # alpha
MATCH_WEIGHT = 1.0  # beta
GRADIENT_CONSTANCY_WEIGHT = 1.0  # gamma
BRIGHTNESS_CONSTANCY_WEIGHT = 0.03  # delta
DATA_EPSILON = 0.05
SMOOTHNESS_EPSILON = 0.01
NORMALIZATION_EPSILON = 0.4
"""Image gradient, in gray levels per pixel, below which the data terms are attenuated."""
EDGE_GRADIENT_SCALE = 15.0
"""Image gradient, in gray levels per pixel, at which g has decayed by 1/e."""
MIN_EDGE_WEIGHT = 0.05
DISCONTINUITY_SCALE_PIXELS = 2.0

BLUR_SIGMA = 0.6
PYRAMID_SCALE = 0.6
MIN_PYRAMID_SIDE_LENGTH = 12
WARP_COUNT = 3
REWEIGHTING_COUNT = 2
SOLVER_ITERATIONS = 16
SPECTRAL_RADIUS = 0.9967
"""Assumed spectral radius of the Jacobi iteration, which sets the Chebyshev weights."""


def load_estimator(device: str) -> FlowEstimator:
    """Return the `ldof` backend on the torch `device`."""
    return wrap_with_resizing(partial(_estimate_flows, device))


@torch.inference_mode()
def _estimate_flows(
    device: str, first: np.ndarray, second: np.ndarray, bidirectional: bool = False
) -> list[np.ndarray]:
    height, width = first.shape[:2]
    pairs = list_directed_pairs(first, second, bidirectional=bidirectional)
    matches_per_pair = match_images(first, second)[: len(pairs)]

    gray_pairs = list_directed_pairs(_blur_gray(first), _blur_gray(second), bidirectional=bidirectional)
    images = arrays_to_batch([np.dstack(pair) for pair in gray_pairs], device)
    match_grids = arrays_to_batch(
        [np.dstack([matches.displacements, matches.valid_mask]) for matches in matches_per_pair], device
    )
    dense_matches = match_grids.repeat_interleave(MATCH_STRIDE, 2).repeat_interleave(MATCH_STRIDE, 3)
    match_flow, valid_mask = dense_matches[..., :height, :width].split([2, 1], 1)

    flows = batch_to_arrays(minimize_energy(images, match_flow, valid_mask))
    return [
        refine_motion_boundaries(flow, source, target, matches)
        for flow, (source, target), matches in zip(flows, pairs, matches_per_pair, strict=True)
    ]


def _blur_gray(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY), (0, 0), BLUR_SIGMA)


def minimize_energy(images: Tensor, match_flow: Tensor, valid_mask: Tensor) -> Tensor:
    """Minimize the energy in the module docstring.

    Args:
        images: (B, 2, H, W) source and target grayscale images in [0, 255].
        match_flow: (B, 2, H, W) displacement of each pixel's match, in pixels.
        valid_mask: (B, 1, H, W), 1 where the match is valid and 0 elsewhere.

    Returns:
        (B, 2, H, W) flow, in pixels.
    """
    height, width = images.shape[2:]
    flow = match_flow * valid_mask
    for level_images in _build_pyramid(images):
        shape = list(level_images.shape[2:])
        # As in the paper, the match term is disabled at the finest level.
        level_weight = 0.0 if shape == [height, width] else MATCH_WEIGHT
        flow = _optimize_level(
            _resize_flow(flow, shape, "bilinear"),
            level_images,
            match_flow=_resize_flow(match_flow, shape, "nearest-exact"),
            match_confidence=level_weight * functional.interpolate(valid_mask, shape, mode="nearest-exact"),
            level_scale=shape[1] / width,
        )
    return flow


def _build_pyramid(images: Tensor) -> list[Tensor]:
    """Return the levels, coarsest first."""
    pyramid = [images]
    while True:
        shape = [round(length * PYRAMID_SCALE) for length in pyramid[0].shape[2:]]
        if min(shape) < MIN_PYRAMID_SIDE_LENGTH:
            return pyramid
        pyramid.insert(0, functional.interpolate(pyramid[0], shape, mode="bilinear", antialias=True))


def _resize_flow(flow: Tensor, shape: list[int], mode: str) -> Tensor:
    resized = functional.interpolate(flow, shape, mode=mode)
    return scale_flow_components(resized, shape[1] / flow.shape[3], shape[0] / flow.shape[2])


def _optimize_level(
    flow: Tensor, images: Tensor, *, match_flow: Tensor, match_confidence: Tensor, level_scale: float
) -> Tensor:
    """Run iteratively reweighted least squares on a level of `level_scale` times the full resolution."""
    source, target = images.split(1, 1)
    edge_weights = MIN_EDGE_WEIGHT + torch.exp(torch.hypot(*compute_gradients(source)) / -EDGE_GRADIENT_SCALE)
    for _ in range(WARP_COUNT):
        initial_flow = flow
        brightness_tensor, gradient_tensor = _compute_motion_tensors(source, target, flow)
        for _ in range(REWEIGHTING_COUNT):
            increment = flow - initial_flow
            data_term = _reweight_motion_tensor(brightness_tensor, increment, BRIGHTNESS_CONSTANCY_WEIGHT)
            data_term += _reweight_motion_tensor(gradient_tensor, increment, GRADIENT_CONSTANCY_WEIGHT)
            diagonal, off_diagonal, residual = data_term.split([2, 1, 2], 1)
            match_error = _compute_squared_norm(flow - match_flow)
            match_weight = match_confidence * (match_error + level_scale**2).rsqrt()
            rhs = diagonal * initial_flow + off_diagonal * initial_flow.flip(1) - residual
            rhs += match_weight * match_flow
            smoothness_weights = SMOOTHNESS_WEIGHT * edge_weights * _compute_diffusivity(flow)
            flow = solve_chebyshev_jacobi(
                flow, diagonal + match_weight, off_diagonal, rhs, smoothness_weights
            )
        flow = apply_median_filter(flow)
    return flow


def _compute_motion_tensors(source: Tensor, target: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Linearize brightness and gradient constancy at `flow`.

    Returns:
        Two (B, 6, H, W) motion tensors with the entries xx, yy, xy, xt, yt and tt.
    """
    grid = flow_to_grid(flow)
    warped = sample_images(target, grid, "bicubic")
    in_bounds = torch.maximum(*grid.abs().unbind(3))[:, None] <= 1

    def build_tensor(dx: Tensor, dy: Tensor, dt: Tensor) -> Tensor:
        weight = in_bounds / (dx * dx + dy * dy + NORMALIZATION_EPSILON**2)
        weighted_dx, weighted_dy = weight * dx, weight * dy
        spatial_entries = [weighted_dx * dx, weighted_dy * dy, weighted_dx * dy]
        temporal_entries = [weighted_dx * dt, weighted_dy * dt, weight * dt * dt]
        return torch.cat(spatial_entries + temporal_entries, 1)

    it = warped - source
    ix, iy = compute_gradients(source.lerp(warped, 0.5))
    ixt, iyt = compute_gradients(it)
    ixx, ixy = compute_gradients(ix)
    _, iyy = compute_gradients(iy)
    return build_tensor(ix, iy, it), build_tensor(ixx, ixy, ixt).add_(build_tensor(ixy, iyy, iyt))


def _reweight_motion_tensor(motion_tensor: Tensor, increment: Tensor, weight: float) -> Tensor:
    """Return all entries but tt, multiplied by `weight` and by Ψ' of the residual after `increment`."""
    xx, yy, xy, xt, yt, tt = motion_tensor.split(1, 1)
    u, v = increment.split(1, 1)
    squared_residual = tt + u * (xx * u + 2 * (xy * v + xt)) + v * (yy * v + 2 * yt)
    return motion_tensor[:, :5] * (weight * (squared_residual.clamp_(min=0) + DATA_EPSILON**2).rsqrt())


def _compute_diffusivity(flow: Tensor) -> Tensor:
    squared_gradient = functional.pad(_compute_squared_norm(flow.diff(dim=3)), (0, 1))
    squared_gradient += functional.pad(_compute_squared_norm(flow.diff(dim=2)), (0, 0, 0, 1))
    discontinuity_factor = 1 + squared_gradient / DISCONTINUITY_SCALE_PIXELS**2
    return ((squared_gradient + SMOOTHNESS_EPSILON**2) * discontinuity_factor).rsqrt()


def _compute_squared_norm(flow: Tensor) -> Tensor:
    u, v = flow.split(1, 1)
    return (u * u).addcmul_(v, v)


def solve_chebyshev_jacobi(
    initial_flow: Tensor, diagonal: Tensor, off_diagonal: Tensor, rhs: Tensor, smoothness_weights: Tensor
) -> Tensor:
    """Approximately solve `A w + Σ weight (w − w_neighbor) = rhs` at every pixel, for a symmetric 2×2 A.

    Chebyshev-accelerated Jacobi iteration converges almost as fast as SOR and updates all pixels in parallel.

    Args:
        initial_flow: (B, 2, H, W) initial value of w.
        diagonal: (B, 2, H, W) diagonal of A.
        off_diagonal: (B, 1, H, W) off-diagonal entry of A.
        rhs: (B, 2, H, W) right-hand side.
        smoothness_weights: (B, 1, H, W) weight between each pixel and its right and lower neighbors.

    Returns:
        (B, 2, H, W) flow after `SOLVER_ITERATIONS` iterations.
    """
    horizontal = functional.pad(smoothness_weights[..., :-1], (1, 1))
    vertical = functional.pad(smoothness_weights[..., :-1, :], (0, 0, 1, 1))
    left, right = horizontal[..., :-1], horizontal[..., 1:]
    up, down = vertical[..., :-1, :], vertical[..., 1:, :]
    a11, a22 = (diagonal + (left + right + up + down)).split(1, 1)
    determinant = a11 * a22 - off_diagonal * off_diagonal
    inverse_column1 = torch.cat([a22, -off_diagonal], 1) / determinant
    inverse_column2 = torch.cat([-off_diagonal, a11], 1) / determinant

    current = functional.pad(initial_flow, (1, 1, 1, 1))
    previous = current.clone()
    omega = 2.0
    for iteration in range(SOLVER_ITERATIONS):
        weighted_sum = torch.addcmul(rhs, left, current[..., 1:-1, :-2])
        weighted_sum.addcmul_(right, current[..., 1:-1, 2:])
        weighted_sum.addcmul_(up, current[..., :-2, 1:-1])
        weighted_sum.addcmul_(down, current[..., 2:, 1:-1])
        jacobi_update = (inverse_column1 * weighted_sum[:, :1]).addcmul_(inverse_column2, weighted_sum[:, 1:])
        previous[..., 1:-1, 1:-1].lerp_(jacobi_update, omega if iteration else 1)
        current, previous = previous, current
        omega = 1 / (1 - SPECTRAL_RADIUS**2 * omega / 4)
    return current[..., 1:-1, 1:-1]
