"""The replay buffer, and the augmented batches that are drawn from it.

Every tensor of a batch has a shape that depends only on the config and the `BatchShape`, so a step can be
captured in a CUDA graph.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from movseg.networks.config import KEYFRAME_FLOW_CHANNELS, MOTION_CHANNELS
from movseg.segmentation.background import UNKNOWN_DEVIATION
from movseg.segmentation.motion import HORIZONTAL_CHANNELS, VERTICAL_CHANNELS
from movseg.training.keyframe.config import TrainingConfig
from movseg.training.keyframe.generation import CLIP_KEYFRAME_COUNT

Batch = dict[str, Tensor]
"""The stacked fields of N samples, and:

- `reference_indices`: (N, 4) samples that each sample's temporal attention reads.
- `sequence_indices`: (L, 2N) samples that the ConvGRU reads up to each sample, forward and then backward.
- `sequence_mask`: (L, 2N) false for the padding before a sequence starts.
"""

FLOW_ORDER_PROBABILITIES = {
    (0, 1, 2, 3): 0.45,
    (1, 0, 3, 2): 0.45,
    (0, 0, 2, 2): 0.06,
    (1, 1, 3, 3): 0.03,
    (0, 1, 0, 1): 0.01,
}
"""Orders of a keyframe's four flows: as estimated, reversed in time, and as at the ends of a shot."""
REVERSED_ORDER = (1, 0, 3, 2)
UNKNOWN_BACKGROUND_PROBABILITY = 0.07


class ReplayBuffer:
    """Holds the latest rounds on the training device.

    Args:
        config: Sets the layout of a round and the capacity.
        load_rounds: Yields the rounds from a given index on.
    """

    def __init__(self, config: TrainingConfig, load_rounds: Callable[[int], Iterator[Batch]]) -> None:
        self._config, self._load_rounds = config, load_rounds
        self._rounds: Iterator[Batch] | None = None
        self._round_count = 0
        self._capacity = min(config.buffer_round_count, config.round_count)
        self._clip_sample_count = config.round_clip_count * CLIP_KEYFRAME_COUNT
        self._round_size = self._clip_sample_count + config.round_frame_count + config.round_scene_count
        self._fields: Batch = {}
        self._has_no_motion = np.zeros(self._capacity * self._round_size, bool)

    def sample_batch(self, rng: Generator, step_index: int, max_sequence_length: int) -> Batch:
        """Return real clips, single samples, and pairs of a moving and a stopped sample, in that order."""
        config = self._config
        self._fill(config.count_required_rounds(step_index))
        clip_starts = self._sample_rounds(config.batch_clip_count, rng)
        clip_starts += CLIP_KEYFRAME_COUNT * rng.integers(config.round_clip_count or 1, size=len(clip_starts))
        singles = self._sample_rounds(config.batch_frame_count + config.batch_stop_count, rng)
        singles += rng.integers(self._clip_sample_count, self._round_size, size=len(singles))
        clips = (clip_starts[:, None] + np.arange(CLIP_KEYFRAME_COUNT)).ravel()
        indices = np.concatenate([clips, singles, singles[config.batch_frame_count :]])

        motion_indices, is_emptied = self._sample_motion_replacements(indices, rng)
        device = self._fields["image"].device
        index_tensor, motion_tensor = (torch.from_numpy(x).to(device) for x in (indices, motion_indices))
        batch = {
            name: field.index_select(0, motion_tensor if name.endswith("motion_features") else index_tensor)
            for name, field in self._fields.items()
        }
        is_kept = torch.from_numpy(~is_emptied).to(device)[:, None, None]
        for name in ("mask", "instance_labels", "frame_mask", "frame_instance_labels"):
            batch[name] *= is_kept
        has_no_background = is_emptied | (rng.random(len(indices)) < UNKNOWN_BACKGROUND_PROBABILITY)
        background_mask = torch.from_numpy(has_no_background).to(device)[:, None, None]
        for name in ("background", "frame_background"):
            batch[name][..., 3].masked_fill_(background_mask, UNKNOWN_DEVIATION)

        _reorder_flows(batch, rng)
        if "features" not in batch:
            _jitter_colors(batch, rng)
            if rng.random() < 0.5:
                _mirror_batch(batch)
        temporal_fields = _sample_temporal_structure(config, max_sequence_length, rng)
        return batch | {name: torch.from_numpy(x).to(device) for name, x in temporal_fields.items()}

    def _fill(self, round_count: int) -> None:
        if self._rounds is None:
            self._round_count = max(0, round_count - self._capacity)
            self._rounds = self._load_rounds(self._round_count)
        while self._round_count < round_count:
            samples = next(self._rounds)
            start = self._round_count % self._capacity * self._round_size
            self._has_no_motion[start : start + self._round_size] = samples.pop("has_no_motion").numpy()
            for name, values in samples.items():
                if name not in self._fields:
                    self._fields[name] = values.new_empty(len(self._has_no_motion), *values.shape[1:])
                self._fields[name][start : start + self._round_size] = values
            self._round_count += 1

    def _sample_rounds(self, count: int, rng: Generator) -> np.ndarray:
        """Return the index of the first sample of `count` random rounds."""
        return self._round_size * rng.integers(min(self._round_count, self._capacity), size=count)

    def _sample_motion_replacements(
        self, indices: np.ndarray, rng: Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the buffer index of each sample's motion features, and whether its mask is emptied.

        A stopped sample gets the features of a scene in which only the camera moves. A clip may stop at
        either end, be static throughout, or have wrong flow in one keyframe.
        """
        motion_indices = indices.copy()
        is_stopped, is_emptied = np.zeros((2, len(indices)), bool)
        static_indices = np.flatnonzero(self._has_no_motion)
        if not len(static_indices):
            return motion_indices, is_emptied
        is_stopped[len(indices) - self._config.batch_stop_count :] = True
        for start in range(0, self._config.batch_clip_count * CLIP_KEYFRAME_COUNT, CLIP_KEYFRAME_COUNT):
            end, split = start + CLIP_KEYFRAME_COUNT, start + rng.integers(1, CLIP_KEYFRAME_COUNT)
            change = rng.choice(["none", "static", "stop", "wrong_flow"], p=(0.68, 0.07, 0.16, 0.09))
            if change == "static":
                is_stopped[start:end] = is_emptied[start:end] = True
            elif change == "stop":
                is_stopped[slice(start, split) if rng.random() < 0.5 else slice(split, end)] = True
            elif change == "wrong_flow":
                motion_indices[split] = rng.choice(indices)
        motion_indices[is_stopped] = rng.choice(static_indices, is_stopped.sum())
        return motion_indices, is_emptied


def _sample_temporal_structure(config: TrainingConfig, length: int, rng: Generator) -> dict[str, np.ndarray]:
    """Return the temporal fields of a `Batch`. Each sequence is built backward from its last sample."""
    clip_sample_count = config.batch_clip_count * CLIP_KEYFRAME_COUNT
    first_moving = clip_sample_count + config.batch_frame_count
    sample_count = first_moving + 2 * config.batch_stop_count
    own_indices = np.arange(sample_count)
    references = own_indices[:, None].repeat(CLIP_KEYFRAME_COUNT, 1)
    sequences = np.tile(own_indices, (length, 2, 1))
    lengths = rng.integers(1, length + 1, (2, sample_count))

    # A clip's sequence runs back and forth over its keyframes.
    steps = own_indices[:clip_sample_count] % CLIP_KEYFRAME_COUNT
    starts = own_indices[:clip_sample_count] - steps
    references[:clip_sample_count] = starts[:, None] + np.arange(CLIP_KEYFRAME_COUNT)
    period = 2 * CLIP_KEYFRAME_COUNT - 2
    phases = (steps + np.arange(length)[:, None, None] * np.array([[-1], [1]])) % period
    sequences[..., :clip_sample_count] = starts + np.minimum(phases, period - phases)

    for moving in range(first_moving, first_moving + config.batch_stop_count):
        stopped, direction = moving + config.batch_stop_count, rng.integers(2)
        references[[moving, stopped]] = moving, rng.choice((moving, stopped)), stopped, stopped
        sequences[rng.integers(1, length + 1) :, direction, stopped] = moving
        sequences[rng.integers(1, length + 1) :, 1 - direction, moving] = stopped
        lengths[direction, stopped] = length
    is_in_sequence = np.arange(length)[:, None, None] < lengths
    return {
        "reference_indices": references,
        "sequence_indices": sequences[::-1].reshape(length, -1).copy(),
        "sequence_mask": is_in_sequence[::-1].reshape(length, -1).copy(),
    }


def _get_flow_features(batch: Batch) -> dict[str, Tensor]:
    """Return (N, flow, channel, H, W) views of the motion features."""
    channel_counts = {"motion_features": KEYFRAME_FLOW_CHANNELS, "frame_motion_features": MOTION_CHANNELS}
    return {name: batch[name].unflatten(1, (-1, count)) for name, count in channel_counts.items()}


def _negate_channels(batch: Batch, channels: tuple[int, ...]) -> None:
    for features in _get_flow_features(batch).values():
        for channel in channels:
            features[:, :, channel : channel + 1].neg_()


def _reorder_flows(batch: Batch, rng: Generator) -> None:
    orders = list(FLOW_ORDER_PROBABILITIES)
    order = orders[rng.choice(len(orders), p=list(FLOW_ORDER_PROBABILITIES.values()))]
    for name, features in _get_flow_features(batch).items():
        batch[name] = torch.cat([features[:, index] for index in order[: features.shape[1]]], 1)
    if order == REVERSED_ORDER:
        _negate_channels(batch, HORIZONTAL_CHANNELS + VERTICAL_CHANNELS)


def _jitter_colors(batch: Batch, rng: Generator) -> None:
    gain, offset = rng.uniform(0.8, 1.15) * rng.normal(1, 0.05, 3), rng.uniform(-12, 12)
    gain_tensor = torch.tensor(gain, dtype=torch.float16).to(batch["image"].device)
    for name in ("image", "background", "frame_image", "frame_background"):
        colors = batch[name][..., :3]
        colors.copy_((colors * gain_tensor).add_(offset + 0.5).clamp_(0, 255))


def _mirror_batch(batch: Batch) -> None:
    """Flip left and right. Flow is never rotated, because its direction is evidence of parallax."""
    _negate_channels(batch, HORIZONTAL_CHANNELS)
    for prefix in ("", "frame_"):
        left, top, right, bottom = batch[f"{prefix}boxes_xyxy"].unbind(2)
        width = batch[f"{prefix}instance_labels"].shape[2]
        batch[f"{prefix}boxes_xyxy"] = torch.stack([width - right, top, width - left, bottom], 2)
        batch[f"{prefix}motion_features"] = batch[f"{prefix}motion_features"].flip(3)
        for name in ("image", "background", "mask", "instance_labels"):
            batch[prefix + name] = batch[prefix + name].flip(2)
    for name in (
        "grid_to_previous",
        "grid_to_next",
        "frame_grid_to_keyframe",
        "frame_grid_to_other_keyframe",
    ):
        batch[name] = batch[name].flip(2)
        batch[name][..., 0].neg_()
