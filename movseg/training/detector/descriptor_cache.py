"""A disk cache of each image's proposals and DINOv2 descriptors, keyed by the hash of the image file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from movseg._version import __version__
from movseg.detection.descriptors import GRID_CELL_COUNT, encode_descriptors, load_descriptor_extractors
from movseg.detection.feature_spec import DescriptorName
from movseg.detection.fisher import FisherFeatureMap, Vocabulary
from movseg.detection.proposals import Proposals, generate_proposals
from movseg.image.io import read_display_image
from movseg.networks.feature_extractor import compute_patch_grid
from movseg.storage.hashing import compute_file_sha256
from movseg.training.cache import RECORD_SUFFIX, Arrays, load_or_compute

CACHE_DIRECTORY_NAME = f"cache-{__version__}"
FILE_HASH_LENGTH = 24


class DescriptorCache:
    """Provides the per-image inputs of training, which do not depend on the hyperparameters.

    `device` and `backbone_directory` apply only to DINOv2.
    """

    def __init__(
        self,
        directory: Path,
        descriptor_names: Iterable[DescriptorName],
        device: str,
        backbone_directory: Path | None,
    ) -> None:
        self._directory = directory
        self._extractors = load_descriptor_extractors(descriptor_names, device, backbone_directory)

    def load_descriptors(self, name: DescriptorName, image_path: Path) -> np.ndarray:
        """Return the image's (h, w, n, d) descriptors."""

        def extract_descriptors() -> Arrays:
            image = read_display_image(image_path)
            grid_size = compute_patch_grid((image.shape[1], image.shape[0]), GRID_CELL_COUNT)
            return {name: self._extractors[name](image, grid_size)}

        if name != "dinov2":  # SIFT and color take megabytes per image and are fast to recompute.
            return extract_descriptors()[name]
        return load_or_compute(self._get_record_path(name, image_path), extract_descriptors)[name]

    def encode_image(
        self, image_path: Path, vocabularies: Mapping[DescriptorName, Vocabulary]
    ) -> tuple[FisherFeatureMap, np.ndarray]:
        """Return the image's feature map and its (N, 4) xyxy proposals."""
        proposals = self._load_proposals(image_path)
        gradients = {
            name: encode_descriptors(name, vocabulary, self.load_descriptors(name, image_path))
            for name, vocabulary in vocabularies.items()
        }
        feature_map = FisherFeatureMap(proposals.image_size, gradients, proposals.compute_masks)
        return feature_map, proposals.windows_xyxy

    def _load_proposals(self, image_path: Path) -> Proposals:
        arrays = load_or_compute(
            self._get_record_path("proposals", image_path),
            lambda: vars(generate_proposals(read_display_image(image_path))),
        )
        width, height = arrays.pop("image_size").tolist()
        return Proposals((width, height), **arrays)

    def _get_record_path(self, subdirectory: str, image_path: Path) -> Path:
        file_hash = compute_file_sha256(image_path)[:FILE_HASH_LENGTH]
        return self._directory / subdirectory / f"{file_hash}{RECORD_SUFFIX}"
