"""One resumable job that trains a stage on a dataset and writes its weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from movseg.errors import SetupError
from movseg.flow.backends import FlowConfig
from movseg.networks.runtime.factory import select_device
from movseg.networks.two_stream import TwoStreamModel, load_two_stream, save_two_stream
from movseg.networks.two_stream_config import StreamName
from movseg.progress import ProgressFactory, ignore_progress
from movseg.segmentation.masks import logits_to_mask
from movseg.segmentation.settings import DeviceName
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import compute_file_sha256, hash_config
from movseg.storage.output_directory import OutputDirectory
from movseg.training.two_stream.config import StageName, TwoStreamRecipe
from movseg.training.two_stream.data import HASH_LENGTH, Clip, load_training_clips
from movseg.training.two_stream.feature_cache import FeatureCache
from movseg.training.two_stream.stages import ClipPredictor, StageTrainer, TrainingResult
from movseg.training.two_stream.visualization import render_loss_plot, render_sample_sheet

WEIGHTS_FILE_NAME = "weights.safetensors"
LOSS_PLOT_FILE_NAME = "loss.png"
SAMPLE_SHEET_FILE_NAME = "samples.png"
OUTPUT_FILE_NAMES = {WEIGHTS_FILE_NAME, LOSS_PLOT_FILE_NAME, SAMPLE_SHEET_FILE_NAME}
SAMPLE_SHEET_ROW_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class StageTrainingJob:
    stage: StageName
    recipe: TwoStreamRecipe
    dataset_root: Path
    output_directory: Path
    stream_weights: Mapping[StreamName, Path | None] = field(default_factory=dict)
    """Weights files of trained streams: the MP-Net to fine-tune, or the frozen inputs of the memory."""
    flow_config: FlowConfig = field(default_factory=FlowConfig)
    device: DeviceName = "auto"
    backbone_directory: Path | None = None
    overwrite: bool = False
    progress: ProgressFactory = ignore_progress

    def run_training(self) -> Path:
        """Train the stage and return the path of its weights. The memory first trains any missing stream."""
        clips = load_training_clips(self.dataset_root, self.stage)
        device = select_device(self.device)
        stream_paths = {name: path for name, path in self.stream_weights.items() if path}
        stream_models = {name: self._load_stream_model(name, path) for name, path in stream_paths.items()}
        run_config = {
            "command": f"train {self.stage}",
            "data": hash_config(tuple(sample.key for sample in chain(*clips)), HASH_LENGTH),
            "recipe": self.recipe.model_dump(mode="json"),
            "streams_sha256": {name: compute_file_sha256(path) for name, path in stream_paths.items()},
            "flow": self.flow_config.compute_fingerprint(),
        }
        spec = OutputDirectorySpec(
            self.output_directory,
            run_config,
            input_paths=[self.dataset_root, *stream_paths.values()],
            is_output_name=OUTPUT_FILE_NAMES.__contains__,
            overwrite=self.overwrite,
        )
        with spec.acquire_directory() as output:
            if not output.completed_report:
                cache = FeatureCache(
                    output.resume_state_directory, device, self.backbone_directory, self.flow_config
                )
                trainer = StageTrainer(cache, self.progress)
                results = self._train_stages(trainer, clips, stream_models)
                self._write_outputs(output, trainer, clips, results)
        return self.output_directory / WEIGHTS_FILE_NAME

    def _load_stream_model(self, name: StreamName, path: Path) -> TwoStreamModel:
        memory_streams = self.recipe.memory.network.streams
        if self.stage == "memory" and name not in memory_streams:
            raise SetupError(
                f"got {name} weights, but the recipe's memory.network.streams is {list(memory_streams)}",
                path=path,
            )
        model = load_two_stream(path)
        if not getattr(model, name):
            raise SetupError(f"contains no {name} stream; create one with `movseg train {name}`", path=path)
        return model

    def _train_stages(
        self, trainer: StageTrainer, clips: Sequence[Clip], stream_models: Mapping[StreamName, TwoStreamModel]
    ) -> dict[str, TrainingResult]:
        appearance = stream_models["appearance"].appearance if "appearance" in stream_models else None
        motion = stream_models["motion"].motion if "motion" in stream_models else None
        pending_stages: set[str] = {self.stage}
        if self.stage == "memory":
            pending_stages.update(set(self.recipe.memory.network.streams) - set(stream_models))

        samples = list(chain(*clips))
        results = {}
        if "appearance" in pending_stages:
            results["appearance"] = trainer.train_appearance("appearance", self.recipe, samples)
            appearance = results["appearance"].model.appearance
        if "motion" in pending_stages:
            results["motion"] = trainer.train_motion("motion", self.recipe, samples, motion)
            motion = results["motion"].model.motion
        if "memory" in pending_stages:
            results["memory"] = trainer.train_memory("memory", self.recipe, clips, appearance, motion)
        return results

    def _write_outputs(
        self,
        output: OutputDirectory,
        trainer: StageTrainer,
        clips: Sequence[Clip],
        results: Mapping[str, TrainingResult],
    ) -> None:
        model = results[self.stage].model
        with output.create_file(WEIGHTS_FILE_NAME) as temporary_path:
            save_two_stream(model, temporary_path)
        losses_by_stage = {stage: result.losses for stage, result in results.items()}
        output.write_bytes(LOSS_PLOT_FILE_NAME, render_loss_plot(losses_by_stage))
        predictions = self._predict_samples(trainer.make_clip_predictor(model), clips)
        output.write_bytes(SAMPLE_SHEET_FILE_NAME, render_sample_sheet(predictions))
        output.mark_complete({"device": trainer.cache.device, "losses_by_step": losses_by_stage})

    def _predict_samples(
        self, predict_clip: ClipPredictor, clips: Sequence[Clip]
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Return the image, ground truth and predicted mask of evenly spaced frames."""
        temporal_radius = self.recipe.memory.training.batch_size // 2 if self.stage == "memory" else 0
        positions = [(clip, index) for clip in clips for index in range(len(clip))]
        offset = len(positions) // (2 * SAMPLE_SHEET_ROW_COUNT)
        stride = math.ceil(len(positions) / SAMPLE_SHEET_ROW_COUNT)
        predictions = []
        for clip, index in positions[offset::stride]:
            start = max(0, index - temporal_radius)
            logits = predict_clip(clip[start : index + temporal_radius + 1])[index - start]
            ground_truth = clip[index].load_mask()
            mask = logits_to_mask(logits, (ground_truth.shape[1], ground_truth.shape[0]))
            predictions.append((clip[index].load_frame(), ground_truth, mask))
        return predictions
