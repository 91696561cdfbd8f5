"""From datasets to a weights file, as one resumable job."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch

from movseg._version import __version__
from movseg.concurrency import create_worker_pool, get_cpu_count, limit_opencv_threads
from movseg.datasets.custom import load_custom_dataset
from movseg.datasets.davis import read_davis
from movseg.datasets.duts import read_duts
from movseg.datasets.voc import load_voc_split
from movseg.errors import SetupError
from movseg.networks.config import ModelConfig
from movseg.networks.feature_extractor import FeatureExtractor
from movseg.networks.hub import BACKBONE
from movseg.networks.keyframe.model import KeyframeModel, load_keyframe_model, save_keyframe_model
from movseg.networks.runtime.factory import load_runtime, select_device
from movseg.progress import ProgressFactory
from movseg.segmentation.settings import DeviceName
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import compute_file_sha256, compute_input_fingerprint, hash_config
from movseg.training.cache import load_or_compute
from movseg.training.keyframe.config import TrainingConfig
from movseg.training.keyframe.generation import RoundDataset
from movseg.training.keyframe.labeling import DESCRIPTOR_GRID_SIZE, label_images
from movseg.training.keyframe.loop import create_trainer
from movseg.training.keyframe.sources import (
    AnnotatedFrame,
    adapt_davis_sequence,
    list_voc_backgrounds,
    list_voc_objects,
    load_custom_videos,
)
from movseg.training.synthetic.catalog import ImageCatalog, MaskedImage, PoolName

WEIGHTS_FILE_NAME = "weights.safetensors"
DAVIS_IMAGE_STRIDE = 6
"""Every this many frames of DAVIS also serve as images to compose scenes from."""


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """Writes `weights.safetensors` and `report.json` to `output_directory`. Methods return the former."""

    output_directory: Path
    config: TrainingConfig
    initial_weights_path: Path | None = None
    device: DeviceName = "auto"
    backbone_directory: Path | None = None
    overwrite: bool = False
    progress: ProgressFactory

    def train_from_datasets(self, davis_root: Path, duts_root: Path, voc_root: Path | None = None) -> Path:
        """Train on DAVIS train, and on scenes generated from it, DUTS-TR and VOC trainval."""
        sequences, duts_samples = read_davis(davis_root, "train"), read_duts(duts_root)
        voc_samples = load_voc_split(voc_root, "trainval") if voc_root else []
        videos = [adapt_davis_sequence(sequence) for sequence in sequences]
        frames = [AnnotatedFrame(video, index) for video in videos for index in video.mask_loaders]
        images: list[MaskedImage] = [
            *duts_samples,
            *list_voc_objects(voc_samples),
            *frames[::DAVIS_IMAGE_STRIDE],
        ]
        backgrounds = list_voc_backgrounds(voc_samples)

        def create_dataset(cache_directory: Path) -> RoundDataset:
            indices = load_or_compute(
                cache_directory / "pools.safetensors", lambda: self._label_images(images)
            )
            pools = {cast(PoolName, name): [images[index] for index in indices[name]] for name in indices}
            return RoundDataset(ImageCatalog(images, pools, backgrounds), videos, self.config)

        names = [sequence.name for sequence in sequences] + [image.image_path.name for image in duts_samples]
        return self._train([davis_root, duts_root], [*names, len(images), len(backgrounds)], create_dataset)

    def fine_tune_model(self, data_root: Path) -> Path:
        """Train on a user's annotated frames, and on scenes generated from them."""
        sequences = load_custom_dataset(data_root)

        def create_dataset(cache_directory: Path) -> RoundDataset:
            videos = load_custom_videos(sequences)
            frames = [AnnotatedFrame(video, index) for video in videos for index in video.mask_loaders]
            return RoundDataset(ImageCatalog.from_unlabeled(frames), videos, self.config)

        # Users correct masks and train again, so names alone do not identify the data.
        paths = [path for sequence in sequences for path in (sequence.source.path, sequence.mask_directory)]
        return self._train([data_root], [compute_input_fingerprint(path) for path in paths], create_dataset)

    def _train(
        self,
        input_paths: list[Path],
        data_identity: Sequence[object],
        create_dataset: Callable[[Path], RoundDataset],
    ) -> Path:
        device, model = select_device(self.device), self._create_model()
        data_hash = hash_config([__version__, *data_identity])
        recipe = json.loads(json.dumps(asdict(self.config)))  # Lists, not tuples, as in a stored report.
        run_config = {"command": "train all", "data": data_hash, "recipe": recipe}
        if self.initial_weights_path:
            run_config["start_sha256"] = compute_file_sha256(self.initial_weights_path)
            input_paths = [*input_paths, self.initial_weights_path]
        spec = OutputDirectorySpec(
            self.output_directory, run_config, input_paths, WEIGHTS_FILE_NAME.__eq__, self.overwrite
        )
        # A worker that is forked while OpenCV has a thread pool deadlocks.
        with spec.acquire_directory() as directory, limit_opencv_threads(1):
            if not directory.completed_report:
                cache_directory = self.output_directory / f"cache-{data_hash}"
                dataset = create_dataset(cache_directory)
                cache_directory.mkdir(exist_ok=True)
                checkpoint_path = cache_directory / f"state-{hash_config(run_config)}.pt"
                backbone_path = BACKBONE.resolve_path(self.backbone_directory)
                trainer = create_trainer(model, dataset, backbone_path, device, checkpoint_path)
                loss_history = trainer.run_steps(self.progress, "Training")
                with directory.create_file(WEIGHTS_FILE_NAME) as path:
                    save_keyframe_model(model, path)
                directory.mark_complete({"device": device, "losses_by_step": iter(loss_history)})
        return self.output_directory / WEIGHTS_FILE_NAME

    def _create_model(self) -> KeyframeModel:
        torch.manual_seed(self.config.seed)
        if self.initial_weights_path is None:
            return KeyframeModel(ModelConfig())
        if not self.initial_weights_path.is_file():
            raise SetupError("neither a preset nor a weights file", path=self.initial_weights_path)
        return load_keyframe_model(self.initial_weights_path)

    def _label_images(self, images: Sequence[MaskedImage]) -> dict[str, np.ndarray]:
        runtime = load_runtime(select_device(self.device), None, self.backbone_directory)
        with (
            create_worker_pool(get_cpu_count()) as pool,
            self.progress("Labeling images", len(images)) as on_progress,
        ):
            return label_images(images, FeatureExtractor(runtime, DESCRIPTOR_GRID_SIZE), pool, on_progress)
