"""The keyframe pipeline without look-ahead: each prediction depends only on its frame and earlier ones."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from movseg.concurrency import CpuLimiter, WorkerPool
from movseg.networks.runtime.base import Runtime
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.decoding import (
    decode_frames,
    decode_keyframes,
    iter_frame_decoder_inputs,
    repeat_prediction,
)
from movseg.segmentation.deduplication import FrameGroup, is_duplicate
from movseg.segmentation.flow_estimation import FlowProvider, estimate_bidirectional_flow
from movseg.segmentation.keyframes import EncodedKeyframe, KeyframeInterval, PendingFrame, is_keyframe_due
from movseg.segmentation.motion import (
    FLOW_ACCUMULATION_FRAMES,
    PairwiseFlow,
    compose_flow_sequence,
    compute_bidirectional_features,
)
from movseg.segmentation.preprocessing import FramePyramid
from movseg.segmentation.settings import Preset
from movseg.segmentation.shot_detection import split_at_shot_boundary
from movseg.segmentation.temporal import CausalTemporalModel
from movseg.video.frame import Frame

MAX_KEYFRAME_INTERVAL = 3
"""In frames. It is short because a frame has a keyframe on one side only."""
FLOW_ERROR_WEIGHT = 2
"""For the same reason, flow errors count this many times as much as offline."""


@dataclass(frozen=True, slots=True)
class DuplicateFrame:
    """A frame that reuses the previous frame's logits."""

    frame: Frame


ScheduledFrame = Future[list[EncodedKeyframe]] | PendingFrame | DuplicateFrame
"""A keyframe that is being encoded, a frame to decode from the last keyframe, or a duplicate."""


def schedule_frames(
    preprocessed_frames: Iterable[tuple[Frame, FramePyramid]],
    preset: Preset,
    flow_provider: FlowProvider | None,
    encode_intervals: Callable[[list[KeyframeInterval]], list[EncodedKeyframe]],
    pool: WorkerPool,
) -> Generator[ScheduledFrame]:
    """Estimate each frame's flow as it arrives, and submit keyframes to `pool`. Indices may have gaps."""
    preset = _make_online_preset(preset)
    previous_group: FrameGroup | None = None
    recent_backward_flows: deque[PairwiseFlow] = deque(maxlen=FLOW_ACCUMULATION_FRAMES)
    flows_since_keyframe: list[PairwiseFlow] = []  # The newest is first.
    keyframe_index = 0
    accumulated_flow_error = 0.0
    for frame, pyramid in preprocessed_frames:
        if (
            previous_group
            and previous_group.can_append_frame
            and is_duplicate(previous_group.pyramid, pyramid)
        ):
            previous_group.frames.append(frame)
            yield DuplicateFrame(frame)
            continue

        group = FrameGroup([frame], pyramid)
        incoming_flow = None
        if previous_group:
            with pool.cpu_limiter.acquire_slot():
                pair = estimate_bidirectional_flow(
                    flow_provider, (previous_group, group), preset.flow_patch_stride
                )
            incoming_flow = split_at_shot_boundary(pair).forward_flow
        previous_group = group
        if group.backward_flow:
            recent_backward_flows.appendleft(group.backward_flow)
            flows_since_keyframe.insert(0, group.backward_flow)
        else:
            recent_backward_flows.clear()
            flows_since_keyframe.clear()
        flow_to_keyframe = compose_flow_sequence(flows_since_keyframe)
        accumulated_flow_error += group.flow_consistency_error

        is_due = is_keyframe_due(frame.index - keyframe_index, accumulated_flow_error, preset)
        if flow_to_keyframe and not is_due and not group.follows_failed_flow:
            yield _build_pending_frame(group, flow_to_keyframe.flow)
            continue
        # The intermediate frames are already scheduled, so this flow leads to the previous keyframe.
        keyframe = FrameGroup([frame], pyramid, backward_flow=flow_to_keyframe)
        interval = KeyframeInterval([keyframe], incoming_flow, list(recent_backward_flows), forward_flows=[])
        yield pool.submit_task(encode_intervals, [interval])
        # The first frame of a shot has no motion features, so the next keyframe is due immediately.
        keyframe_index = frame.index if flow_to_keyframe else frame.index - MAX_KEYFRAME_INTERVAL
        accumulated_flow_error = 0.0
        flows_since_keyframe = []


def decode_scheduled_frames(
    runtime: Runtime, scheduled_frames: Iterable[ScheduledFrame], cpu_limiter: CpuLimiter
) -> Generator[FramePrediction]:
    """Yield each frame's prediction before reading the next frame. The first must be a keyframe."""
    temporal_model = CausalTemporalModel(runtime)
    prediction: FramePrediction | None = None
    for scheduled_frame in scheduled_frames:
        if isinstance(scheduled_frame, DuplicateFrame):
            assert prediction is not None
            yield repeat_prediction(prediction, scheduled_frame.frame)
            continue
        if isinstance(scheduled_frame, Future):
            (keyframe,) = scheduled_frame.result()
            with cpu_limiter.acquire_slot():
                temporal_features = temporal_model.update_state(keyframe)
                decoded_keyframes = decode_keyframes(runtime, [(keyframe, temporal_features)])
            (decoder_input,) = iter_frame_decoder_inputs(decoded_keyframes)
        else:
            decoder_input = replace(decoder_input, pending_frame=scheduled_frame, is_keyframe=False)
        with cpu_limiter.acquire_slot():
            (prediction,) = decode_frames(runtime, [decoder_input])
        yield prediction


def _make_online_preset(preset: Preset) -> Preset:
    min_interval = min(preset.keyframe_interval_range[0], MAX_KEYFRAME_INTERVAL)
    return replace(
        preset,
        keyframe_interval_range=range(min_interval, MAX_KEYFRAME_INTERVAL + 1),
        max_accumulated_flow_error=preset.max_accumulated_flow_error / FLOW_ERROR_WEIGHT,
    )


def _build_pending_frame(group: FrameGroup, flow_to_keyframe: np.ndarray) -> PendingFrame:
    return PendingFrame(
        list(group.frames),  # A copy, because later duplicates are appended to the group.
        group.pyramid,
        partial(compute_bidirectional_features, group.pyramid.gray_image, group.backward_flow, None),
        flow_to_keyframe,
        flow_to_keyframe,
        group.backward_flow.flow if group.backward_flow else None,
    )
