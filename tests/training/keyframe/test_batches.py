from functools import cache

import numpy as np
import pytest
import torch

from movseg.networks.config import BOX_DISTANCE_SCALE, OBJECT_CHANNELS
from movseg.networks.layers import warp_features
from movseg.training.keyframe.batches import ReplayBuffer
from movseg.training.keyframe.config import TrainingConfig
from movseg.training.keyframe.generation import AnnotatedVideo, RoundDataset
from movseg.training.keyframe.loss import compute_box_loss
from tests.scenes import make_moving_and_static_objects
from tests.training.catalogs import CATALOG

CONFIG = TrainingConfig(
    step_count=10,
    scene_count=2,
    round_scene_count=1,
    batch_clip_count=1,
    batch_frame_count=1,
    batch_stop_count=1,
)
CLIP = slice(0, 4)


@cache
def generate_rounds():
    images, masks, _ = make_moving_and_static_objects(10, object_speed=6)
    video = AnnotatedVideo(
        {index: image.copy for index, image in enumerate(images)},
        {index: mask.copy for index, mask in enumerate(masks)},
    )
    dataset = RoundDataset(CATALOG, [video], CONFIG)
    return [dataset[index] for index in range(CONFIG.round_count)]


def sample_batch(seed):
    buffer = ReplayBuffer(CONFIG, lambda first_round: map(dict, generate_rounds()[first_round:]))
    return buffer.sample_batch(np.random.default_rng(seed), 0, 6)


@pytest.mark.parametrize("seed", range(6))
def test_sample_batch_keeps_grids_masks_and_boxes_aligned_under_augmentation(seed):
    batch = sample_batch(seed)
    warped = warp_features(batch["mask"][CLIP, None], batch["frame_grid_to_keyframe"][CLIP])[:, 0] > 127
    expected = batch["frame_instance_labels"][CLIP] > 0
    assert (warped == expected).float().mean() > 0.95
    for prefix in ("", "frame_"):
        for labels, boxes in zip(
            batch[f"{prefix}instance_labels"], batch[f"{prefix}boxes_xyxy"], strict=True
        ):
            rows, columns = labels.nonzero(as_tuple=True)
            left, top, right, bottom = boxes[labels[rows, columns].long()].T
            assert ((left - 1 <= columns) & (columns <= right) & (top - 1 <= rows) & (rows <= bottom)).all()


@pytest.mark.parametrize("seed", range(6))
def test_sample_batch_ends_each_sequence_at_its_sample_after_adjacent_keyframes(seed):
    batch = sample_batch(seed)
    forward, backward = batch["sequence_indices"].chunk(2, 1)
    assert forward[-1].tolist() == backward[-1].tolist() == list(range(7))
    assert forward[-2, CLIP].tolist() == [1, 0, 1, 2]
    assert backward[-2, CLIP].tolist() == [1, 2, 3, 2]
    assert batch["sequence_mask"][-1].all()


def test_count_required_rounds_grows_to_the_round_count():
    config = TrainingConfig(step_count=100, scene_count=1200, round_scene_count=12, initial_round_count=20)
    assert [config.count_required_rounds(step) for step in (0, 49, 99)] == [20, 60, 100]


def test_compute_box_loss_is_zero_only_for_the_true_box():
    labels = torch.zeros(1, 8, 8, dtype=torch.uint8)
    labels[0, 3, 4] = 1
    boxes_xyxy = torch.tensor([[[0.0, 0, 0, 0], [2, 1, 8, 5]]])
    objects = torch.full((1, OBJECT_CHANNELS, 8, 8), 30.0)
    objects[0, :4, 3, 4] = (torch.tensor([2.5, 2.5, 3.5, 1.5]) / BOX_DISTANCE_SCALE).log()
    assert compute_box_loss(objects, labels, boxes_xyxy) < 1e-4
    objects[0, 0] += 0.5
    assert compute_box_loss(objects, labels, boxes_xyxy) > 0.05
