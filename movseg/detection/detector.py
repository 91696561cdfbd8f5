"""The detection pipeline for one image: proposals, Fisher encoding, box selection and context rescoring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from movseg.detection.descriptors import GRID_CELL_COUNT, encode_descriptors, load_descriptor_extractors
from movseg.detection.fisher import FisherFeatureMap, MaskFunction
from movseg.detection.model import load_detector_model
from movseg.detection.postprocessing import ScoredBoxes, detect_boxes, rescore_with_context
from movseg.detection.proposals import Proposals, generate_proposals
from movseg.networks.feature_extractor import compute_patch_grid
from movseg.networks.runtime.factory import select_device
from movseg.networks.weights import DEFAULT_DETECTOR_PATH
from movseg.storage.hashing import compute_file_sha256


@dataclass(frozen=True)
class DetectorOutput:
    """The result for one image, before any score threshold.

    Attributes:
        proposals: The candidate windows.
        scored_boxes: N boxes that survived non-maximum suppression.
        probabilities: (N,) scores in [0, 1], after context rescoring.
    """

    proposals: Proposals
    scored_boxes: ScoredBoxes
    probabilities: np.ndarray


class Detector:
    """A loaded object detector. Its methods are thread-safe.

    Args:
        weights_path: A file from `movseg train detector`; None selects the shipped PASCAL VOC detector.
        device: Device on which DINOv2 runs, or "auto".
        backbone_directory: Local DINOv2 weights; None uses the model cache.

    Raises:
        SetupError: If a weights file cannot be loaded or the device is unavailable.
    """

    def __init__(self, weights_path: Path | None, device: str, backbone_directory: Path | None) -> None:
        weights_path = weights_path or DEFAULT_DETECTOR_PATH
        self.model = load_detector_model(weights_path)
        self.weights_sha256 = compute_file_sha256(weights_path)
        self.device = select_device(device)
        self._extractors = load_descriptor_extractors(
            self.model.vocabularies, self.device, backbone_directory
        )

    def detect_objects(self, image: np.ndarray) -> DetectorOutput:
        """Detect the objects in an (H, W, 3) uint8 RGB image."""
        model = self.model
        proposals = generate_proposals(image)
        feature_map = self.encode_image(image, proposals.compute_masks, GRID_CELL_COUNT)
        scored_boxes = detect_boxes(feature_map, proposals.windows_xyxy, model.classifier, model.regressor)
        probabilities = rescore_with_context(scored_boxes, model.context_weights)
        return DetectorOutput(proposals, scored_boxes, probabilities)

    def encode_image(
        self, image: np.ndarray, compute_masks: MaskFunction, cell_count: int
    ) -> FisherFeatureMap:
        """Encode an (H, W, 3) uint8 RGB image on a grid of about `cell_count` cells."""
        image_size = image.shape[1], image.shape[0]
        grid_size = compute_patch_grid(image_size, cell_count)
        gradients = {
            name: encode_descriptors(name, self.model.vocabularies[name], extract(image, grid_size))
            for name, extract in self._extractors.items()
        }
        return FisherFeatureMap(image_size, gradients, compute_masks)
