"""Assembles SAM 2.1 as the five modules that a runtime provides. S is `SAM_IMAGE_SIZE`."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from movseg.networks.sam2.config import SAM_IMAGE_SIZE, SAM_MASK_SIZE, SAM_MEMORY_COUNT, SAM_POINT_COUNT
from movseg.networks.sam2.image_encoder import ImageEncoder
from movseg.networks.sam2.mask_decoder import MaskDecoder, PromptEncoder
from movseg.networks.sam2.memory import MemoryAttention, MemoryEncoder
from movseg.networks.state_dict import StateDictView


class PromptPredictor(nn.Module):
    """Averages two predictions from a mask prompt: one with a box, and one with foreground points."""

    def __init__(
        self, prompt_encoder: PromptEncoder, mask_decoder: MaskDecoder, no_mem_embed: Tensor
    ) -> None:
        super().__init__()
        self.prompt_encoder = prompt_encoder
        self.mask_decoder = mask_decoder
        self.no_mem_embed = nn.Buffer(no_mem_embed)

    def forward(
        self,
        image_embedding: Tensor,
        features_s1: Tensor,
        features_s0: Tensor,
        mask_prompt: Tensor,
        box_corners: Tensor,
        points: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Predict one mask from the image encoder's three outputs and the prompts.

        Args:
            mask_prompt: (N, S/4, S/4) logits.
            box_corners: (N, 2, 2) top-left and bottom-right (x, y) in [0, 1].
            points: (N, P, 2) foreground (x, y) in [0, 1].

        Returns:
            (N, S/4, S/4) logits, and the (N, 256) mask token of the prediction with the box.
        """
        image_embedding = image_embedding + self.no_mem_embed
        image_embedding = image_embedding + self.prompt_encoder.mask_downscaling(mask_prompt[..., None])
        features = (image_embedding, features_s1, features_s0)
        box_output = self.mask_decoder(*features, self.prompt_encoder.embed_boxes(box_corners))
        point_output = self.mask_decoder(*features, self.prompt_encoder.embed_points(points))
        return (box_output.masks[:, 0] + point_output.masks[:, 0]) / 2, box_output.mask_tokens[:, 0]


class PointPredictor(nn.Module):
    """Segments three candidates for the object at one point, such as a shirt, a person and a group."""

    def __init__(
        self, prompt_encoder: PromptEncoder, mask_decoder: MaskDecoder, no_mem_embed: Tensor
    ) -> None:
        super().__init__()
        self.prompt_encoder = prompt_encoder
        self.mask_decoder = mask_decoder
        self.dense_embed = nn.Buffer(no_mem_embed + prompt_encoder.no_mask_embed)

    def forward(
        self, image_embedding: Tensor, features_s1: Tensor, features_s0: Tensor, point: Tensor
    ) -> tuple[Tensor, ...]:
        """Return `get_multimask_outputs` for the image encoder's outputs and an (N, 2) `point` in [0, 1]."""
        prompt = self.prompt_encoder.embed_points(point[:, None])
        output = self.mask_decoder(image_embedding + self.dense_embed, features_s1, features_s0, prompt)
        return output.get_multimask_outputs()


class MemoryPredictor(nn.Module):
    """Segments the object in the memories of other frames, without a prompt."""

    def __init__(
        self, prompt_encoder: PromptEncoder, mask_decoder: MaskDecoder, memory_attention: MemoryAttention
    ) -> None:
        super().__init__()
        self.prompt_encoder = prompt_encoder
        self.mask_decoder = mask_decoder
        self.memory_attention = memory_attention

    def forward(
        self,
        image_embedding: Tensor,
        features_s1: Tensor,
        features_s0: Tensor,
        memories: Tensor,
        temporal_indices: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return `get_multimask_outputs` for the image encoder's outputs and `MemoryAttention`'s inputs."""
        image_embedding = self.memory_attention(image_embedding, memories, temporal_indices)
        image_embedding = image_embedding + self.prompt_encoder.no_mask_embed
        empty_prompt = self.prompt_encoder.not_a_point_embed.expand(len(image_embedding), 1, -1)
        output = self.mask_decoder(image_embedding, features_s1, features_s0, empty_prompt)
        return output.get_multimask_outputs()


def load_modules(path: Path) -> dict[str, nn.Module]:
    """Return SAM's modules by runtime module name, from a safetensors file in the transformers layout."""
    weights = StateDictView(load_file(path))
    prompt_encoder = PromptEncoder(weights / "prompt_encoder")
    mask_decoder = MaskDecoder(weights / "mask_decoder", prompt_encoder)
    modules = {
        "sam_image_encoder": ImageEncoder(weights),
        "sam_prompt_predictor": PromptPredictor(prompt_encoder, mask_decoder, weights["no_memory_embedding"]),
        "sam_point_predictor": PointPredictor(prompt_encoder, mask_decoder, weights["no_memory_embedding"]),
        "sam_memory_encoder": MemoryEncoder(weights),
        "sam_memory_predictor": MemoryPredictor(prompt_encoder, mask_decoder, MemoryAttention(weights)),
    }
    return {name: module.eval() for name, module in modules.items()}


def make_example_inputs(modules: Mapping[str, nn.Module]) -> dict[str, tuple[Tensor, ...]]:
    """Return the inputs with which the ONNX export traces each of `modules`."""
    image = torch.zeros(1, SAM_IMAGE_SIZE, SAM_IMAGE_SIZE, 3, dtype=torch.uint8)
    mask = torch.zeros(1, SAM_IMAGE_SIZE, SAM_IMAGE_SIZE, dtype=torch.bool)
    mask_prompt = torch.zeros(1, SAM_MASK_SIZE, SAM_MASK_SIZE)
    prompts = (mask_prompt, torch.zeros(1, 2, 2), torch.zeros(1, SAM_POINT_COUNT, 2))
    features = modules["sam_image_encoder"](image)
    _, mask_token = modules["sam_prompt_predictor"](*features, *prompts)
    memory = modules["sam_memory_encoder"](features[0], mask, mask_token)
    memories = torch.stack([memory] * SAM_MEMORY_COUNT, 1)
    return {
        "sam_image_encoder": (image,),
        "sam_prompt_predictor": (*features, *prompts),
        "sam_point_predictor": (*features, torch.zeros(1, 2)),
        "sam_memory_encoder": (features[0], mask, mask_token),
        "sam_memory_predictor": (*features, memories, torch.zeros(1, SAM_MEMORY_COUNT, dtype=torch.int64)),
    }
