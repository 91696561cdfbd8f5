"""Hyperparameters of detector training. This module does not import NumPy: `--help` loads it."""

from dataclasses import dataclass
from typing import Literal

from movseg.detection.feature_spec import DescriptorName, FeatureSpec

SubvectorLength = Literal[1, 2, 4, 8]
DescriptorChoice = Literal["dinov2", "sift", "sift+colour"]

DESCRIPTORS_BY_CHOICE: dict[DescriptorChoice, tuple[DescriptorName, ...]] = {
    "dinov2": ("dinov2",),
    "sift": ("sift",),
    "sift+colour": ("sift", "colour"),
}
DESCRIPTOR_LENGTHS: dict[DescriptorName, int] = {"dinov2": 768, "sift": 128, "colour": 96}
MAX_SUBVECTOR_LENGTH = 8


@dataclass(frozen=True, kw_only=True)
class DetectorTrainingConfig:
    """The defaults are those of the shipped detector.

    Attributes:
        descriptors: Local descriptors to encode.
        pca_dimensions: Length of a descriptor after PCA.
        gaussian_count: Number of mixture components.
        pyramid_size: Cells per side of the window's spatial pyramid level.
        subvector_length: Dimensions that product quantization encodes in one byte.
        mining_round_count: Rounds of hard-negative mining.
        epoch_count: Passes over the training windows per SVM fit.
        weight_decay: L2 regularization of the SVMs.

    Raises:
        ValueError: If `pca_dimensions` is not a multiple of 8 or exceeds a descriptor's length.
    """

    descriptors: tuple[DescriptorName, ...] = ("dinov2",)
    pca_dimensions: int = 256
    gaussian_count: int = 2
    pyramid_size: int = 3
    subvector_length: SubvectorLength = 4
    mining_round_count: int = 1
    epoch_count: int = 4
    weight_decay: float = 1e-4

    def __post_init__(self) -> None:
        max_dimensions = min(DESCRIPTOR_LENGTHS[name] for name in self.descriptors)
        if self.pca_dimensions % MAX_SUBVECTOR_LENGTH or not 0 < self.pca_dimensions <= max_dimensions:
            raise ValueError(
                f"dimensions must be a positive multiple of {MAX_SUBVECTOR_LENGTH} and <= {max_dimensions} "
                f"for {'+'.join(self.descriptors)}, got {self.pca_dimensions}"
            )

    @property
    def feature_specs(self) -> list[FeatureSpec]:
        """The blocks of the classifier's feature vector."""
        specs = []
        for descriptor in self.descriptors:
            specs += [
                FeatureSpec(descriptor, "window", self.pyramid_size),
                FeatureSpec(descriptor, "rings"),
                FeatureSpec(descriptor, "mask"),
                FeatureSpec(descriptor, "full_image"),
            ]
        return specs

    def to_report_entries(self) -> dict[str, object]:
        """Return the value of `recipe` in report.json."""
        return {
            "descriptors": list(self.descriptors),
            "dimensions": self.pca_dimensions,
            "gaussians": self.gaussian_count,
            "side": self.pyramid_size,
            "code_width": self.subvector_length,
            "rounds": self.mining_round_count,
            "epochs": self.epoch_count,
            "decay": self.weight_decay,
        }
