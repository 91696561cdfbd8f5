"""Trains each variant and evaluates each row. An interrupted run resumes from the files that it wrote."""

import json
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from movseg.benchmarks.ablation.evaluation import AblationScores, evaluate_spec
from movseg.benchmarks.ablation.variants import SPECS_BY_GROUP, VARIANTS, AblationSpec
from movseg.datasets import Split
from movseg.datasets.davis import read_davis
from movseg.datasets.duts import read_duts
from movseg.errors import InputError
from movseg.extras import is_extra_installed
from movseg.flow.backends import FlowConfig
from movseg.networks.runtime.factory import select_device
from movseg.networks.two_stream import TwoStreamModel, load_two_stream, save_two_stream
from movseg.progress import ProgressFactory
from movseg.segmentation.settings import DeviceName
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import hash_config
from movseg.storage.output_directory import OutputDirectory
from movseg.training.two_stream.config import read_recipe
from movseg.training.two_stream.data import (
    HASH_LENGTH,
    Clip,
    make_image_samples,
    make_sequence_samples,
    make_synthetic_samples,
)
from movseg.training.two_stream.feature_cache import FeatureCache
from movseg.training.two_stream.stages import StageTrainer

HELD_OUT_SEQUENCES = ("breakdance-flare", "car-turn", "hike", "kite-walk", "mallard-water", "scooter-gray")
FRAME_STRIDE = 2
"""Interval between the frames used in training and evaluation. Flow is still between adjacent frames."""
MAX_IMAGE_COUNT = 600
MAX_SCENE_COUNT = 1200


@dataclass(frozen=True)
class AblationResult:
    scores: dict[AblationSpec, AblationScores]
    """In table order, starting with the full model. The CRF row is absent without the extra `crf`."""
    step_count: int | None
    device: str

    def to_json(self) -> dict[str, Any]:
        """Return the documented keys of the benchmark JSON."""
        rows = [
            {
                "label": spec.label,
                "variant": spec.variant_name,
                "paper": spec.published_j,
                "refine": spec.refiner_name,
                "every": spec.frame_stride,
                "j_mean": asdict(scores),
            }
            for spec, scores in self.scores.items()
        ]
        full_model_j = next(iter(self.scores.values())).val
        return {"j_mean": full_model_j, "steps": self.step_count, "device": self.device, "rows": rows}


class AblationBenchmark:
    """The ablation on DAVIS and DUTS. `step_count` overrides the length of every model's training.

    Raises:
        InputError: If a dataset is incomplete, or has too few sequences or frames.
    """

    def __init__(self, davis_root: Path, duts_root: Path, step_count: int | None = None) -> None:
        self._recipe = read_recipe("small").override_step_count(step_count)
        self._input_paths = [davis_root, duts_root]

        train_clips = _load_davis_clips(davis_root, "train")
        val_clips = _load_davis_clips(davis_root, "val")
        self._train_clips = [clip for name, clip in train_clips.items() if name not in HELD_OUT_SEQUENCES]
        self._held_out_clips = [clip for name, clip in train_clips.items() if name in HELD_OUT_SEQUENCES]
        self._val_clips = list(val_clips.values())
        if not self._train_clips:
            raise InputError(
                f"the train split has only held-out sequences: {', '.join(train_clips)}", path=davis_root
            )

        images = read_duts(duts_root)
        image_stride = max(1, len(images) // MAX_IMAGE_COUNT)
        self._image_samples = make_image_samples(images[::image_stride][:MAX_IMAGE_COUNT])
        self._synthetic_samples = make_synthetic_samples(images, min(MAX_SCENE_COUNT, len(images)))

        clip_lengths = {name: len(clip) for name, clip in (train_clips | val_clips).items()}
        self._data_hash = hash_config((clip_lengths, len(images)), HASH_LENGTH)

    def evaluate_variants(
        self,
        output_directory: Path,
        progress: ProgressFactory,
        *,
        device: DeviceName = "auto",
        overwrite: bool = False,
    ) -> AblationResult:
        """Write each variant's weights and each row's scores to `output_directory`, and return the scores."""
        selected_device = select_device(device)
        specs = list(chain(*SPECS_BY_GROUP.values()))
        if not is_extra_installed("crf"):
            specs = [spec for spec in specs if spec.refiner_name != "crf"]
        run_config = {
            "command": "bench ablation",
            "data": self._data_hash,
            "recipe": self._recipe.model_dump(mode="json"),
        }
        output_names = {*map(_get_scores_file_name, specs), *map(_get_weights_file_name, VARIANTS)}
        directory_spec = OutputDirectorySpec(
            output_directory,
            run_config,
            input_paths=self._input_paths,
            is_output_name=output_names.__contains__,
            overwrite=overwrite,
        )
        with directory_spec.acquire_directory() as output:
            cache = FeatureCache(output.resume_state_directory, selected_device, None, FlowConfig())
            trainer = StageTrainer(cache, progress)
            scores = {spec: self._load_or_evaluate(spec, trainer, output) for spec in specs}
            output.mark_complete({"device": selected_device})
        return AblationResult(scores, self._recipe.memory.training.step_count, selected_device)

    def _load_or_evaluate(
        self, spec: AblationSpec, trainer: StageTrainer, output: OutputDirectory
    ) -> AblationScores:
        file_name = _get_scores_file_name(spec)
        if output.has_file(file_name):
            return AblationScores(**json.loads((output.path / file_name).read_bytes()))
        model = self._load_or_train(spec.variant_name, trainer, output)
        predict_clip = trainer.make_clip_predictor(model)
        with trainer.progress(f"Evaluating {spec.variant_name}", None):
            scores = evaluate_spec(spec, predict_clip, self._val_clips, self._held_out_clips)
        output.write_bytes(file_name, json.dumps(asdict(scores)).encode())
        return scores

    def _load_or_train(self, name: str, trainer: StageTrainer, output: OutputDirectory) -> TwoStreamModel:
        path = output.path / _get_weights_file_name(name)
        if path.exists():  # `acquire_directory` rejects a file of this name that another run wrote.
            return load_two_stream(path)

        variant = VARIANTS[name]
        recipe = self._recipe.apply_overrides(variant.overrides)
        models = [self._load_or_train(dependency, trainer, output) for dependency in variant.dependencies]
        appearance = next((model.appearance for model in models if model.appearance), None)
        motion = next((model.motion for model in models if model.motion), None)
        if variant.stage == "appearance":
            result = trainer.train_appearance(name, recipe, self._image_samples)
        elif variant.stage == "motion":
            samples = list(chain(*self._train_clips)) if motion else self._synthetic_samples
            result = trainer.train_motion(name, recipe, samples, motion)
        else:
            result = trainer.train_memory(name, recipe, self._train_clips, appearance, motion)
        with output.create_file(path.name) as temporary_path:
            save_two_stream(result.model, temporary_path)
        return result.model


def _load_davis_clips(root: Path, split: Split) -> dict[str, Clip]:
    min_frame_count = 2 * FRAME_STRIDE + 1  # Evaluation excludes the first and the last sample.
    clips: dict[str, Clip] = {}
    for sequence in read_davis(root, split):
        samples = list(make_sequence_samples(sequence).values())
        if len(samples) < min_frame_count:
            raise InputError(
                f"sequence {sequence.name} must have at least {min_frame_count} frames, got {len(samples)}",
                path=root,
            )
        clips[sequence.name] = samples[::FRAME_STRIDE]
    return clips


def _get_weights_file_name(variant_name: str) -> str:
    return f"{variant_name}.safetensors"


def _get_scores_file_name(spec: AblationSpec) -> str:
    return f"{spec.variant_name}-{spec.refiner_name}-{spec.frame_stride}.json"
