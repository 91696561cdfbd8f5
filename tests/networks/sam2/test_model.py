"""Compares each SAM module with the implementation in transformers, on the pretrained weights."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import Sam2VideoConfig, Sam2VideoModel

from movseg.networks.hub import SAM
from movseg.networks.sam2.config import (
    SAM_CONDITIONING_INDEX,
    SAM_GRID_SIZE,
    SAM_IMAGE_SIZE,
    SAM_MASK_SIZE,
    SAM_MEMORY_COUNT,
)
from movseg.networks.sam2.model import load_modules
from tests.scenes import make_moving_and_static_objects


@pytest.fixture(scope="module", autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def modules():
    return load_modules(SAM.resolve_path(None))


@pytest.fixture(scope="module")
def reference():
    config = Sam2VideoConfig(image_size=SAM_IMAGE_SIZE, memory_attention_rope_feat_sizes=[SAM_GRID_SIZE] * 2)
    config.prompt_encoder_config.image_size = SAM_IMAGE_SIZE
    config.vision_config.backbone_config.window_size_per_stage = [8, 4, 12, 6]
    config.mask_decoder_config.dynamic_multimask_via_stability = False
    return Sam2VideoModel.from_pretrained(None, config=config, state_dict=load_file(SAM.resolve_path(None)))


@pytest.fixture(scope="module")
def image_and_mask():
    images, masks, _ = make_moving_and_static_objects(1, (SAM_IMAGE_SIZE, SAM_IMAGE_SIZE))
    return torch.tensor(images[0])[None], torch.tensor(masks[0])[None]


@pytest.fixture(scope="module")
def features(modules, image_and_mask):
    return modules["sam_image_encoder"](image_and_mask[0])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def to_channels_first(feature_map):
    return feature_map.permute(0, 3, 1, 2)


def to_sequence(feature_map):
    """Convert (N, C, H, W) to (H·W, N, C)."""
    return feature_map.flatten(2).permute(2, 0, 1)


def run_reference_decoder(reference, image_embedding, features, *, multimask_output=False, **prompts):
    no_prompts = dict.fromkeys(["input_points", "input_labels", "input_boxes", "input_masks"])
    sparse_embeddings, dense_embeddings = reference.prompt_encoder(**no_prompts | prompts)
    masks, iou_predictions, mask_tokens, object_score = reference.mask_decoder(
        image_embeddings=to_channels_first(image_embedding),
        image_positional_embeddings=reference.get_image_wide_positional_embeddings(),
        sparse_prompt_embeddings=sparse_embeddings,
        dense_prompt_embeddings=dense_embeddings,
        multimask_output=multimask_output,
        high_resolution_features=[to_channels_first(features[2]), to_channels_first(features[1])],
    )
    return masks[:, 0], iou_predictions[:, 0], mask_tokens[:, 0], object_score[:, 0]


def test_image_encoder_matches_transformers_with_cropped_position_embedding(
    reference, image_and_mask, features, monkeypatch
):
    hiera = reference.vision_encoder.backbone
    cropped_embedding = hiera._get_pos_embed((256, 256))[:, :SAM_MASK_SIZE, :SAM_MASK_SIZE]
    monkeypatch.setattr(hiera, "_get_pos_embed", lambda size: cropped_embedding)
    pixels = (image_and_mask[0] / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    expected = reference.get_image_features(to_channels_first(pixels)).fpn_hidden_states
    assert_close([to_sequence(to_channels_first(x)) for x in reversed(features)], expected)


def test_prompt_predictor_matches_transformers(modules, reference, image_and_mask, features):
    mask_prompt = 8.0 * image_and_mask[1][:, ::4, ::4] - 4
    foreground = image_and_mask[1][0].nonzero().flip(1).float()
    corners = torch.stack(list(foreground.aminmax(dim=0)))[None]
    points = foreground[None, :: len(foreground) // 5]
    embedding = features[0] + reference.no_memory_embedding
    box_masks, _, box_tokens, _ = run_reference_decoder(
        reference, embedding, features, input_masks=mask_prompt[None], input_boxes=corners.reshape(1, 1, 4)
    )
    point_masks, *_ = run_reference_decoder(
        reference,
        embedding,
        features,
        input_masks=mask_prompt[None],
        input_points=points[None],
        input_labels=torch.ones(1, *points.shape[:2], dtype=torch.int),
    )

    normalized_prompts = [(pixels + 0.5) / SAM_IMAGE_SIZE for pixels in (corners, points)]
    logits, mask_token = modules["sam_prompt_predictor"](*features, mask_prompt, *normalized_prompts)

    assert_close(logits, (box_masks[:, 0] + point_masks[:, 0]) / 2)
    assert_close(mask_token, box_tokens[:, 0])


def test_point_predictor_matches_transformers(modules, reference, image_and_mask, features):
    point = image_and_mask[1][0].nonzero().flip(1).float().mean(0)
    expected_outputs = run_reference_decoder(
        reference,
        features[0] + reference.no_memory_embedding,
        features,
        multimask_output=True,
        input_points=point.view(1, 1, 1, 2),
        input_labels=torch.ones(1, 1, 1, dtype=torch.int),
    )

    assert_close(
        modules["sam_point_predictor"](*features, (point[None] + 0.5) / SAM_IMAGE_SIZE), expected_outputs
    )


def test_memory_encoder_and_predictor_match_transformers(modules, reference, image_and_mask, features):
    temporal_indices = [SAM_CONDITIONING_INDEX, SAM_CONDITIONING_INDEX, 0, 1]
    generator = torch.Generator().manual_seed(0)
    embedding = to_channels_first(features[0])
    memories, spatial_memories, memory_encodings, pointers = [], [], [], []
    for index, offset in enumerate([0, 0, 1, 2]):  # Offset 0 is a conditioning frame.
        mask = image_and_mask[1].roll(4 * index, 2)
        mask_token = torch.randn(1, 256, generator=generator)
        memories.append(modules["sam_memory_encoder"](features[0], mask, mask_token))
        memory, encoding = reference.memory_encoder(embedding, 20.0 * mask[None] - 10)
        spatial_memories.append(to_sequence(memory))
        memory_encodings.append(
            to_sequence(encoding) + reference.memory_temporal_positional_encoding[offset - 1]
        )
        pointers.append(reference.object_pointer_proj(mask_token))
        assert_close(memories[-1][0, : SAM_GRID_SIZE**2], spatial_memories[-1][:, 0])
        assert_close(memories[-1][0, SAM_GRID_SIZE**2 :].flatten(), pointers[-1][0])
    # An offset of 3 among 11 pointers is a normalized temporal distance of 0.3.
    pointer_tokens, pointer_encoding = reference._process_object_pointers(
        [3] * SAM_MEMORY_COUNT, pointers, 11, 1, 256, "cpu"
    )
    image_encoding = reference.vision_encoder.neck.position_encoding(embedding.shape, "cpu", torch.float32)
    conditioned = reference.memory_attention(
        to_sequence(embedding),
        torch.cat([*spatial_memories, pointer_tokens]),
        to_sequence(image_encoding),
        torch.cat([*memory_encodings, pointer_encoding]),
        len(pointer_tokens),
    )
    expected_outputs = run_reference_decoder(
        reference,
        conditioned.reshape(features[0].shape),
        features,
        multimask_output=True,
        input_points=torch.zeros(1, 1, 1, 2),
        input_labels=-torch.ones(1, 1, 1, dtype=torch.int),
    )

    outputs = modules["sam_memory_predictor"](
        *features, torch.stack(memories, 1), torch.tensor([temporal_indices])
    )

    assert_close(outputs, expected_outputs)
