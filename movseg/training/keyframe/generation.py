"""Generates rounds of training samples from synthetic scenes and from annotated videos."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from movseg.image.transforms import downsample_2x, resize_image
from movseg.segmentation.motion import FLOW_ACCUMULATION_FRAMES
from movseg.training.keyframe.config import TrainingConfig
from movseg.training.keyframe.samples import Sample, SampleBuilder, SampleIndices
from movseg.training.synthetic.catalog import ImageCatalog
from movseg.training.synthetic.degradations import sample_degradation
from movseg.training.synthetic.layers import HEIGHT, UNKNOWN_CATEGORY, WIDTH, sample_log_uniform
from movseg.training.synthetic.rendering import TEMPORAL_RADIUS, RenderedFrame, SceneRenderer
from movseg.training.synthetic.scenes import generate_scene, sample_scene_kind

CLIP_KEYFRAME_COUNT = 4
BACKGROUND_SAMPLE_COUNT = 5
BACKGROUND_RADIUS_FRAMES = 72
REAL_DEGRADATION_STRENGTH = 0.5
INSTANCE_MERGE_DISTANCE = 25
"""Parts of a real mask that are fewer than this many pixels apart are one instance."""


@dataclass(frozen=True)
class AnnotatedVideo:
    """Lazily loaded frames and masks by frame index. Either may be missing for any index.

    Images are (H, W, 3) uint8 RGB, and masks are bool with the same aspect ratio.
    """

    image_loaders: Mapping[int, Callable[[], np.ndarray]]
    mask_loaders: Mapping[int, Callable[[], np.ndarray]]


@dataclass(frozen=True)
class RoundDataset(Dataset):
    """Round `i` depends only on the seed and `i`, so a resumed run regenerates the same samples.

    An item stacks the round's samples: first the clips' keyframes, then real frames, then scenes. If the
    round has clips, every frame of `videos` must have a mask.
    """

    catalog: ImageCatalog
    videos: Sequence[AnnotatedVideo]
    config: TrainingConfig

    def __getitem__(self, round_index: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.config.seed, 1, round_index])
        samples = []
        for _ in range(self.config.round_clip_count):
            samples += sample_real_clip(self.videos[int(rng.integers(len(self.videos)))], rng)
        for _ in range(self.config.round_frame_count):
            samples.append(sample_real_frame(self.videos[int(rng.integers(len(self.videos)))], rng))
        samples = [sample | {"has_no_motion": np.array(False)} for sample in samples]
        for _ in range(self.config.round_scene_count):
            samples.append(sample_synthetic_scene(self.catalog, rng))
        return {name: torch.from_numpy(np.stack([sample[name] for sample in samples])) for name in samples[0]}


def sample_synthetic_scene(catalog: ImageCatalog, rng: Generator, kind: str | None = None) -> Sample:
    kind = kind or sample_scene_kind(rng)
    scene = generate_scene(catalog, rng, kind)
    renderer, degrade = SceneRenderer(scene, rng), sample_degradation(rng)

    def load_frame(index: int) -> RenderedFrame:
        frame = renderer.render_frame(index)
        return replace(frame, image=degrade(frame.image, index))

    radius = BACKGROUND_RADIUS_FRAMES * min(1, sample_log_uniform(rng, 0.1, 3))
    times = radius * (np.linspace(-1, 1, BACKGROUND_SAMPLE_COUNT) + rng.uniform(-0.8, 0.8))
    builder = SampleBuilder(
        range(-TEMPORAL_RADIUS, TEMPORAL_RADIUS + 1),
        lambda index: degrade(renderer.render_half_size_image(index), index),
        load_frame,
        [degrade(renderer.render_distant_image(time, rng), time) for time in times],
        rng,
    )
    frame_index = int(rng.choice((0, 0, 1, 1, 1, 2, 2, 3)))
    has_no_motion = kind in ("general", "static") and not any(layer.is_moving_object for layer in scene)
    return builder.build_sample(SampleIndices(frame_index, 0, 0, 0)) | {
        "has_no_motion": np.array(has_no_motion)
    }


def sample_real_clip(video: AnnotatedVideo, rng: Generator) -> list[Sample]:
    """Return the samples of CLIP_KEYFRAME_COUNT consecutive keyframes, at a random frame rate."""
    frame_indices = sorted(video.mask_loaders)
    stride = int(rng.choice((1, 1, 1, 1, 2, 3))) if len(frame_indices) > 60 else 1
    frame_indices = frame_indices[rng.integers(stride) :: stride][:: rng.choice((1, -1))]
    max_interval = (len(frame_indices) - 1) // (CLIP_KEYFRAME_COUNT - 1)
    interval = min(int(rng.choice((1, 2, 3, 4, 4, 5, 6, 7))), max_interval)
    first = int(rng.integers(len(frame_indices) - interval * (CLIP_KEYFRAME_COUNT - 1)))
    keyframes = [first + interval * step for step in range(CLIP_KEYFRAME_COUNT)]
    builder = _create_sample_builder(video, frame_indices, keyframes[1], rng)
    samples = []
    for step, keyframe in enumerate(keyframes):
        direction = -1 if step == CLIP_KEYFRAME_COUNT - 1 else 1
        frame = keyframe + direction * int(rng.integers(max(interval, 1)))
        neighbors = keyframes[max(step - 1, 0)], keyframes[min(step + 1, CLIP_KEYFRAME_COUNT - 1)]
        samples.append(builder.build_sample(SampleIndices(frame, keyframe, *neighbors)))
    return samples


def sample_real_frame(video: AnnotatedVideo, rng: Generator) -> Sample:
    """Return the sample of one annotated frame, whose neighbors need no masks."""
    keyframe_index = int(rng.choice(list(video.mask_loaders)))
    context = range(keyframe_index - FLOW_ACCUMULATION_FRAMES, keyframe_index + FLOW_ACCUMULATION_FRAMES + 1)
    frame_indices = [index for index in context if index in video.image_loaders]
    position = frame_indices.index(keyframe_index)
    builder = _create_sample_builder(video, frame_indices, position, rng)
    return builder.build_sample(SampleIndices(position, position, position, position))


def _create_sample_builder(
    video: AnnotatedVideo, frame_indices: list[int], center_position: int, rng: Generator
) -> SampleBuilder:
    """Return a builder over a random crop of `frame_indices`, which it addresses by position."""
    center_index = frame_indices[center_position]
    crop = _sample_crop(video.mask_loaders[center_index]().shape, rng)
    degrade = sample_degradation(rng, REAL_DEGRADATION_STRENGTH)

    @cache
    def load_image(index: int) -> np.ndarray:
        return degrade(crop(video.image_loaders[index]()), index - center_index)

    def load_frame(position: int) -> RenderedFrame:
        mask = crop(video.mask_loaders[frame_indices[position]]() * np.uint8(255))
        return _label_instances(load_image(frame_indices[position]), mask)

    nearby = [index for index in video.image_loaders if abs(index - center_index) <= BACKGROUND_RADIUS_FRAMES]
    targets = np.linspace(min(nearby), max(nearby), BACKGROUND_SAMPLE_COUNT)
    distant_indices = [nearby[np.abs(np.subtract(nearby, target)).argmin()] for target in targets]
    return SampleBuilder(
        range(len(frame_indices)),
        lambda position: downsample_2x(load_image(frame_indices[position])),
        load_frame,
        [downsample_2x(load_image(index)) for index in distant_indices],
        rng,
    )


def _sample_crop(image_shape: tuple[int, ...], rng: Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that cuts a random window of about the canvas's shape, and resizes it."""
    aspect_ratio = image_shape[1] / image_shape[0] / (WIDTH / HEIGHT) * np.exp(rng.normal(0, 0.12))
    fractions = np.minimum(
        1, rng.uniform(0.45, 1.3) * np.array([min(aspect_ratio, 1), min(1 / aspect_ratio, 1)])
    )
    corner = (1 - fractions) * rng.beta(1.5, 1.5, 2)
    column_step = rng.choice((1, -1))

    def crop_image(image: np.ndarray) -> np.ndarray:
        top, left = (corner * image.shape[:2]).astype(int)
        bottom, right = np.ceil((corner + fractions) * image.shape[:2]).astype(int)
        resized = resize_image(image[top:bottom, left:right], (WIDTH, HEIGHT))
        return resized if column_step == 1 else cv2.flip(resized, 1)

    return crop_image


def _label_instances(image: np.ndarray, mask: np.ndarray) -> RenderedFrame:
    is_foreground = (mask > 127).view(np.uint8)
    kernel = np.ones((INSTANCE_MERGE_DISTANCE, INSTANCE_MERGE_DISTANCE), np.uint8)
    count, components = cv2.connectedComponents(cv2.dilate(is_foreground, kernel))
    labels = components.astype(np.uint8) * is_foreground
    boxes = [cv2.boundingRect((labels == label).view(np.uint8)) for label in range(1, count)]
    boxes_xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    boxes_xyxy[:, 2:] += boxes_xyxy[:, :2]
    return RenderedFrame(image, mask, labels, boxes_xyxy, np.full(count - 1, UNKNOWN_CATEGORY, np.int64))
