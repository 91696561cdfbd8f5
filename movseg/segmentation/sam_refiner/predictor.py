"""Runs SAM on one crop of a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from movseg.networks.runtime.base import DeviceArray, Runtime, run_batched
from movseg.networks.runtime.factory import load_runtime
from movseg.networks.sam2.config import (
    SAM_CONDITIONING_INDEX,
    SAM_IMAGE_SIZE,
    SAM_MASK_SIZE,
    SAM_MEMORY_COUNT,
    SAM_POINT_COUNT,
)
from movseg.segmentation.sam_refiner.regions import FOREGROUND_LOGIT, BoxXywh, get_crop_slices

MASK_PROMPT_SCALE = 0.5
"""At a scale of 1, SAM reproduces the errors of the coarse mask."""
PROMPTED_LOGIT_BIAS = 0.7
"""SAM's boundaries lie slightly inside annotated ones. Predictions from memory inherit this correction."""


@dataclass(frozen=True, slots=True)
class SamPrediction:
    """One mask of SAM's.

    Attributes:
        logits: float32 log-odds at the crop's size.
        output_token: (256,) float32, from which a memory's object pointer derives.
        predicted_iou: SAM's estimate of the mask's IoU with the object.
        is_visible: False if SAM finds the object occluded or absent, in which case `logits` are arbitrary.
    """

    logits: np.ndarray
    output_token: np.ndarray
    predicted_iou: float = 1
    is_visible: bool = True


class SamCropPredictor:
    """Encodes the crop `box_xywh` of an (H, W, 3) uint8 RGB `image` once, for any number of predictions."""

    def __init__(self, runtime: Runtime, image: np.ndarray, box_xywh: BoxXywh) -> None:
        self._runtime = runtime
        self.box_xywh = box_xywh
        crop = _resize_to_square(image[get_crop_slices(box_xywh)], SAM_IMAGE_SIZE)
        self._feature_maps = self._run_module("sam_image_encoder", crop, keep_on_device=True)

    def predict_from_mask(self, coarse_logits: np.ndarray) -> SamPrediction:
        """Prompt with the mask, the box and interior points of `coarse_logits`, at the crop's size."""
        x, y, width, height = cv2.boundingRect((coarse_logits > 0).view(np.uint8))
        corners = [(x, y), (x + width, y + height)]
        box_prompt = np.divide(corners, coarse_logits.shape[::-1], dtype=np.float32)
        mask_prompt = _resize_to_square(coarse_logits, SAM_MASK_SIZE)
        prompts = MASK_PROMPT_SCALE * mask_prompt, box_prompt, _select_point_prompts(mask_prompt)
        logits, output_token = self._run_module("sam_prompt_predictor", *self._feature_maps, *prompts)
        return SamPrediction(self._resize_to_crop(logits + PROMPTED_LOGIT_BIAS), output_token)

    def predict_from_point(self, x: int, y: int) -> list[SamPrediction]:
        """Return three candidates for the object at a pixel of the image."""
        point = (np.add((x, y), 0.5) - self.box_xywh[:2]) / self.box_xywh[2:]
        *outputs, _ = self._run_module("sam_point_predictor", *self._feature_maps, point.astype(np.float32))
        return [
            SamPrediction(self._resize_to_crop(logits), output_token, float(predicted_iou))
            for logits, predicted_iou, output_token in zip(*outputs, strict=True)
        ]

    def predict_from_memory(
        self, prompted_memories: Sequence[DeviceArray], recent_memories: Sequence[DeviceArray] = ()
    ) -> SamPrediction:
        """Segment the object in from 1 to SAM_MEMORY_COUNT results of `encode_memory`.

        Args:
            prompted_memories: Memories of frames at any distance.
            recent_memories: Memories of the frames that were tracked before this one, the latest first.
        """
        entries = [(SAM_CONDITIONING_INDEX, memory) for memory in prompted_memories]
        entries += enumerate(recent_memories)
        temporal_indices, memories = zip(*islice(cycle(entries), SAM_MEMORY_COUNT), strict=True)
        memory_bank = self._runtime.concatenate_arrays([memory[None] for memory in memories])
        candidates, predicted_ious, output_tokens, object_score = self._run_module(
            "sam_memory_predictor", *self._feature_maps, memory_bank, np.array(temporal_indices, np.int64)
        )
        index = predicted_ious.argmax()
        logits = self._resize_to_crop(candidates[index])
        return SamPrediction(
            logits, output_tokens[index], float(predicted_ious[index]), object_score.item() > 0
        )

    def encode_memory(self, logits: np.ndarray, output_token: np.ndarray) -> DeviceArray:
        """Return the memory tokens of the object that `logits` segments."""
        mask = _resize_to_square(logits, SAM_IMAGE_SIZE) > 0
        inputs = self._feature_maps[0], mask, output_token
        return self._run_module("sam_memory_encoder", *inputs, keep_on_device=True)[0]

    def _run_module(
        self, module_name: str, *inputs: DeviceArray, keep_on_device: bool = False
    ) -> list[DeviceArray]:
        return run_batched(self._runtime, module_name, [inputs], keep_on_device=keep_on_device)[0]

    def _resize_to_crop(self, logits: np.ndarray) -> np.ndarray:
        return cv2.resize(logits, self.box_xywh[2:], interpolation=cv2.INTER_CUBIC)


def load_sam_runtime(device: str, backbone_directory: Path | None) -> Runtime:
    """Load SAM on `device`, from `backbone_directory` or else from the hub."""
    return load_runtime(device, None, backbone_directory, with_sam=True, with_backbone=False)


def _resize_to_square(image: np.ndarray, side_length: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if min(image.shape[:2]) > side_length else cv2.INTER_CUBIC
    return cv2.resize(image, (side_length, side_length), interpolation=interpolation)


def _select_point_prompts(logits: np.ndarray) -> np.ndarray:
    """Return (SAM_POINT_COUNT, 2) points far from the boundary and each other, as (x, y) from 0 to 1."""
    side_length = len(logits)
    interior_mask = logits >= min(FOREGROUND_LOGIT, logits.max() / 2, logits.max())
    padded_mask = np.pad(interior_mask, 1).view(np.uint8)
    interior_scores = np.sqrt(cv2.distanceTransform(padded_mask, cv2.DIST_L2, 3)[1:-1, 1:-1])
    rows, columns = np.indices(logits.shape)
    distances_to_points = np.full(logits.shape, side_length / 2)
    points = []
    for _ in range(SAM_POINT_COUNT):
        y, x = np.unravel_index((interior_scores * (distances_to_points + 1)).argmax(), logits.shape)
        points.append((x, y))
        distances_to_points = np.minimum(distances_to_points, np.hypot(rows - y, columns - x))
    return (np.array(points, np.float32) + 0.5) / side_length
