"""Runs the whole keyframe model on a batch, and computes its losses."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from movseg.networks.config import (
    BOX_CHANNELS,
    BOX_DISTANCE_SCALE,
    CATEGORY_CHANNELS,
    FEATURE_QUANTIZATION_SCALE,
    OBJECT_CHANNELS,
    PATCH_SIZE,
    QUALITY_CHANNEL,
)
from movseg.networks.dinov2 import Dinov2, quantize_features
from movseg.networks.keyframe.model import KeyframeModel
from movseg.training.keyframe.batches import Batch
from movseg.training.synthetic.layers import UNKNOWN_CATEGORY

LOSS_WEIGHTS = {
    "streams": 0.3,
    "key": 1.0,
    "frame": 1.0,
    "key_box": 0.3,
    "frame_box": 0.3,
    "category": 0.1,
    "distillation": 0.3,
}
IOU_EPSILON = 0.002
"""Added to the intersection and the union, as a fraction of the frame."""
DISTILLATION_STRIDE = 6
"""Every this many samples, adapted features are compared with the pretrained ones."""
INSTANCE_WEIGHT_EXPONENT = -0.7
"""A pixel's weight in the object losses is its box's area to this power, so small objects count too."""
SMALL_OBJECT_AREA = 250
MAX_SMALL_OBJECT_WEIGHT = 5
"""The cross-entropy around an object whose box is under SMALL_OBJECT_AREA label pixels counts more."""


class SegmentationLoss(nn.Module):
    """Holds the trained parameters. The backbone's own weights stay frozen and out of the state dict.

    Args:
        model: The keyframe model, with the backbone's adapters.
        backbone: The pretrained backbone, on the training device.
    """

    def __init__(self, model: KeyframeModel, backbone: Dinov2) -> None:
        super().__init__()
        self.model = model
        # Supervises the fused streams directly, so that they learn before the temporal model does.
        self.auxiliary_head = nn.Conv2d(model.config.fusion_channels, 1, 1)
        nn.init.zeros_(self.auxiliary_head.weight)
        self._backbones = (backbone.requires_grad_(False),)

    @torch.no_grad()
    def extract_frozen_features(
        self, images: Tensor, position_embeddings: Tensor, grid_size: tuple[int, int]
    ) -> Tensor:
        """Return the int8 features of (N, H, W, 3) uint8 images, as the inference backbone does."""
        weights = self.model.adapters.merge_weights(self._backbones[0])
        features = self._run_backbone(weights, _resize_to_grid(images, grid_size), position_embeddings)
        return quantize_features(features)

    def forward(
        self, batch: Batch, position_embeddings: Tensor, grid_size: tuple[int, int], real_sample_count: int
    ) -> dict[str, Tensor]:
        """Return the losses named in LOSS_WEIGHTS that apply to the model and the batch.

        The first `real_sample_count` samples do not train the adapters, which would memorize few videos.
        """
        model, losses = self.model, {}
        features = batch.get("features")
        if features is None:
            images = _resize_to_grid(batch["image"], grid_size)
            features, losses["distillation"] = self._adapt_features(
                images, position_embeddings, real_sample_count
            )
        half_size_images = F.avg_pool2d(batch["image"].permute(0, 3, 1, 2).float(), 2).permute(0, 2, 3, 1)
        motion_features = batch["motion_features"].contiguous(memory_format=torch.channels_last)
        fused, embedding, tokens, *skips = model.encoder(features, motion_features, half_size_images)
        reference_tokens = tokens.index_select(0, batch["reference_indices"].flatten())
        reference_tokens = reference_tokens.reshape(len(tokens), -1, tokens.shape[2])
        attended, gru_inputs = model.temporal_attention(fused, embedding, reference_tokens)
        states = self._run_gru(gru_inputs, batch)
        keyframes = model.keyframe_decoder(attended, states, *skips, half_size_images, batch["background"])

        other_indices = torch.arange(len(keyframes), device=keyframes.device)
        other_indices = other_indices + batch["other_keyframe_offset"][:, 0]
        frame_logits, frame_objects = model.frame_decoder(
            batch["frame_image"],
            batch["frame_background"],
            batch["frame_motion_features"].contiguous(memory_format=torch.channels_last),
            keyframes,
            batch["frame_grid_to_keyframe"],
            keyframes.index_select(0, other_indices),
            batch["frame_grid_to_other_keyframe"],
        )
        losses["streams"] = compute_mask_loss(self.auxiliary_head(fused), batch["mask"])
        weights = _compute_size_weights(batch["instance_labels"], batch["boxes_xyxy"])
        frame_weights = _compute_size_weights(batch["frame_instance_labels"], batch["frame_boxes_xyxy"])
        losses["key"] = compute_mask_loss(keyframes[:, :1], batch["mask"], weights)
        losses["frame"] = compute_mask_loss(frame_logits, batch["frame_mask"], frame_weights)
        if model.config.predicts_objects:
            objects, labels = keyframes[:, -OBJECT_CHANNELS:].float(), batch["instance_labels"]
            losses["key_box"] = compute_box_loss(objects, labels, batch["boxes_xyxy"])
            losses["frame_box"] = compute_box_loss(
                frame_objects.float(), batch["frame_instance_labels"], batch["frame_boxes_xyxy"]
            )
            losses["category"] = compute_category_loss(
                objects, labels, batch["boxes_xyxy"], batch["category_indices"]
            )
        return losses

    def _adapt_features(
        self, images: Tensor, position_embeddings: Tensor, real_sample_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return the adapted features, and a loss that keeps them near the pretrained ones."""
        weights = self.model.adapters.merge_weights(self._backbones[0])
        synthetic_images = images[real_sample_count:]
        with torch.no_grad():
            real_features = self._run_backbone(weights, images[:real_sample_count], position_embeddings)
            targets = self._run_backbone({}, synthetic_images[::DISTILLATION_STRIDE], position_embeddings)
        features = self._run_backbone(weights, synthetic_images, position_embeddings)
        distillation_loss = F.mse_loss(features[::DISTILLATION_STRIDE], targets)
        return FEATURE_QUANTIZATION_SCALE * torch.cat([real_features, features]), distillation_loss

    def _run_backbone(
        self, weights: dict[str, Tensor], images: Tensor, position_embeddings: Tensor
    ) -> Tensor:
        return functional_call(
            self._backbones[0], weights, (images, position_embeddings), {"quantize": False}
        )

    def _run_gru(self, inputs: Tensor, batch: Batch) -> Tensor:
        """Return each sample's forward and backward state, concatenated."""
        sample_count, sequence_indices = len(inputs), batch["sequence_indices"]
        grids = torch.cat([batch["grid_to_previous"], batch["grid_to_next"]])
        # A step warps the state with the grid toward the sample that the sequence came from.
        grid_indices = sequence_indices + sample_count * (sequence_indices.roll(1, 0) > sequence_indices)
        state = torch.zeros_like(inputs.index_select(0, sequence_indices[0]))
        for indices, step_grid_indices, mask in zip(
            sequence_indices, grid_indices, batch["sequence_mask"], strict=True
        ):
            state = self.model.gru(inputs.index_select(0, indices), state, grids[step_grid_indices])
            state = state * mask[:, None, None, None]
        return torch.cat(state.chunk(2), 1)


def compute_mask_loss(logits: Tensor, mask: Tensor, weights: Tensor | None = None) -> Tensor:
    """Cross-entropy plus one minus the soft IoU, which weights small and large objects equally.

    Args:
        logits: (N, 1, H, W).
        mask: (N, kH, kW) uint8 coverage, for an integer k.
        weights: (N, 1, h, w) factors of the cross-entropy, at any resolution.
    """
    logits = logits.float()
    targets = F.avg_pool2d(mask[:, None] / 255, mask.shape[-1] // logits.shape[-1])
    probabilities = logits.sigmoid()
    intersection = (probabilities * targets).mean((1, 2, 3))
    union = (probabilities + targets).mean((1, 2, 3)) - intersection
    iou = (intersection + IOU_EPSILON) / (union + IOU_EPSILON)
    if weights is not None:
        weights = F.interpolate(weights, logits.shape[2:])
    return 2 * F.binary_cross_entropy_with_logits(logits, targets, weights) + (1 - iou).mean()


def compute_box_loss(objects: Tensor, labels: Tensor, boxes_xyxy: Tensor) -> Tensor:
    """The loss of each foreground pixel's box, and of its estimate of that box's IoU.

    Args:
        objects: (N, OBJECT_CHANNELS, H, W) predictions.
        labels: (N, H, W) uint8 rows of `boxes_xyxy`; 0 is the background.
        boxes_xyxy: (N, K, 4) in pixels of that size.
    """
    pixel_boxes, weights = _gather_boxes(labels, boxes_xyxy)
    rows, columns = (torch.arange(size, device=labels.device) + 0.5 for size in labels.shape[1:])
    centers = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
    targets = torch.cat([centers - pixel_boxes[:, :2], pixel_boxes[:, 2:] - centers], 1).clamp(min=0.25)
    log_distances = objects[:, BOX_CHANNELS]
    distances = BOX_DISTANCE_SCALE * log_distances.clamp(max=4).exp()
    intersection = _compute_area(torch.minimum(distances, targets))
    iou = intersection / (_compute_area(distances) + _compute_area(targets) - intersection)
    log_error = (log_distances - (targets / BOX_DISTANCE_SCALE).log()).abs().mean(1)
    quality_loss = F.binary_cross_entropy_with_logits(
        objects[:, QUALITY_CHANNEL], iou.detach(), reduction="none"
    )
    return _average_weighted(2 * (1 - iou) + 0.5 * log_error + quality_loss, weights)


def compute_category_loss(
    objects: Tensor, labels: Tensor, boxes_xyxy: Tensor, category_indices: Tensor
) -> Tensor:
    """Cross-entropy over the pixels of the instances whose row in (N, K) `category_indices` is known."""
    targets = category_indices.gather(1, labels.flatten(1).long()).view(labels.shape)
    weights = _gather_boxes(labels, boxes_xyxy)[1] * (targets != UNKNOWN_CATEGORY)
    losses = F.cross_entropy(
        objects[:, CATEGORY_CHANNELS], targets.clamp(min=0), reduction="none", label_smoothing=0.05
    )
    return _average_weighted(losses, weights)


def _gather_boxes(labels: Tensor, boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's (N, 4, H, W) box and its (N, H, W) weight."""
    indices = labels.flatten(1).long()[:, None].expand(-1, 4, -1)
    boxes = boxes_xyxy.transpose(1, 2).gather(2, indices).unflatten(2, labels.shape[1:])
    areas = ((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])).clamp(min=8)
    return boxes, areas**INSTANCE_WEIGHT_EXPONENT * (labels > 0)


def _compute_size_weights(labels: Tensor, boxes_xyxy: Tensor) -> Tensor:
    """Return (N, 1, H, W) weights. They extend past each object, so that its boundary is not biased."""
    weights = _gather_boxes(labels, boxes_xyxy)[1] / SMALL_OBJECT_AREA**INSTANCE_WEIGHT_EXPONENT
    return F.max_pool2d(weights[:, None].clamp(1, MAX_SMALL_OBJECT_WEIGHT), 5, stride=1, padding=2)


def _compute_area(distances: Tensor) -> Tensor:
    return (distances[:, 0] + distances[:, 2]) * (distances[:, 1] + distances[:, 3])


def _average_weighted(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _resize_to_grid(images: Tensor, grid_size: tuple[int, int]) -> Tensor:
    size = PATCH_SIZE * grid_size[1], PATCH_SIZE * grid_size[0]
    return F.interpolate(images.permute(0, 3, 1, 2).float(), size, mode="bilinear").permute(0, 2, 3, 1)
