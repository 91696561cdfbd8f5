"""Each stage's batch sampler, with its augmentation: random crops, horizontal flips and stop-and-go."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from movseg.image.transforms import resize_image
from movseg.networks.two_stream import TwoStreamModel
from movseg.networks.two_stream_config import FEATURE_STRIDE
from movseg.segmentation.two_stream.inputs import build_motion_input
from movseg.segmentation.two_stream.streams import stack_images
from movseg.training.two_stream.config import (
    AppearanceStageConfig,
    MemoryStageConfig,
    MotionStageConfig,
    ScheduleConfig,
)
from movseg.training.two_stream.data import Clip, Sample
from movseg.training.two_stream.feature_cache import FeatureCache

MASK_PIXELS_PER_CELL = 4
FLIP_PROBABILITY = 0.5
MAX_BACKBONE_FEATURE_BYTES = 2 << 30
"""Size of the in-memory cache. The backbone features of a full-size dataset are too large for the disk."""


class Batch(NamedTuple):
    inputs: Tensor
    """(N, C, h, w) network input on the device."""
    masks: Tensor
    """(N, 1, H, W) uint8 ground truth of any size, where 255 is foreground."""


BatchSampler = Callable[[Generator], Batch]


def make_appearance_sampler(
    cache: FeatureCache, samples: Sequence[Sample], config: AppearanceStageConfig
) -> BatchSampler:
    """Return a sampler of backbone features of independent frames."""
    backbone = cache.get_backbone(config.network)

    def encode_sample(sample_index: int) -> Batch:
        image, mask = samples[sample_index].load_frame_and_mask()
        features = backbone.extract_features(image)
        return Batch(features, _resize_masks_to_grid([mask], features))

    cache_size = MAX_BACKBONE_FEATURE_BYTES // encode_sample(0).inputs.nbytes
    get_encoded_sample = lru_cache(cache_size)(encode_sample)

    def sample_batch(rng: Generator) -> Batch:
        sample_indices = rng.integers(len(samples), size=config.training.batch_size)
        examples = [get_encoded_sample(int(index)) for index in sample_indices]
        shapes = [example.inputs.shape[2:] for example in examples]
        crop_shape = _compute_crop_shape(shapes, config.training.crop_ratio)
        features, masks = zip(
            *(_crop_and_flip(example, crop_shape, rng) for example in examples), strict=True
        )
        return Batch(torch.cat(features).contiguous(memory_format=torch.channels_last), torch.cat(masks))

    return sample_batch


def make_motion_sampler(
    cache: FeatureCache, samples: Sequence[Sample], config: MotionStageConfig, schedule: ScheduleConfig
) -> BatchSampler:
    """Return a sampler of MP-Net inputs of independent frames."""

    def load_example(sample: Sample, *, flip: bool) -> tuple[np.ndarray, np.ndarray]:
        image, next_image, flow, mask = cache.load_frame_pair(
            sample, config.network.short_side, use_ground_truth_flow=config.uses_ground_truth_flow
        )
        if flip:
            image, next_image, flow, mask = (array[:, ::-1] for array in (image, next_image, flow, mask))
            flow[..., 0] *= -1
        return build_motion_input(config.network.inputs, image, next_image, flow), mask[..., None]

    def sample_batch(rng: Generator) -> Batch:
        sample_indices = rng.integers(len(samples), size=schedule.batch_size)
        flips = rng.random(schedule.batch_size) < FLIP_PROBABILITY
        examples = [
            load_example(samples[index], flip=flip) for index, flip in zip(sample_indices, flips, strict=True)
        ]
        crop_shape = _compute_crop_shape([mask.shape[:2] for _, mask in examples], schedule.crop_ratio)
        crop_shape = crop_shape // FEATURE_STRIDE * FEATURE_STRIDE
        inputs, masks = [], []
        for motion_input, mask in examples:
            top_left = rng.integers(mask.shape[:2] - crop_shape + 1)
            crop = _make_crop_slices(top_left, crop_shape)
            inputs.append(motion_input[crop])
            masks.append(mask[crop])
        return Batch(stack_images(inputs, cache.device), stack_images(masks, cache.device))

    return sample_batch


def make_memory_sampler(
    cache: FeatureCache, clips: Sequence[Clip], model: TwoStreamModel, config: MemoryStageConfig
) -> BatchSampler:
    """Return a sampler of the frozen streams' outputs on consecutive frames of one clip."""
    readers = [cache.make_feature_reader(stream) for stream in model.streams]
    batch_size = config.training.batch_size

    def sample_batch(rng: Generator) -> Batch:
        clip = clips[int(rng.integers(len(clips)))]
        start = int(rng.integers(max(0, len(clip) - batch_size) + 1))
        window = clip[start : start + batch_size]
        outputs_by_stream = [[read_output(sample) for sample in window] for read_output in readers]
        features_by_stream = [
            torch.cat([output.features for output in outputs]).to(cache.device)
            for outputs in outputs_by_stream
        ]
        inputs = model.join_streams(features_by_stream)
        masks = _resize_masks_to_grid([output.mask for output in outputs_by_stream[0]], inputs)

        crop_shape = _compute_crop_shape([inputs.shape[2:]], config.training.crop_ratio)
        batch = _crop_and_flip(Batch(inputs, masks), crop_shape, rng)
        if rng.random() < config.stop_probability:
            batch = apply_stop_and_go(batch, config.stop_frame_count, rng, has_motion=bool(model.motion))
        return Batch(batch.inputs.contiguous(memory_format=torch.channels_last), batch.masks)

    return sample_batch


def apply_stop_and_go(batch: Batch, stop_frame_count: int, rng: Generator, *, has_motion: bool) -> Batch:
    """Replace `stop_frame_count` frames at a random end of a clip with copies of the adjacent frame.

    If `has_motion`, the last input channel is the motion probability, and it is set to 0 in the copies.
    """
    last_index = len(batch.inputs) - 1
    stop_frame_count = min(stop_frame_count, last_index)
    frame_indices = torch.arange(last_index + 1)
    if rng.random() < 0.5:
        source_indices = frame_indices.clamp(min=stop_frame_count)
    else:
        source_indices = frame_indices.clamp(max=last_index - stop_frame_count)
    inputs = batch.inputs[source_indices]
    if has_motion:
        inputs[source_indices != frame_indices, -1] = 0
    return Batch(inputs, batch.masks[source_indices])


def _resize_masks_to_grid(masks: Sequence[np.ndarray], features: Tensor) -> Tensor:
    size = MASK_PIXELS_PER_CELL * features.shape[3], MASK_PIXELS_PER_CELL * features.shape[2]
    resized = np.stack([resize_image(mask, size) for mask in masks])
    return torch.from_numpy(resized[:, None]).to(features.device)


def _compute_crop_shape(shapes: Sequence[Sequence[int]], crop_ratio: float) -> np.ndarray:
    """Return the (height, width) of a crop that fits inside all of `shapes`."""
    return (crop_ratio * np.min(shapes, axis=0)).astype(int)


def _crop_and_flip(batch: Batch, crop_shape: np.ndarray, rng: Generator) -> Batch:
    """Augment frozen features, which approximates running the frozen network on augmented frames."""
    top_left = rng.integers(np.subtract(batch.inputs.shape[2:], crop_shape) + 1)
    input_crop = _make_crop_slices(top_left, crop_shape)
    mask_crop = _make_crop_slices(MASK_PIXELS_PER_CELL * top_left, MASK_PIXELS_PER_CELL * crop_shape)
    inputs = batch.inputs[:, :, *input_crop]
    masks = batch.masks[:, :, *mask_crop]
    if rng.random() < FLIP_PROBABILITY:
        return Batch(inputs.flip(3), masks.flip(3))
    return Batch(inputs, masks)


def _make_crop_slices(top_left: np.ndarray, shape: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(top_left, shape, strict=True))
