"""MP-Net's input: features of the residual flow that remains after camera motion is subtracted.

In array shapes, (h, w) is the size of the patch grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from movseg.flow.camera import compute_epipolar_distance, estimate_camera_flow
from movseg.flow.dis import DEFAULT_PATCH_STRIDE, estimate_dis_flow
from movseg.flow.ops import compose_flows, flow_to_sampling_grid, scale_flow, warp_image
from movseg.networks.config import (
    FLOW_SCALE,
    FRAME_FLOW_COUNT,
    KEYFRAME_FLOW_CHANNELS,
    MOTION_CHANNELS,
    MOTION_QUANTIZATION_SCALE,
    MOTION_SCALE,
)
from movseg.segmentation.order_statistics import compute_lower_quantile, compute_median
from movseg.segmentation.preprocessing import match_exposure

FLOW_ACCUMULATION_FRAMES = 4
"""Flow is also composed over this many frames, so that slow motion exceeds its noise."""
FLOW_NOISE_PIXELS = 0.08
PEAK_MAGNITUDE_QUANTILE = 0.98
FLOW_DOWNSCALE_FACTOR = FLOW_SCALE // MOTION_SCALE
"""The ratio of a gray image's size to the size at which its flow is stored."""
HORIZONTAL_CHANNELS = (0, 6)
VERTICAL_CHANNELS = (1, 7)
"""The components of the residual flow and of the camera flow among a pair's motion features."""


@dataclass(frozen=True)
class PairwiseFlow:
    """The optical flow from one frame to another.

    Attributes:
        source: (8h, 8w) uint8 gray image.
        target: (8h, 8w) uint8 gray image.
        flow: (4h, 4w, 2) float32 displacements, in pixels of that size.
        exposure_ratio: The source's exposure divided by the target's.
        spans_lighting_change: True if the lighting changes so much that photometric errors mean nothing.
    """

    source: np.ndarray
    target: np.ndarray
    flow: np.ndarray
    exposure_ratio: float = 1
    spans_lighting_change: bool = False

    @classmethod
    def estimate(
        cls,
        source: np.ndarray,
        target: np.ndarray,
        exposure_ratio: float = 1,
        patch_stride: int = DEFAULT_PATCH_STRIDE,
    ) -> "PairwiseFlow":
        """Estimate the flow with DIS, after compensating `exposure_ratio`."""
        matched_source, matched_target = match_exposure(source, target, exposure_ratio)
        flow = estimate_dis_flow(
            matched_source, matched_target, variational_refinement=False, patch_stride=patch_stride
        )
        return cls(source, target, scale_flow(flow, 1 / FLOW_DOWNSCALE_FACTOR), exposure_ratio)

    def compose(self, following: "PairwiseFlow") -> "PairwiseFlow":
        """Return the flow from this source to the target of `following`, which starts at this target."""
        flow = compose_flows(self.flow, following.flow)
        exposure_ratio = self.exposure_ratio * following.exposure_ratio
        spans_lighting_change = self.spans_lighting_change or following.spans_lighting_change
        return PairwiseFlow(self.source, following.target, flow, exposure_ratio, spans_lighting_change)

    def compute_motion_features(self, *, with_geometry: bool = False) -> np.ndarray:
        """Return (6, 4h, 4w) int8 features times MOTION_QUANTIZATION_SCALE; 10 `with_geometry`.

        Channels 0 to 2 are the residual flow's x, y and magnitude, relative to the frame's peak magnitude.
        Channel 3 is its log magnitude. Channels 4 and 5 are the log photometric errors after warping by the
        camera flow and by the full flow. Channels 6 and 7 are the camera flow with a logarithmic length, 8 is
        the log magnitude of the full flow, and 9 is the log distance from the epipolar line.
        """
        camera_flow = estimate_camera_flow(self.flow)
        residual_x, residual_y = cv2.split(self.flow - camera_flow)
        magnitude = cv2.magnitude(residual_x, residual_y)
        peak = compute_lower_quantile(magnitude[::2, ::2], PEAK_MAGNITUDE_QUANTILE) + FLOW_NOISE_PIXELS
        channels: list[np.ndarray] = [
            residual_x / peak,
            residual_y / peak,
            magnitude / peak,
            _compress_distance(magnitude),
            _compress_magnitude(self._compute_photometric_error(camera_flow)),
            _compress_magnitude(self._compute_photometric_error(self.flow)),
        ]
        if with_geometry:
            camera_x, camera_y = cv2.split(camera_flow)
            camera_magnitude = cv2.magnitude(camera_x, camera_y) + 1e-6
            camera_scale = _compress_distance(camera_magnitude) / camera_magnitude
            channels += [
                camera_x * camera_scale,
                camera_y * camera_scale,
                _compress_distance(cv2.magnitude(*cv2.split(self.flow))),
                _compress_distance(compute_epipolar_distance(self.flow)),
            ]
        features = np.empty((len(channels), *magnitude.shape), np.int8)
        for channel, output in zip(channels, features, strict=True):
            cv2.addWeighted(channel, MOTION_QUANTIZATION_SCALE, channel, 0, 0, output, cv2.CV_8S)
        return np.maximum(features, -127, out=features)  # -128 cannot be negated.

    def _compute_photometric_error(self, flow: np.ndarray) -> np.ndarray:
        if self.spans_lighting_change:
            return np.zeros(flow.shape[:2], np.float32)
        source, target = match_exposure(self.source, self.target, self.exposure_ratio)
        warped_target = warp_image(target, scale_flow(flow, FLOW_DOWNSCALE_FACTOR))
        error: np.ndarray = cv2.subtract(warped_target, source, dtype=cv2.CV_32F)
        error -= compute_median(error[::8, ::8])  # The brightness offset.
        return cv2.resize(np.abs(error, out=error), flow.shape[1::-1], interpolation=cv2.INTER_AREA)


def compute_bidirectional_features(
    gray_image: np.ndarray,
    backward: PairwiseFlow | None,
    forward: PairwiseFlow | None,
    *,
    with_geometry: bool = False,
) -> np.ndarray:
    """Return the concatenated int8 motion features of the two flows that start at the (8h, 8w) `gray_image`.

    The backward flow is negated, so that both point forward in time. A missing direction is replaced by the
    other one; if both are missing, the features are zero.
    """
    features = []
    if backward:
        backward_features = backward.compute_motion_features(with_geometry=with_geometry)
        for channel in HORIZONTAL_CHANNELS + VERTICAL_CHANNELS:
            backward_features[channel : channel + 1] *= -1
        features.append(backward_features)
    if forward:
        features.append(forward.compute_motion_features(with_geometry=with_geometry))
    if not features:
        height, width = (length // FLOW_DOWNSCALE_FACTOR for length in gray_image.shape)
        channel_count = KEYFRAME_FLOW_CHANNELS if with_geometry else MOTION_CHANNELS
        return np.zeros((2 * channel_count, height, width), np.int8)
    return np.concatenate([features[0], features[-1]])


def compute_keyframe_motion_features(
    gray_image: np.ndarray, backward_flows: Sequence[PairwiseFlow], forward_flows: Sequence[PairwiseFlow]
) -> np.ndarray:
    """Return (40, 4h, 4w) int8: the bidirectional features over 1 frame and over FLOW_ACCUMULATION_FRAMES.

    Args:
        gray_image: The keyframe, (8h, 8w) uint8.
        backward_flows: Consecutive flows into the past, the first of which starts at the keyframe.
        forward_flows: The same, into the future.
    """
    features = []
    for frame_count in (1, FLOW_ACCUMULATION_FRAMES):
        backward = compose_flow_sequence(backward_flows[:frame_count])
        forward = compose_flow_sequence(forward_flows[:frame_count])
        features.append(compute_bidirectional_features(gray_image, backward, forward, with_geometry=True))
    return np.concatenate(features)


def select_frame_motion_features(keyframe_features: np.ndarray) -> np.ndarray:
    """Return the (12, 4h, 4w) channels of a keyframe's motion features that the frame decoder reads."""
    map_shape = keyframe_features.shape[1:]
    per_flow = keyframe_features.reshape(-1, KEYFRAME_FLOW_CHANNELS, *map_shape)
    return per_flow[:FRAME_FLOW_COUNT, :MOTION_CHANNELS].reshape(-1, *map_shape)


def compute_state_sampling_grid(flow: np.ndarray) -> np.ndarray:
    """Convert a (4h, 4w, 2) flow to the (h, w, 2) sampling grid that warps the ConvGRU's hidden state."""
    return flow_to_sampling_grid(scale_flow(flow, 1 / MOTION_SCALE))


def compose_flow_sequence(flows: Sequence[PairwiseFlow]) -> PairwiseFlow | None:
    """Return the composition of consecutive `flows`, or None if there are none."""
    return reduce(PairwiseFlow.compose, flows) if flows else None


def _compress_distance(distance: np.ndarray) -> np.ndarray:
    return _compress_magnitude(distance / FLOW_NOISE_PIXELS)


def _compress_magnitude(magnitude: np.ndarray) -> np.ndarray:
    return cv2.log(magnitude + 1) / 2  # np.log1p is vectorized only for AVX-512.
