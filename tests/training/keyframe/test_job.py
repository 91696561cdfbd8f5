import json
from contextlib import nullcontext
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from movseg.datasets.custom import load_custom_dataset
from movseg.errors import InputError, OutputError, SetupError
from movseg.networks.keyframe.model import load_keyframe_model
from movseg.networks.weights import DEFAULT_WEIGHTS_PATH
from movseg.progress import ignore_progress
from movseg.training import trainer
from movseg.training.keyframe import sources
from movseg.training.keyframe.config import FINE_TUNING_CONFIG, BatchShape, TrainingConfig
from movseg.training.keyframe.generation import sample_real_frame
from movseg.training.keyframe.job import WEIGHTS_FILE_NAME, TrainingJob
from tests.clips import write_clip
from tests.scenes import make_moving_and_static_objects

SIZE = (240, 180)
IMAGES, MOVING_MASKS, STATIC_MASKS = make_moving_and_static_objects(7, SIZE)
SHAPES = (BatchShape((8, 6), 2),)
TRAINING_CONFIG = TrainingConfig(
    step_count=2,
    scene_count=1,
    round_scene_count=1,
    batch_clip_count=1,
    batch_frame_count=1,
    batch_stop_count=0,
    batch_shapes=SHAPES,
)
TUNING_CONFIG = replace(
    FINE_TUNING_CONFIG,
    step_count=4,
    scene_count=3,
    round_frame_count=1,
    initial_round_count=1,
    buffer_round_count=2,
    batch_frame_count=1,
    batch_shapes=SHAPES,
    learning_rate=2e-3,
)


def write_custom_dataset(root, masks, *, as_video=False):
    (root / "Annotations/walk").mkdir(parents=True)
    for index, mask in masks.items():
        cv2.imwrite(str(root / f"Annotations/walk/{index:05}.png"), np.uint8(255) * mask)
    (root / "JPEGImages" / ("" if as_video else "walk")).mkdir(parents=True)
    if as_video:
        write_clip(root / "JPEGImages/walk.mp4", IMAGES)
    else:
        for index, image in enumerate(IMAGES):
            cv2.imwrite(str(root / f"JPEGImages/walk/{index:05}.JPG"), image[..., ::-1])
    return root


def fine_tune(root, output_directory, weights_path=DEFAULT_WEIGHTS_PATH, progress=ignore_progress, **changes):
    job = TrainingJob(
        output_directory=output_directory,
        config=replace(TUNING_CONFIG, **changes),
        initial_weights_path=weights_path,
        device="cpu",
        progress=progress,
    )
    return job.fine_tune_model(root)


def train(root, output_directory):
    job = TrainingJob(
        output_directory=output_directory, config=TRAINING_CONFIG, device="cpu", progress=ignore_progress
    )
    return job.train_from_datasets(root, root)


@pytest.fixture(scope="module")
def custom_root(tmp_path_factory):
    masks = {index: MOVING_MASKS[index] for index in (0, 3, 6)}
    return write_custom_dataset(tmp_path_factory.mktemp("data"), masks, as_video=True)


@pytest.fixture(scope="module")
def tuned_path(custom_root, tmp_path_factory):
    return fine_tune(custom_root, tmp_path_factory.mktemp("run"))


def test_train_from_datasets_updates_the_adapters_and_reports_every_loss(tmp_path):
    for directory in ("JPEGImages/480p/walk", "Annotations/480p/walk", "DUTS-TR-Image", "DUTS-TR-Mask"):
        (tmp_path / directory).mkdir(parents=True)
        is_image = "Image" in directory
        for index, image in enumerate(IMAGES if is_image else np.uint8(255) * np.array(MOVING_MASKS)):
            cv2.imwrite(str(tmp_path / directory / f"{index:05}.{'jpg' if is_image else 'png'}"), image)
    (tmp_path / "ImageSets/2016").mkdir(parents=True)
    (tmp_path / "ImageSets/2016/train.txt").write_text("walk\n")

    weights_path = train(tmp_path, tmp_path / "run")

    first, second = json.loads(weights_path.with_name("report.json").read_text())["losses_by_step"]
    assert set(first) == {"streams", "key", "frame", "key_box", "frame_box", "category", "distillation"}
    assert second["streams"] < first["streams"]
    assert load_keyframe_model(weights_path).adapters.up["fc1"].abs().max() > 0


def test_fine_tune_model_changes_the_heads_and_not_the_backbone_or_statistics(tuned_path):
    before, after = (load_keyframe_model(path).state_dict() for path in (DEFAULT_WEIGHTS_PATH, tuned_path))
    assert 0 < (after["gru.candidate.weight"] - before["gru.candidate.weight"]).abs().max() < 0.05
    frozen_names = [name for name in before if "running" in name or name.startswith("adapters.")]
    assert all(torch.equal(after[name], before[name]) for name in frozen_names)


def test_fine_tune_model_resumes_to_the_same_weights(custom_root, tuned_path, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 3)
    completed_steps = []

    def count_step():
        completed_steps.append(None)
        if len(completed_steps) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fine_tune(custom_root, tmp_path, progress=lambda *_: nullcontext(count_step))
    resumed_path = fine_tune(custom_root, tmp_path, progress=lambda *_: nullcontext(count_step))
    assert resumed_path.read_bytes() == tuned_path.read_bytes()
    assert len(completed_steps) == TUNING_CONFIG.step_count


def test_fine_tune_model_does_not_replace_the_weights_of_another_run(custom_root, tuned_path, tmp_path):
    with pytest.raises(OutputError, match="different recipe"):
        fine_tune(custom_root, tuned_path.parent, step_count=5)
    with pytest.raises(OutputError, match="different data"):
        fine_tune(write_custom_dataset(tmp_path, {0: STATIC_MASKS[0]}), tuned_path.parent)


def test_fine_tune_model_does_not_replace_a_users_file(custom_root, tmp_path):
    (tmp_path / WEIGHTS_FILE_NAME).write_text("mine")
    with pytest.raises(OutputError, match=WEIGHTS_FILE_NAME):
        fine_tune(custom_root, tmp_path)
    assert (tmp_path / WEIGHTS_FILE_NAME).read_text() == "mine"


@pytest.mark.parametrize("seed", range(3))
def test_sample_real_frame_pairs_each_mask_with_its_own_frame(tmp_path, seed):
    bright_masks = {index: IMAGES[index].mean(2) > np.median(IMAGES[index].mean(2)) for index in (1, 5)}
    (video,) = sources.load_custom_videos(load_custom_dataset(write_custom_dataset(tmp_path, bright_masks)))
    sample = sample_real_frame(video, np.random.default_rng(seed))
    brightness = cv2.resize(sample["image"].mean(2), sample["mask"].shape[::-1], interpolation=cv2.INTER_AREA)
    assert np.corrcoef(brightness.ravel(), sample["mask"].ravel())[0, 1] > 0.45


def test_load_custom_videos_bounds_the_annotated_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ANNOTATED_FRAME_COUNT", 3)
    root = write_custom_dataset(tmp_path, dict(enumerate(MOVING_MASKS)))
    (video,) = sources.load_custom_videos(load_custom_dataset(root))
    assert list(video.mask_loaders) == [0, 3, 6]


@pytest.mark.parametrize("color", [0, 255])
def test_load_custom_dataset_reads_a_cutout_by_its_alpha(tmp_path, color):
    write_custom_dataset(tmp_path, {2: MOVING_MASKS[2]})
    cutout = np.dstack([np.full((*SIZE[::-1], 3), color, np.uint8), np.uint8(255) * MOVING_MASKS[2]])
    cv2.imwrite(str(tmp_path / "Annotations/walk/00002.png"), cutout)
    assert np.array_equal(load_custom_dataset(tmp_path)[0].read_ground_truth(2), MOVING_MASKS[2])


@pytest.mark.parametrize(
    ("masks", "as_video", "message"),
    [
        ({}, False, "no mask directories found"),
        ({9: MOVING_MASKS[0]}, False, "00009.png: walk has no frame of this name"),
        ({9: MOVING_MASKS[0]}, True, "00009.png: walk.mp4 ends at frame 6"),
        ({1: MOVING_MASKS[0][:90]}, False, "00001.png: mask is 240.90, but its frame is 240.180"),
    ],
)
def test_fine_tune_model_names_invalid_annotations(tmp_path, masks, as_video, message):
    with pytest.raises(InputError, match=message):
        fine_tune(write_custom_dataset(tmp_path / "data", masks, as_video=as_video), tmp_path / "run")


def test_training_names_missing_inputs(custom_root, tmp_path):
    with pytest.raises(SetupError, match="absent"):
        fine_tune(custom_root, tmp_path / "run", tmp_path / "absent")
    with pytest.raises(InputError, match="not a DAVIS directory"):
        train(tmp_path, tmp_path / "run")
