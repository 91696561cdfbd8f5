"""The three training stages. Each returns a model that can segment a video."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from movseg.networks.precision import move_to_device
from movseg.networks.two_stream import AppearanceStream, MotionStream, TwoStreamModel
from movseg.progress import ProgressFactory
from movseg.segmentation.two_stream.streams import predict_clip_logits
from movseg.training.optimizer import MuonAdamW
from movseg.training.trainer import Optimizer, Trainer
from movseg.training.two_stream.config import ScheduleConfig, TwoStreamRecipe
from movseg.training.two_stream.data import Clip, Sample
from movseg.training.two_stream.feature_cache import FeatureCache
from movseg.training.two_stream.sampling import (
    Batch,
    BatchSampler,
    make_appearance_sampler,
    make_memory_sampler,
    make_motion_sampler,
)

LOSS_NAME = "cross_entropy"

ClipPredictor = Callable[[Clip], np.ndarray]
"""Maps a clip of T frames, processed as one window, to (T, h, w) float32 logits."""


@dataclass(frozen=True)
class TrainingResult:
    model: TwoStreamModel
    losses: list[float]
    """The loss of each step."""


@dataclass(frozen=True)
class StageTrainer:
    """Trains stages that share one cache. Each `run_name` labels a progress bar and names a checkpoint."""

    cache: FeatureCache
    progress: ProgressFactory

    def train_appearance(
        self, run_name: str, recipe: TwoStreamRecipe, samples: Sequence[Sample]
    ) -> TrainingResult:
        """Train the appearance stream on its frozen backbone."""
        config = recipe.appearance
        backbone = self.cache.get_backbone(config.network)
        torch.manual_seed(recipe.seed)
        stream = AppearanceStream(config.network, backbone.signature)
        sampler = make_appearance_sampler(self.cache, samples, config)
        losses = self._fit_network(run_name, stream, sampler, config.training, len(samples), recipe.seed)
        return TrainingResult(TwoStreamModel(appearance=stream), losses)

    def train_motion(
        self,
        run_name: str,
        recipe: TwoStreamRecipe,
        samples: Sequence[Sample],
        initial_stream: MotionStream | None = None,
    ) -> TrainingResult:
        """Train MP-Net from scratch, or fine-tune a copy of `initial_stream` with its own architecture."""
        torch.manual_seed(recipe.seed)
        if initial_stream:
            config = recipe.motion.model_copy(update={"network": initial_stream.config})
            stream, schedule = deepcopy(initial_stream), config.fine_tuning
        else:
            config = recipe.motion
            stream, schedule = MotionStream(config.network), config.training
        sampler = make_motion_sampler(self.cache, samples, config, schedule)
        losses = self._fit_network(run_name, stream, sampler, schedule, len(samples), recipe.seed)
        return TrainingResult(TwoStreamModel(motion=stream), losses)

    def train_memory(
        self,
        run_name: str,
        recipe: TwoStreamRecipe,
        clips: Sequence[Clip],
        appearance: AppearanceStream | None,
        motion: MotionStream | None,
    ) -> TrainingResult:
        """Train the memory on the outputs of one or two frozen streams."""
        config = recipe.memory
        torch.manual_seed(recipe.seed)
        model = TwoStreamModel(appearance, motion, config.network)
        assert model.memory
        sampler = make_memory_sampler(self.cache, clips, model, config)
        sample_count = sum(len(clip) for clip in clips)
        losses = self._fit_network(
            run_name, model.memory, sampler, config.training, sample_count, recipe.seed
        )
        return TrainingResult(model, losses)

    def make_clip_predictor(self, model: TwoStreamModel) -> ClipPredictor:
        """Return a predictor that reads the stream outputs from the cache."""
        readers = [self.cache.make_feature_reader(stream) for stream in model.streams]
        move_to_device(model, self.cache.device).eval()

        def predict_clip(clip: Clip) -> np.ndarray:
            outputs_by_frame = [[read_output(sample).features for read_output in readers] for sample in clip]
            return predict_clip_logits(model, outputs_by_frame, self.cache.device)

        return predict_clip

    def _fit_network(
        self,
        run_name: str,
        network: nn.Module,
        sampler: BatchSampler,
        schedule: ScheduleConfig,
        sample_count: int,
        seed: int,
    ) -> list[float]:
        step_count = schedule.compute_step_count(sample_count)
        move_to_device(network, self.cache.device).train()
        trainer = Trainer(
            module=network,
            sample_batch=lambda rng, _step_index: sampler(rng),
            compute_losses=partial(_compute_losses, network),
            optimizer=_build_optimizer(network, schedule),
            schedule=partial(schedule.compute_hyperparameters, step_count=step_count),
            step_count=step_count,
            seed=seed,
            device=self.cache.device,
            checkpoint_path=self.cache.directory / f"checkpoint-{run_name}.pt",
            max_gradient_value=schedule.max_gradient_value,
        )
        history = trainer.run_steps(self.progress, f"Training {run_name}")
        network.eval()
        return [losses[LOSS_NAME] for losses in history]


def _compute_losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    logits = network(batch.inputs).float()
    logits = F.interpolate(logits, batch.masks.shape[2:], mode="bilinear")
    return {LOSS_NAME: F.binary_cross_entropy_with_logits(logits, batch.masks / 255)}


def _build_optimizer(network: nn.Module, schedule: ScheduleConfig) -> Optimizer:
    if schedule.optimizer == "muon":
        return MuonAdamW(network, schedule.weight_decay)
    optimizer_type = torch.optim.SGD if schedule.optimizer == "sgd" else torch.optim.RMSprop
    return optimizer_type(network.parameters(), momentum=schedule.momentum)
