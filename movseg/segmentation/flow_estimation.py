"""Estimates the optical flow between consecutive frame groups, with the configured backend or from files."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from movseg.concurrency import limit_torch_threads
from movseg.flow.backends import BACKENDS, FlowConfig, load_backend
from movseg.flow.base import FlowEstimator
from movseg.flow.dis import DEFAULT_PATCH_STRIDE
from movseg.flow.io import FlowDirectory
from movseg.flow.ops import scale_flow
from movseg.image.transforms import downsample_2x
from movseg.profiling import profile_section
from movseg.segmentation.deduplication import FrameGroup, FrameGroupPair
from movseg.segmentation.motion import FLOW_DOWNSCALE_FACTOR, PairwiseFlow
from movseg.segmentation.order_statistics import compute_lower_quantile
from movseg.segmentation.preprocessing import estimate_exposure_ratio, is_exposure_jump
from movseg.segmentation.shot_detection import find_static_pixels, is_flow_discontinuity

PEAK_ERROR_QUANTILE = 0.995
MIN_LIGHTING_CHANGE_FRACTION = 0.85
"""If an exposure jump explains this fraction of the pixels, the rest is attributed to clipped colors."""

FlowProvider = Callable[[FrameGroup, FrameGroup], list[np.ndarray]]
"""Returns the forward and backward flow between two groups, as in `PairwiseFlow.flow`. Thread-safe."""


def load_flow_provider(config: FlowConfig, device: str) -> FlowProvider | None:
    """Return the provider that `config` selects, or None for DIS, whose flow is always estimated."""
    if config.directory:
        return partial(_read_flow_files, FlowDirectory(config.directory))
    if config.backend == "dis":
        return None
    provider = partial(_run_flow_backend, load_backend(config.backend, device, config.checkpoint))
    if BACKENDS[config.backend].uses_torch:
        return _restrict_to_one_torch_thread(provider)
    return provider


@profile_section("flow")
def estimate_bidirectional_flow(
    flow_provider: FlowProvider | None, pair: FrameGroupPair, patch_stride: int = DEFAULT_PATCH_STRIDE
) -> FrameGroupPair:
    """Set the flow attributes between the two groups of `pair`, and return it.

    Discontinuities are always detected on DIS flow: the thresholds are calibrated to how DIS fails.
    """
    first, second = pair
    if second is None:
        return pair
    first_image, second_image = first.pyramid.gray_image, second.pyramid.gray_image
    exposure_ratio = estimate_exposure_ratio(first_image, second_image)
    forward = PairwiseFlow.estimate(first_image, second_image, exposure_ratio, patch_stride)
    backward = PairwiseFlow.estimate(second_image, first_image, 1 / exposure_ratio, patch_stride)
    forward_backward_error = cv2.magnitude(*cv2.split(forward.compose(backward).flow))
    second.flow_consistency_error = compute_lower_quantile(forward_backward_error, PEAK_ERROR_QUANTILE)
    second.follows_discontinuity = is_flow_discontinuity(forward, forward_backward_error)
    is_unreliable = second.follows_failed_flow or is_exposure_jump(exposure_ratio)
    if is_unreliable and (static_mask := find_static_pixels(forward)) is not None:
        # DIS spreads its errors over textureless and clipped regions, where they would look like motion.
        forward.flow[static_mask] = backward.flow[static_mask] = 0
        if is_exposure_jump(exposure_ratio) and static_mask.mean() >= MIN_LIGHTING_CHANGE_FRACTION:
            forward.flow[:] = backward.flow[:] = 0
            forward, backward = (replace(flow, spans_lighting_change=True) for flow in (forward, backward))
    if flow_provider and not second.follows_discontinuity:
        forward_flow, backward_flow = flow_provider(first, second)
        forward = replace(forward, flow=forward_flow)
        backward = replace(backward, flow=backward_flow)
    first.forward_flow, second.backward_flow = forward, backward
    return pair


def _run_flow_backend(estimator: FlowEstimator, first: FrameGroup, second: FrameGroup) -> list[np.ndarray]:
    first_image = downsample_2x(first.pyramid.decoder_image)
    second_image = downsample_2x(second.pyramid.decoder_image)
    flows = estimator(first_image, second_image, bidirectional=True)
    return [scale_flow(flow, 1 / FLOW_DOWNSCALE_FACTOR) for flow in flows]


def _read_flow_files(directory: FlowDirectory, first: FrameGroup, second: FrameGroup) -> list[np.ndarray]:
    height, width = (length // FLOW_DOWNSCALE_FACTOR for length in first.pyramid.gray_image.shape)
    frames = [*first.frames, second.frames[0]]
    return directory.read_composed_flow(frames, (width, height), bidirectional=True)


def _restrict_to_one_torch_thread(provider: FlowProvider) -> FlowProvider:
    """Disable torch's intra-op parallelism in the workers, which already occupy every core."""
    import torch

    # torch keeps a count per thread, and initializes it on first use from the last count set in any thread.
    # Reading it here fixes the caller's count, and gives the workers the value to restore.
    caller_thread_count = torch.get_num_threads()

    def provide_flow(first: FrameGroup, second: FrameGroup) -> list[np.ndarray]:
        try:
            with limit_torch_threads(1):
                return provider(first, second)
        finally:
            torch.set_num_threads(caller_thread_count)

    return provide_flow
