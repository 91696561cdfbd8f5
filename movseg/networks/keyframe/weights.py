"""The keyframe weights format, and its migration from version 1. This module does not import torch."""

from pathlib import Path

import numpy as np

from movseg.networks.config import KEYFRAME_FLOW_CHANNELS, KEYFRAME_FLOW_COUNT, MOTION_CHANNELS, ModelConfig
from movseg.networks.weights import Config, Tensors, WeightsFormat, load_weights, rename_prefixes

V1_CONFIG_KEYS = {
    "appearance": "appearance_channels",
    "motion": "motion_channels",
    "fused": "fusion_channels",
    "state": "hidden_channels",
    "state_kernel": "gru_kernel_size",
    "carried": "propagated_channels",
    "decoder": "decoder_channels",
}
V1_TENSOR_PREFIXES = {
    "encoder.appearance.reduce": "encoder.appearance.projection",
    "encoder.appearance.likeness": "encoder.appearance.embedding_head",
    "encoder.join": "encoder.fusion",
    "encoder.sharpness": "encoder.logit_scale",
    "encoder.spread": "encoder.context_block",
    "encoder.settle": "encoder.output_block",
    "vote.sharpness": "temporal_attention.logit_scale",
    "vote.count": "temporal_attention.output_projection",
    "vote.to_memory": "temporal_attention.gru_projection",
    "gru.w_z": "gru.update_gate",
    "gru.w_r": "gru.reset_gate",
    "gru.w_h": "gru.candidate",
    "key_decoder.fuse": "keyframe_decoder.fusion",
    "key_decoder.score": "keyframe_decoder.logit_head",
    "key_decoder.half_way": "keyframe_decoder.upsample_block",
    "key_decoder.detail": "keyframe_decoder.skip_fusion",
    "key_decoder.carried": "keyframe_decoder.feature_head",
    "frame_decoder.trust": "frame_decoder.confidence_head",
    "frame_decoder.fine_edges": "frame_decoder.image_stem",
    "frame_decoder.edges": "frame_decoder.image_downsample",
    "frame_decoder.join": "frame_decoder.fusion",
    "frame_decoder.context": "frame_decoder.context_block",
    "frame_decoder.fit": "frame_decoder.upsample_block",
    "frame_decoder.sharpen": "frame_decoder.mask_head",
}
V1_CONFIG = {
    "adapter_rank": 0,
    "encoder_block_count": 0,
    "decoder_block_count": 0,
    "supports_coarse_backbone": False,
    "predicts_objects": False,
}
BRANCHES_ABSENT_IN_V1 = (
    "encoder.image_",
    "keyframe_decoder.image_",
    "keyframe_decoder.middle_",
    "keyframe_decoder.fine_head",
    "keyframe_decoder.coarse_object_head",
    "frame_decoder.background_stem",
    "frame_decoder.object_",
)
"""Prefixes of tensor names. Each branch is added to the main path, so zero weights disable it."""
MOTION_STEM_WEIGHT = "encoder.mpnet.encoder.0.0.0.weight"


def _migrate_v1(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    tensors = rename_prefixes(tensors, V1_TENSOR_PREFIXES)
    # The geometry channels, which follow each flow's own, get zero weights.
    stem = tensors[MOTION_STEM_WEIGHT]
    per_flow = stem.reshape(len(stem), KEYFRAME_FLOW_COUNT, MOTION_CHANNELS, -1)
    padded = np.pad(per_flow, [(0, 0), (0, 0), (0, KEYFRAME_FLOW_CHANNELS - MOTION_CHANNELS), (0, 0)])
    tensors[MOTION_STEM_WEIGHT] = padded.reshape(len(stem), -1, *stem.shape[2:])
    return rename_prefixes(config, V1_CONFIG_KEYS) | V1_CONFIG, tensors


KEYFRAME_FORMAT = WeightsFormat("keyframe", _migrate_v1)


def parse_model_config(config: Config) -> ModelConfig:
    """Convert the config of a weights file's header."""
    fields: Config = config | {"motion_channels": tuple(config["motion_channels"])}
    return ModelConfig(**fields)


def read_model_config(path: Path) -> ModelConfig:
    """Return the config in a keyframe weights file, or raise SetupError."""
    return load_weights(path, KEYFRAME_FORMAT, lambda config, _: parse_model_config(config))
