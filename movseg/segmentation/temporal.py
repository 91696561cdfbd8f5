"""Runs the temporal model (attention and a bidirectional ConvGRU) over keyframes, offline and online."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from movseg.concurrency import CpuLimiter
from movseg.networks.rnn import unroll_rnn
from movseg.networks.runtime.base import DeviceArray, Runtime, run_batched
from movseg.profiling import profile_section
from movseg.segmentation.background import MAX_IMAGE_COUNT, estimate_background, validate_background
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT
from movseg.segmentation.keyframes import EncodedKeyframe
from movseg.segmentation.order_statistics import select_evenly

WINDOW_BLOCK_COUNT = 2
REFERENCE_KEYFRAME_COUNT = 8
"""The number of keyframes, evenly spaced over a window, that provide the attention keys and values."""
BACKGROUND_IMAGES_PER_BLOCK = 7
ONLINE_BACKGROUND_STRIDE = 12
"""Online, the background is the median of keyframes that are about this many frames apart."""


WindowOutput = tuple[DeviceArray, DeviceArray]
"""The attended features and hidden states of one keyframe, from one window."""


@dataclass(frozen=True, slots=True)
class TemporalFeatures:
    """The temporal model's output for one keyframe, on its (h, w) patch grid.

    Attributes:
        attended_features: (C, h, w) float32 output of the temporal attention.
        hidden_states: (2 * hidden_channels, h, w) float32 forward and backward ConvGRU states.
        background: (8h, 8w, 4) uint8 result of `estimate_background`.
    """

    attended_features: DeviceArray
    hidden_states: DeviceArray
    background: np.ndarray


def run_temporal_model(
    runtime: Runtime, keyframes: Iterable[EncodedKeyframe], cpu_limiter: CpuLimiter
) -> Generator[tuple[EncodedKeyframe, TemporalFeatures]]:
    """Apply the temporal model over windows of two blocks, which overlap by one and stay within a shot.

    Yields:
        Each keyframe and its features, with a latency of at most two blocks. Within a block, the features
        are blended linearly from its earlier window to its later one. The background is that of both.
    """
    block: list[EncodedKeyframe] = []
    # The state of `block`: its outputs from the window that ends with it, and the previous block's images.
    earlier_outputs: list[WindowOutput] = []
    earlier_images: list[np.ndarray] = []
    for next_block in _group_by_block(keyframes):
        if block:
            following = next_block if next_block and not next_block[0].is_shot_start else []
            with cpu_limiter.acquire_slot(), profile_section("memory"):
                window_outputs = (
                    _run_window(runtime, block + following) if following or not earlier_outputs else []
                )
                outputs = window_outputs[: len(block)] or earlier_outputs
                if following and earlier_outputs:
                    outputs = list(map(_blend_windows, block, earlier_outputs, outputs))
                images = _select_background_images(block)
                background = estimate_background(
                    earlier_images + images + _select_background_images(following)
                )
            for keyframe, output in zip(block, outputs, strict=True):
                yield (
                    keyframe,
                    TemporalFeatures(*output, validate_background(background, keyframe.gray_image)),
                )
            earlier_outputs, earlier_images = window_outputs[len(block) :], images if following else []
        block = next_block


def get_resume_index(frame_index: int) -> int:
    """Return the frame to start at so that logits from `frame_index` on equal an uninterrupted run's.

    They depend on the previous block, whose motion features depend on the block before it.
    """
    return max(0, (frame_index // BLOCK_FRAME_COUNT - WINDOW_BLOCK_COUNT) * BLOCK_FRAME_COUNT)


class CausalTemporalModel:
    """The online temporal model: each keyframe is the last of a two-block window within its shot."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._indexed_tokens: deque[tuple[int, DeviceArray]] = deque()
        self._hidden_state: DeviceArray | None = None
        self._background_images: deque[np.ndarray] = deque(maxlen=MAX_IMAGE_COUNT)
        self._background = np.empty(0)
        self._background_index = 0

    @profile_section("memory")
    def update_state(self, keyframe: EncodedKeyframe) -> TemporalFeatures:
        """Add the next `keyframe` to the window, and return its features."""
        if keyframe.is_shot_start:
            self._reset_state()
            self._background_images.clear()
        self._update_background(keyframe)
        last_expired_index = keyframe.index - WINDOW_BLOCK_COUNT * BLOCK_FRAME_COUNT
        while self._indexed_tokens and self._indexed_tokens[0][0] <= last_expired_index:
            self._indexed_tokens.popleft()
        self._indexed_tokens.append((keyframe.index, keyframe.attention_tokens))

        window_tokens = [tokens for _, tokens in self._indexed_tokens]
        ((attended_features, gru_input),) = _apply_attention(self._runtime, [keyframe], window_tokens)
        zero_state = 0 * gru_input
        previous_state = zero_state if self._hidden_state is None else self._hidden_state
        grid = keyframe.grid_to_previous_keyframe
        forward_state, backward_state = _run_gru_step(
            self._runtime, (gru_input, gru_input), (previous_state, zero_state), (grid, grid)
        )
        self._hidden_state = forward_state
        if keyframe.is_shot_start:  # It has no flow, so its state would be false evidence of a static scene.
            self._reset_state()
        return TemporalFeatures(
            attended_features,
            self._runtime.concatenate_arrays([forward_state, backward_state]),
            validate_background(self._background, keyframe.gray_image),
        )

    def _update_background(self, keyframe: EncodedKeyframe) -> None:
        if not self._background_images or keyframe.index >= self._background_index + ONLINE_BACKGROUND_STRIDE:
            self._background_images.append(keyframe.pending_frames[-1].pyramid.compute_half_size_image())
            self._background = estimate_background(self._background_images)
            self._background_index = keyframe.index

    def _reset_state(self) -> None:
        self._indexed_tokens.clear()
        self._hidden_state = None


def _group_by_block(keyframes: Iterable[EncodedKeyframe]) -> Generator[list[EncodedKeyframe]]:
    """Group keyframes by block and by shot. An empty list marks the end."""
    block: list[EncodedKeyframe] = []
    for keyframe in keyframes:
        block_index = keyframe.index // BLOCK_FRAME_COUNT
        if block and (keyframe.is_shot_start or block_index != block[-1].index // BLOCK_FRAME_COUNT):
            yield block
            block = []
        block.append(keyframe)
    yield block
    yield []


def _select_background_images(block: list[EncodedKeyframe]) -> list[np.ndarray]:
    """Select among all frame groups, which unlike the keyframes are the same in a resumed run."""
    pyramids = [pending.pyramid for keyframe in block for pending in keyframe.pending_frames]
    return [
        pyramid.compute_half_size_image() for pyramid in select_evenly(pyramids, BACKGROUND_IMAGES_PER_BLOCK)
    ]


def _run_window(runtime: Runtime, keyframes: list[EncodedKeyframe]) -> list[WindowOutput]:
    window_tokens = [keyframe.attention_tokens for keyframe in keyframes]
    attended_features, gru_inputs = zip(*_apply_attention(runtime, keyframes, window_tokens), strict=True)
    grids_to_previous = [keyframe.grid_to_previous_keyframe for keyframe in keyframes]
    # The last keyframe's grid warps a zero state, so any grid will do.
    grids_to_next = [keyframe.grid_from_previous_keyframe for keyframe in keyframes[1:] + keyframes[:1]]
    # Both directions advance together, as a batch of two.
    states = unroll_rnn(
        partial(_run_gru_step, runtime),
        list(zip(gru_inputs, gru_inputs[::-1], strict=True)),
        list(zip(grids_to_previous, grids_to_next[::-1], strict=True)),
        (0 * gru_inputs[0],) * 2,
    )
    return [
        (features, runtime.concatenate_arrays([forward_state, backward_state]))
        for features, (forward_state, _), (_, backward_state) in zip(
            attended_features, states, states[::-1], strict=True
        )
    ]


def _run_gru_step(
    runtime: Runtime,
    gru_inputs: Sequence[DeviceArray],
    states: Sequence[DeviceArray],
    grids: Sequence[np.ndarray],
) -> tuple[DeviceArray, ...]:
    """Return the next hidden state of each direction."""
    samples = list(zip(gru_inputs, states, grids, strict=True))
    return tuple(state for (state,) in run_batched(runtime, "gru", samples, keep_on_device=True))


def _apply_attention(
    runtime: Runtime, keyframes: list[EncodedKeyframe], window_tokens: list[DeviceArray]
) -> list[list[DeviceArray]]:
    """Return each keyframe's attended features and ConvGRU input, given the tokens of a whole window."""
    reference_tokens = runtime.concatenate_arrays(select_evenly(window_tokens, REFERENCE_KEYFRAME_COUNT))
    samples = [
        (keyframe.fused_features, keyframe.similarity_embedding, reference_tokens) for keyframe in keyframes
    ]
    return run_batched(runtime, "temporal_attention", samples, keep_on_device=True)


def _blend_windows(keyframe: EncodedKeyframe, earlier: WindowOutput, later: WindowOutput) -> WindowOutput:
    weight = (keyframe.index % BLOCK_FRAME_COUNT + 1) / BLOCK_FRAME_COUNT
    return (1 - weight) * earlier[0] + weight * later[0], (1 - weight) * earlier[1] + weight * later[1]
