import json
from contextlib import nullcontext

import cv2
import numpy as np
import pytest
import torch

from movseg.benchmarks.metrics import compute_iou
from movseg.datasets.davis import read_davis
from movseg.errors import OutputError, SetupError
from movseg.networks.two_stream import load_two_stream
from movseg.segmentation.factory import load_segmenter
from movseg.segmentation.settings import Settings
from movseg.training import trainer
from movseg.training.two_stream.config import read_recipe
from movseg.training.two_stream.run import StageTrainingJob
from movseg.video.source import open_source
from tests.backbones import TINY_RECIPE, write_resnet
from tests.datasets.flying_things import write_flying_things
from tests.datasets.layouts import write_davis

STAGES = ("appearance", "motion", "memory")
SCHEDULE = {"learning_rate": 0.02, "phases": 2, "factor": 0.15, "steps": 50}
RECIPE = TINY_RECIPE.apply_overrides({stage: {"training": SCHEDULE} for stage in STAGES})


def train_stage(stage, dataset_root, output_directory, recipe=RECIPE, on_step=lambda: None, **stream_weights):
    return StageTrainingJob(
        stage=stage,
        recipe=recipe,
        dataset_root=dataset_root,
        output_directory=output_directory,
        stream_weights=stream_weights,
        device="cpu",
        backbone_directory=dataset_root,
        progress=lambda *_: nullcontext(on_step),
    ).run_training()


def read_losses(weights_path):
    return json.loads(weights_path.with_name("report.json").read_text())["losses_by_step"]


@pytest.fixture(scope="module")
def dataset_root(tmp_path_factory):
    return write_resnet(write_davis(tmp_path_factory.mktemp("data"), splits={"train": {"bear": 8}}))


@pytest.fixture(scope="module")
def weights_paths(dataset_root, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    streams = {stage: train_stage(stage, dataset_root, root / stage) for stage in ("appearance", "motion")}
    return {**streams, "memory": train_stage("memory", dataset_root, root / "memory", **streams)}


@pytest.mark.parametrize("stage", STAGES)
def test_stage_overfits_clip_and_its_weights_segment_it(dataset_root, weights_paths, stage):
    weights_path = weights_paths[stage]
    ((name, losses),) = read_losses(weights_path).items()
    assert name == stage and np.mean(losses[-5:]) < 0.1
    for file_name in ("loss.png", "samples.png"):
        assert cv2.imread(weights_path.with_name(file_name)).std() > 0

    segmenter = load_segmenter(Settings(weights=weights_path, backbone=dataset_root, device="cpu", threads=1))
    (sequence,) = read_davis(dataset_root, "train")
    results = segmenter.run(open_source(sequence.frame_paths[0].parent).frames())
    ious = [compute_iou(result.mask, sequence.read_ground_truth(result.index)) for result in results]
    assert np.mean(ious[1:-1]) > 0.5


@pytest.mark.parametrize("stream_name", ["appearance", "motion"])
def test_memory_training_leaves_stream_unchanged(weights_paths, stream_name):
    expected = getattr(load_two_stream(weights_paths[stream_name]), stream_name).state_dict()
    actual = getattr(load_two_stream(weights_paths["memory"]), stream_name).state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_interrupted_stages_resume_to_same_weights_with_published_optimizers(
    dataset_root, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 2)
    published = read_recipe("paper").model_dump()
    overrides = {stage: {"training": published[stage]["training"]} for stage in STAGES}
    recipe = TINY_RECIPE.apply_overrides(overrides).override_step_count(4)
    step_count = 0

    def interrupt_each_stage():
        nonlocal step_count
        step_count += 1
        if step_count in (3, 8, 13):  # One step after each stage's first checkpoint.
            raise KeyboardInterrupt

    for _ in STAGES:
        with pytest.raises(KeyboardInterrupt):
            train_stage("memory", dataset_root, tmp_path / "resumed", recipe, interrupt_each_stage)
    resumed = train_stage("memory", dataset_root, tmp_path / "resumed", recipe, interrupt_each_stage)
    assert step_count == 3 * 5 and tuple(read_losses(resumed)) == STAGES
    uninterrupted = train_stage("memory", dataset_root, tmp_path / "uninterrupted", recipe)
    assert resumed.read_bytes() == uninterrupted.read_bytes()


def test_mpnet_converges_on_flying_things_and_fine_tuning_keeps_its_architecture(dataset_root, tmp_path):
    flying_things = write_flying_things(tmp_path / "flying_things", ("TRAIN/A/0000",))
    initial_path = train_stage("motion", flying_things, tmp_path / "initial")
    assert np.mean(read_losses(initial_path)["motion"][-5:]) < 0.1
    recipe = TINY_RECIPE.apply_overrides({"motion": {"network": {"inputs": ["pair"]}}}).override_step_count(1)
    tuned_path = train_stage("motion", dataset_root, tmp_path / "tuned", recipe, motion=initial_path)
    initial, tuned = load_two_stream(initial_path).motion, load_two_stream(tuned_path).motion
    assert tuned.config == initial.config
    assert 0 < (tuned.logit_head.weight - initial.logit_head.weight).abs().max() < 0.01


def test_weights_without_requested_stream_are_rejected(dataset_root, weights_paths, tmp_path):
    with pytest.raises(SetupError, match="contains no motion stream"):
        train_stage("memory", dataset_root, tmp_path, motion=weights_paths["appearance"])


def test_output_of_another_recipe_is_not_replaced(dataset_root, weights_paths):
    with pytest.raises(OutputError, match="recipe"):
        train_stage(
            "motion", dataset_root, weights_paths["motion"].parent, TINY_RECIPE.override_step_count(1)
        )


def test_unmanaged_file_is_not_replaced(dataset_root, tmp_path):
    (tmp_path / "loss.png").write_text("user data")
    with pytest.raises(OutputError, match=r"loss\.png"):
        train_stage("motion", dataset_root, tmp_path)
    assert (tmp_path / "loss.png").read_text() == "user data"
