import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from movseg.flow.backends import FlowConfig
from movseg.training.two_stream.data import Sample
from movseg.training.two_stream.feature_cache import FeatureCache
from movseg.training.two_stream.sampling import Batch, apply_stop_and_go, make_motion_sampler
from tests.backbones import TINY_RECIPE


@given(st.integers(0, 99), st.integers(2, 14))
def test_stop_and_go_repeats_frames_at_one_end_with_zero_motion(seed, frame_count):
    frame_ids = torch.arange(1, frame_count + 1).view(-1, 1, 1, 1)
    batch = Batch(frame_ids.repeat(1, 2, 1, 1), frame_ids)
    inputs, masks = apply_stop_and_go(batch, 5, np.random.default_rng(seed), has_motion=True)
    appearance, motion = inputs.flatten(1).T
    is_stopped = motion == 0
    stop_count = min(5, frame_count - 1)
    assert is_stopped.sum() == stop_count
    assert is_stopped[:stop_count].all() or is_stopped[-stop_count:].all()
    assert appearance[is_stopped].unique().tolist() in ([stop_count + 1], [frame_count - stop_count])
    assert torch.equal(masks.ravel(), appearance)


def test_motion_sampler_negates_horizontal_flow_when_it_flips(tmp_path):
    image = np.zeros((64, 64, 3), np.uint8)
    left_half = np.indices((64, 64))[1] < 32
    flow = np.dstack([3 * left_half, 0 * left_half]).astype(np.float32)
    sample = Sample("", lambda: image, lambda: image, lambda: left_half, lambda: flow)
    config = TINY_RECIPE.apply_overrides({"motion": {"network": {"inputs": ["vectors"]}}}).motion
    cache = FeatureCache(tmp_path, "cpu", None, FlowConfig())
    inputs, masks = make_motion_sampler(cache, [sample], config, config.training)(np.random.default_rng(0))
    assert torch.equal(inputs[:, :1] != 0, masks > 0)
    is_flipped = masks[:, 0, 0, -1] > 0
    assert 0 < is_flipped.sum() < len(inputs)
    assert torch.equal(inputs[:, 0].sum((1, 2)) < 0, is_flipped)
