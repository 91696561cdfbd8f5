"""Selects and encodes keyframes: the only frames that the backbone, MP-Net and the temporal model process.

In array shapes, (h, w) is the size of the patch grid. A sampling grid gives each pixel's position in another
frame, in the coordinates of `torch.nn.functional.grid_sample`.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

import numpy as np

from movseg.flow.ops import compose_flows
from movseg.networks.feature_extractor import FeatureExtractor
from movseg.networks.runtime.base import DeviceArray, Runtime, run_batched
from movseg.profiling import profile_section
from movseg.segmentation.deduplication import FrameGroup
from movseg.segmentation.motion import (
    FLOW_ACCUMULATION_FRAMES,
    PairwiseFlow,
    compute_bidirectional_features,
    compute_keyframe_motion_features,
    compute_state_sampling_grid,
    select_frame_motion_features,
)
from movseg.segmentation.preprocessing import FramePyramid
from movseg.segmentation.settings import Preset
from movseg.video.frame import Frame


@dataclass(frozen=True, slots=True)
class KeyframeInterval:
    """The frame groups after one keyframe, up to and including the next.

    Attributes:
        groups: The last is the keyframe. The first group of a shot is an interval of its own.
        incoming_flow: Flow from the previous keyframe to `groups[0]`; None at the start of a shot.
        backward_flows: Up to FLOW_ACCUMULATION_FRAMES consecutive flows from the keyframe into the past.
        forward_flows: The same, into the future.
    """

    groups: list[FrameGroup]
    incoming_flow: PairwiseFlow | None
    backward_flows: list[PairwiseFlow]
    forward_flows: list[PairwiseFlow]

    @property
    def frames(self) -> list[Frame]:
        return [frame for group in self.groups for frame in group.frames]


@dataclass(frozen=True, slots=True)
class PendingFrame:
    """Frame decoder inputs, buffered until the temporal model has processed the adjacent keyframes.

    Attributes:
        frames: The frames of one group.
        pyramid: The first frame's pyramid.
        get_motion_features: Returns (12, 4h, 4w) int8. It is lazy: a frame without foreground needs none.
        flow_to_previous_keyframe: (4h, 4w, 2) float32.
        flow_to_next_keyframe: (4h, 4w, 2) float32.
        backward_flow: (4h, 4w, 2) float32 flow to the previous group; None at the start of a shot.
        is_shot_start: True if `frames[0]` starts a shot.
        has_flow: False if there is no evidence of motion: no flow nearby, or only across lighting changes.
    """

    frames: list[Frame]
    pyramid: FramePyramid
    get_motion_features: Callable[[], np.ndarray]
    flow_to_previous_keyframe: np.ndarray
    flow_to_next_keyframe: np.ndarray
    backward_flow: np.ndarray | None = None
    is_shot_start: bool = False
    has_flow: bool = True


@dataclass(frozen=True, slots=True)
class EncodedKeyframe:
    """A keyframe's features. The last five attributes are the outputs of `KeyframeEncoder`.

    Attributes:
        pending_frames: One for each group of its interval; the last is the keyframe.
        grid_to_previous_keyframe: (h, w, 2) float32 sampling grid.
        grid_from_previous_keyframe: The sampling grid in the opposite direction.
    """

    pending_frames: list[PendingFrame]
    grid_to_previous_keyframe: np.ndarray
    grid_from_previous_keyframe: np.ndarray
    fused_features: DeviceArray
    similarity_embedding: DeviceArray
    attention_tokens: DeviceArray
    appearance_features: DeviceArray
    motion_skip_features: DeviceArray

    @property
    def frames(self) -> list[Frame]:
        """The frames of the keyframe's interval."""
        return [frame for pending_frame in self.pending_frames for frame in pending_frame.frames]

    @property
    def gray_image(self) -> np.ndarray:
        return self.pending_frames[-1].pyramid.gray_image

    @property
    def index(self) -> int:
        """The index of the last frame in the keyframe's group."""
        return self.pending_frames[-1].frames[-1].index

    @property
    def is_shot_start(self) -> bool:
        return self.pending_frames[-1].is_shot_start


def is_keyframe_due(interval_length: int, accumulated_flow_error: float, preset: Preset) -> bool:
    """The keyframe rule of both the offline and the online pipeline.

    Args:
        interval_length: Distance from the previous keyframe: frame groups offline, frames online.
        accumulated_flow_error: Sum of `FrameGroup.flow_consistency_error` over that interval.
        preset: Provides the limits.
    """
    if interval_length >= preset.keyframe_interval_range[-1]:
        return True
    if interval_length < preset.keyframe_interval_range[0]:
        return False
    return accumulated_flow_error >= preset.max_accumulated_flow_error


def select_keyframes(groups: Iterable[FrameGroup], preset: Preset) -> Generator[KeyframeInterval]:
    """Split `groups`, whose flows are set, into intervals that each end with a keyframe.

    Regardless of `is_keyframe_due`, the first and last group of a shot and the last of a block are keyframes.
    So are the groups on both sides of a failed flow, across which no features can be warped.
    """
    iterator = iter(groups)
    lookahead = deque(islice(iterator, FLOW_ACCUMULATION_FRAMES))
    recent_backward_flows: deque[PairwiseFlow | None] = deque(maxlen=FLOW_ACCUMULATION_FRAMES)
    interval_groups: list[FrameGroup] = []
    incoming_flow = None
    accumulated_flow_error = 0.0
    while lookahead:
        group = lookahead[0]
        recent_backward_flows.appendleft(group.backward_flow)
        interval_groups.append(group)
        accumulated_flow_error += group.flow_consistency_error
        is_required = group.is_block_end or group.backward_flow is None or group.forward_flow is None
        is_required |= any(upcoming.follows_failed_flow for upcoming in islice(lookahead, 2))
        if is_required or is_keyframe_due(len(interval_groups), accumulated_flow_error, preset):
            backward_flows = _truncate_at_shot_boundary(recent_backward_flows)
            forward_flows = _truncate_at_shot_boundary(upcoming.forward_flow for upcoming in lookahead)
            yield KeyframeInterval(interval_groups, incoming_flow, backward_flows, forward_flows)
            interval_groups = []
            incoming_flow = group.forward_flow
            accumulated_flow_error = 0.0
        lookahead.popleft()
        lookahead.extend(islice(iterator, 1))


def encode_keyframes(
    runtime: Runtime, feature_extractor: FeatureExtractor, intervals: Sequence[KeyframeInterval]
) -> list[EncodedKeyframe]:
    """Run the backbone and the keyframe encoder on the keyframes of a batch of `intervals`."""
    keyframes = [interval.groups[-1] for interval in intervals]
    with profile_section("appearance"):
        images = [keyframe.pyramid.get_backbone_input(keyframe.frames[0].image) for keyframe in keyframes]
        backbone_features = feature_extractor.extract_features(images, keep_on_device=True)
    with profile_section("motion"):
        motion_features = [
            compute_keyframe_motion_features(
                keyframe.pyramid.gray_image, interval.backward_flows, interval.forward_flows
            )
            for keyframe, interval in zip(keyframes, intervals, strict=True)
        ]
        images = [keyframe.pyramid.compute_half_size_image() for keyframe in keyframes]
        samples = list(zip(backbone_features, motion_features, images, strict=True))
        outputs = run_batched(runtime, "encoder", samples, keep_on_device=True)
        return list(map(build_encoded_keyframe, intervals, motion_features, outputs))


def build_encoded_keyframe(
    interval: KeyframeInterval, motion_features: np.ndarray, encoder_outputs: list[DeviceArray]
) -> EncodedKeyframe:
    """Combine a keyframe's (40, 4h, 4w) motion features and encoder outputs with its interval's grids."""
    *intermediate_groups, keyframe = interval.groups
    zero_flow = np.zeros((*motion_features.shape[1:], 2), np.float32)
    # From each group, the keyframe included, to the previous keyframe.
    flows_to_previous = _accumulate_flows([group.backward_flow for group in interval.groups], zero_flow)
    # From the previous keyframe and from each intermediate group to this keyframe.
    forward_flows = [interval.incoming_flow, *(group.forward_flow for group in intermediate_groups)]
    flows_to_next = _accumulate_flows(forward_flows[::-1], zero_flow)[::-1]

    pending_frames = [
        PendingFrame(
            group.frames,
            group.pyramid,
            cache(
                partial(
                    compute_bidirectional_features,
                    group.pyramid.gray_image,
                    group.backward_flow,
                    group.forward_flow,
                )
            ),
            flow_to_previous,
            flow_to_next,
            group.backward_flow.flow if group.backward_flow else None,
        )
        for group, flow_to_previous, flow_to_next in zip(
            intermediate_groups, flows_to_previous[:-1], flows_to_next[1:], strict=True
        )
    ]
    frame_motion_features = select_frame_motion_features(motion_features)
    pending_keyframe = PendingFrame(
        keyframe.frames,
        keyframe.pyramid,
        lambda: frame_motion_features,
        zero_flow,
        zero_flow,
        interval.backward_flows[0].flow if interval.backward_flows else None,
        is_shot_start=interval.incoming_flow is None,
        has_flow=not all(
            flow.spans_lighting_change for flow in interval.backward_flows + interval.forward_flows
        ),
    )
    return EncodedKeyframe(
        [*pending_frames, pending_keyframe],
        compute_state_sampling_grid(flows_to_previous[-1]),
        compute_state_sampling_grid(flows_to_next[0]),
        *encoder_outputs,
    )


def _accumulate_flows(steps: list[PairwiseFlow | None], zero_flow: np.ndarray) -> list[np.ndarray]:
    """Return the flow from each step's source to a keyframe. The steps are ordered by distance from it."""
    accumulated_flows: list[np.ndarray] = []
    for step in steps:
        flow = step.flow if step else zero_flow
        accumulated_flows.append(compose_flows(flow, accumulated_flows[-1]) if accumulated_flows else flow)
    return accumulated_flows


def _truncate_at_shot_boundary(flows: Iterable[PairwiseFlow | None]) -> list[PairwiseFlow]:
    flows_in_shot = []
    for flow in flows:
        if flow is None:
            break
        flows_in_shot.append(flow)
    return flows_in_shot
