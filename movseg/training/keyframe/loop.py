"""Connects sample generation, the replay buffer and the loss to the `Trainer`."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import cv2
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import DataLoader

from movseg.concurrency import get_cpu_count
from movseg.networks.dinov2 import Dinov2
from movseg.networks.feature_extractor import interpolate_position_embeddings
from movseg.networks.keyframe.model import KeyframeModel
from movseg.networks.precision import create_autocast_context, move_to_device
from movseg.networks.runtime.base import load_position_embeddings
from movseg.training.keyframe.batches import Batch, ReplayBuffer
from movseg.training.keyframe.config import BatchShape
from movseg.training.keyframe.generation import CLIP_KEYFRAME_COUNT, RoundDataset
from movseg.training.keyframe.loss import LOSS_WEIGHTS, SegmentationLoss
from movseg.training.keyframe.samples import GRID_SIZE
from movseg.training.optimizer import MuonAdamW
from movseg.training.trainer import Trainer

MAX_GRADIENT_NORM = 2
BATCH_NORM_MOMENTUM = 0.02
"""Lower than torch's default, so that the statistics average over all batch shapes."""


class ShapedLoss(nn.Module):
    """`SegmentationLoss` for one backbone grid, as a function of tensors alone."""

    def __init__(self, loss: SegmentationLoss, *arguments: object) -> None:
        super().__init__()
        self.loss, self._arguments = loss, arguments

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.loss(batch, *self._arguments)


def create_trainer(
    model: KeyframeModel, dataset: RoundDataset, backbone_path: Path, device: str, checkpoint_path: Path
) -> Trainer[tuple[BatchShape, Batch]]:
    """Move `model` to `device`, and return the trainer that updates it in place."""
    config = dataset.config
    loss = move_to_device(SegmentationLoss(model, Dinov2(backbone_path).to(device)), device)
    loss.train(config.trains_backbone)
    model.adapters.requires_grad_(config.trains_backbone)
    for module in loss.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = BATCH_NORM_MOMENTUM

    @cache
    def get_backbone_arguments(shape: BatchShape) -> tuple[Tensor, tuple[int, int]]:
        grid_size = shape.backbone_grid_size if model.config.supports_coarse_backbone else GRID_SIZE
        embeddings = interpolate_position_embeddings(load_position_embeddings(backbone_path), grid_size)
        return torch.from_numpy(embeddings)[None].to(device), grid_size

    def load_rounds(first_round: int) -> Iterator[Batch]:
        for samples in _create_loader(dataset, first_round, device):
            samples |= {name: value.to(device) for name, value in samples.items() if name != "has_no_motion"}
            if not config.trains_backbone:
                with create_autocast_context(device):
                    arguments = get_backbone_arguments(config.batch_shapes[0])
                    samples["features"] = loss.extract_frozen_features(samples["image"], *arguments)
            yield samples

    buffer = ReplayBuffer(config, load_rounds)

    def sample_batch(rng: Generator, step_index: int) -> tuple[BatchShape, Batch]:
        shape = config.batch_shapes[step_index % len(config.batch_shapes)]
        return shape, buffer.sample_batch(rng, step_index, shape.max_sequence_length)

    loss_functions: dict[BatchShape, Callable[[Batch], dict[str, Tensor]]] = {}

    def compute_losses(shaped_batch: tuple[BatchShape, Batch]) -> dict[str, Tensor]:
        shape, batch = shaped_batch
        if shape not in loss_functions:
            real_sample_count = config.batch_clip_count * CLIP_KEYFRAME_COUNT
            shaped_loss = ShapedLoss(loss, *get_backbone_arguments(shape), real_sample_count)
            loss_functions[shape] = (
                _capture_cuda_graph(shaped_loss, batch) if device == "cuda" else shaped_loss
            )
        return loss_functions[shape](batch)

    return Trainer(
        module=loss,
        sample_batch=sample_batch,
        compute_losses=compute_losses,
        optimizer=MuonAdamW(loss, config.weight_decay),
        schedule=lambda step_index: {"lr": config.get_learning_rate(step_index)},
        step_count=config.step_count,
        seed=config.seed,
        device=device,
        checkpoint_path=checkpoint_path,
        loss_weights=LOSS_WEIGHTS,
        max_gradient_norm=MAX_GRADIENT_NORM,
    )


def _create_loader(dataset: RoundDataset, first_round: int, device: str) -> DataLoader:
    """Beside a GPU, worker processes generate the rounds on all cores but one."""
    worker_count = 0 if device == "cpu" else get_cpu_count() - 1
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=range(first_round, dataset.config.round_count),
        num_workers=worker_count,
        worker_init_fn=_initialize_worker,
        generator=torch.Generator(),  # The global one is seeded per step, and must not be consumed.
    )


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(1)


def _capture_cuda_graph(loss: ShapedLoss, batch: Batch) -> Callable[[Batch], dict[str, Tensor]]:
    """Record the forward and backward passes, whose thousands of small kernels are bound by launch time."""
    with (
        torch.autocast("cuda", torch.bfloat16, cache_enabled=False),
        torch.backends.cudnn.flags(enabled=True, benchmark=True),
    ):
        return torch.cuda.make_graphed_callables(loss, (batch,), allow_unused_input=True)  # type: ignore[arg-type, return-value]
