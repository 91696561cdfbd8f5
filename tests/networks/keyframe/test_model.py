import json

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import save_file

from movseg.networks.config import ModelConfig
from movseg.networks.keyframe.model import KeyframeModel, load_keyframe_model, save_keyframe_model

# A version 1 file of a small model. Every name and shape is literal, so that the test does not depend on
# the code that it checks. Each row is: version 1 name, current name, weight shape.
V1_HEADER = {
    "format_version": 1,
    "architecture": {
        "appearance": 5,
        "motion": [3, 7, 9],
        "fused": 4,
        "state": 2,
        "state_kernel": 5,
        "carried": 11,
        "decoder": 12,
    },
}
CONV_BN_BLOCKS = [
    ("encoder.appearance.reduce.0", "encoder.appearance.projection.0", (5, 1152, 1, 1)),
    ("encoder.mpnet.encoder.0.0", "encoder.mpnet.encoder.0.0", (3, 24, 3, 3)),
    ("encoder.mpnet.encoder.0.1", "encoder.mpnet.encoder.0.1", (3, 3, 3, 3)),
    ("encoder.mpnet.encoder.1.0", "encoder.mpnet.encoder.1.0", (7, 3, 3, 3)),
    ("encoder.mpnet.encoder.1.1", "encoder.mpnet.encoder.1.1", (7, 7, 3, 3)),
    ("encoder.mpnet.encoder.2.0", "encoder.mpnet.encoder.2.0", (9, 7, 3, 3)),
    ("encoder.mpnet.encoder.2.1", "encoder.mpnet.encoder.2.1", (9, 9, 3, 3)),
    ("encoder.mpnet.decoder.0", "encoder.mpnet.decoder.0", (7, 16, 3, 3)),
    ("encoder.join.0", "encoder.fusion.0", (4, 12, 1, 1)),
    ("encoder.join.1", "encoder.fusion.1", (4, 4, 3, 3)),
    ("encoder.spread.0", "encoder.context_block.0", (4, 8, 1, 1)),
    ("encoder.spread.1", "encoder.context_block.1", (4, 4, 3, 3)),
    ("encoder.settle", "encoder.output_block", (4, 4, 3, 3)),
    ("vote.count", "temporal_attention.output_projection", (4, 8, 1, 1)),
    ("vote.to_memory", "temporal_attention.gru_projection", (2, 4, 1, 1)),
    ("key_decoder.fuse", "keyframe_decoder.fusion", (4, 8, 3, 3)),
    ("key_decoder.half_way.0", "keyframe_decoder.upsample_block.0", (5, 9, 1, 1)),
    ("key_decoder.detail.0", "keyframe_decoder.skip_fusion.0", (12, 15, 3, 3)),
    ("key_decoder.detail.1", "keyframe_decoder.skip_fusion.1", (12, 12, 3, 3)),
    ("frame_decoder.fine_edges", "frame_decoder.image_stem", (6, 3, 3, 3)),
    ("frame_decoder.edges", "frame_decoder.image_downsample", (6, 6, 3, 3)),
    ("frame_decoder.join.0", "frame_decoder.fusion.0", (12, 36, 1, 1)),
    ("frame_decoder.join.1", "frame_decoder.fusion.1", (12, 12, 3, 3)),
    ("frame_decoder.context.0", "frame_decoder.context_block.0", (18, 12, 3, 3)),
    ("frame_decoder.context.1", "frame_decoder.context_block.1", (18, 18, 3, 3)),
    ("frame_decoder.fit.0", "frame_decoder.upsample_block.0", (12, 12, 3, 3)),
    ("frame_decoder.sharpen.0", "frame_decoder.mask_head.0", (6, 6, 3, 3)),
]
CONVS_WITH_BIAS = [
    ("encoder.appearance.likeness", "encoder.appearance.embedding_head", (4, 384, 1, 1)),
    ("gru.w_z", "gru.update_gate", (2, 4, 5, 5)),
    ("gru.w_r", "gru.reset_gate", (2, 4, 5, 5)),
    ("gru.w_h", "gru.candidate", (2, 4, 5, 5)),
    ("key_decoder.score", "keyframe_decoder.logit_head", (1, 4, 1, 1)),
    ("key_decoder.half_way.1.0", "keyframe_decoder.upsample_block.1.0", (48, 5, 1, 1)),
    ("key_decoder.carried.0", "keyframe_decoder.feature_head.0", (44, 12, 1, 1)),
    ("frame_decoder.trust.0", "frame_decoder.confidence_head.0", (8, 5, 3, 3)),
    ("frame_decoder.trust.2", "frame_decoder.confidence_head.2", (1, 8, 3, 3)),
    ("frame_decoder.context.2.0", "frame_decoder.context_block.2.0", (48, 18, 1, 1)),
    ("frame_decoder.fit.1.0", "frame_decoder.upsample_block.1.0", (24, 12, 1, 1)),
    ("frame_decoder.sharpen.1.0", "frame_decoder.mask_head.1.0", (4, 6, 1, 1)),
]
SCALARS = [
    ("encoder.sharpness", "encoder.logit_scale", ()),
    ("vote.sharpness", "temporal_attention.logit_scale", ()),
]


def iter_tensor_specs():
    yield from SCALARS
    for v1_name, name, shape in CONVS_WITH_BIAS:
        yield f"{v1_name}.weight", f"{name}.weight", shape
        yield f"{v1_name}.bias", f"{name}.bias", shape[:1]
    for v1_name, name, shape in CONV_BN_BLOCKS:
        yield f"{v1_name}.0.weight", f"{name}.0.weight", shape
        yield f"{v1_name}.1.num_batches_tracked", f"{name}.1.num_batches_tracked", ()
        for suffix in ("weight", "bias", "running_mean", "running_var"):
            yield f"{v1_name}.1.{suffix}", f"{name}.1.{suffix}", shape[:1]


def test_load_keyframe_model_migrates_every_version_1_tensor_and_config_key(tmp_path):
    rng = np.random.default_rng(0)
    v1_tensors, expected = {}, {}
    for v1_name, name, shape in iter_tensor_specs():
        dtype = np.int64 if name.endswith("num_batches_tracked") else np.float32
        v1_tensors[v1_name] = np.array(rng.uniform(1, 1000, shape), dtype)
        expected[name] = torch.from_numpy(v1_tensors[v1_name])
    save_file(v1_tensors, tmp_path / "v1.safetensors", {"movseg": json.dumps(V1_HEADER)})

    model = load_keyframe_model(tmp_path / "v1.safetensors")

    state = dict(model.state_dict())
    stem = state["encoder.mpnet.encoder.0.0.0.weight"].unflatten(1, (4, 10))
    state["encoder.mpnet.encoder.0.0.0.weight"] = stem[:, :, :6].flatten(1, 2)
    torch.testing.assert_close({name: state[name] for name in expected}, expected, rtol=0, atol=0)
    assert not stem[:, :, 6:].any()
    assert not any(state[name].any() for name in state.keys() - expected.keys())
    assert model.config == ModelConfig(
        appearance_channels=5,
        motion_channels=(3, 7, 9),
        fusion_channels=4,
        hidden_channels=2,
        gru_kernel_size=5,
        propagated_channels=11,
        decoder_channels=12,
        adapter_rank=0,
        encoder_block_count=0,
        decoder_block_count=0,
        supports_coarse_backbone=False,
        predicts_objects=False,
    )


def test_save_keyframe_model_round_trips_in_format_version_2(tmp_path):
    path = tmp_path / "weights.safetensors"
    saved = KeyframeModel(ModelConfig(hidden_channels=8, gru_kernel_size=7))
    save_keyframe_model(saved.to(memory_format=torch.channels_last), path)

    loaded = load_keyframe_model(path)

    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert loaded.config == saved.config
    assert not loaded.training
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["movseg"])
    assert (header["format_version"], header["model_type"]) == (2, "keyframe")
    assert header["config"]["hidden_channels"] == 8
