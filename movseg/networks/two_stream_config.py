"""Hyperparameters of the two-stream model's three networks.

The field aliases are the keys of recipe files and of the weights file header.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from movseg.networks.config import MPNetConfig

FEATURE_STRIDE = 8
"""Input pixels per grid cell of the appearance stream and of the memory."""
MIN_SIDE_LENGTH = 48

BackboneName = Literal["deeplab-v1", "deeplab-v2", "dinov2"]
MotionInputName = Literal["frame", "pair", "vectors", "angle"]
StreamName = Literal["appearance", "motion"]
MOTION_INPUT_CHANNELS: dict[MotionInputName, int] = {"frame": 3, "pair": 6, "vectors": 2, "angle": 2}
MPNET_LEVEL_ALIASES = {"channels": "width", "kernel_sizes": "kernels"}

ShortSide = Annotated[int, Field(ge=MIN_SIDE_LENGTH, alias="side")]
"""Frames are downsampled until their short side has about this many pixels."""


class StrictConfig(BaseModel):
    """An immutable configuration that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)


class AppearanceConfig(StrictConfig):
    backbone: BackboneName = Field(alias="trunk")
    repository: str
    """The Hugging Face repository that holds the backbone's `model.safetensors`."""
    short_side: ShortSide
    aspp_dilations: tuple[PositiveInt, ...] = Field(alias="rates")
    """An empty tuple disables ASPP."""
    aspp_channels: PositiveInt = Field(alias="context")
    out_channels: PositiveInt = Field(alias="width")


class BackboneSignature(StrictConfig):
    """Identifies the frozen backbone that an appearance stream was trained on."""

    channels: PositiveInt
    sha256: str


class MotionConfig(StrictConfig):
    # The nested dataclasses inherit this configuration.
    model_config = ConfigDict(alias_generator=lambda name: MPNET_LEVEL_ALIASES.get(name, name))

    inputs: tuple[MotionInputName, ...] = Field(min_length=1)
    short_side: ShortSide
    mpnet: MPNetConfig = Field(alias="layout")


class MemoryConfig(StrictConfig):
    streams: tuple[StreamName, ...] = Field(min_length=1)
    hidden_channels: PositiveInt = Field(alias="state")
    kernel_size: PositiveInt = Field(alias="kernel")
    direction_count: Literal[0, 1, 2] = Field(alias="directions")
    """With 0, the same layers process each frame independently."""

    @field_validator("kernel_size")
    @classmethod
    def _validate_kernel_size(cls, kernel_size: int) -> int:
        if kernel_size % 2 == 0:
            raise ValueError(f"must be odd, got {kernel_size}")
        return kernel_size
