"""Segmentation settings and presets. Imports no NumPy, so that `--help` is fast."""

import os
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Literal, get_args

from movseg.flow.backends import BackendName, FlowConfig

PresetName = Literal["fast", "default", "best"]
RefinerName = Literal["none", "guided", "crf", "sam"]
DeviceName = Literal["auto", "cpu", "cuda", "mps"]

DEFAULT_THRESHOLD = 0.5
MIN_THRESHOLD = 0.01
MAX_THRESHOLD = 0.99


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A trade-off between speed and accuracy. All presets use the same weights.

    Attributes:
        patch_count: Approximate number of grid cells per frame, from which the decoders' sizes derive.
        backbone_patch_count: Approximate number of the backbone's patches per keyframe.
        flow_patch_stride: Distance between the patches that DIS matches, in pixels.
        keyframe_interval_range: Allowed distances between keyframes, in frame groups.
        max_accumulated_flow_error: Sum of forward-backward errors, in flow pixels, that triggers a keyframe.
        refine: The default refiner.
    """

    patch_count: int
    backbone_patch_count: int
    flow_patch_stride: int
    keyframe_interval_range: range
    max_accumulated_flow_error: float
    refine: RefinerName


PRESETS: dict[PresetName, Preset] = {
    "fast": Preset(
        patch_count=336,
        backbone_patch_count=160,
        flow_patch_stride=5,
        keyframe_interval_range=range(5, 11),
        max_accumulated_flow_error=14,
        refine="none",
    ),
    "default": Preset(
        patch_count=576,
        backbone_patch_count=264,
        flow_patch_stride=5,
        keyframe_interval_range=range(2, 6),
        max_accumulated_flow_error=10,
        refine="none",
    ),
    "best": Preset(
        patch_count=880,
        backbone_patch_count=576,
        flow_patch_stride=4,
        keyframe_interval_range=range(2, 4),
        max_accumulated_flow_error=6,
        refine="sam",
    ),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The model options of a run. Paths may be given as strings.

    Attributes:
        preset: A key of `PRESETS`.
        refine: The boundary refiner; None selects the preset's.
        threshold: Foreground probability from which a pixel is in the mask, from 0.01 to 0.99.
        device: The inference device; "auto" prefers a GPU.
        threads: Number of CPU cores to use; None uses all that are available to the process.
        weights: A weights file to use instead of the packaged one.
        backbone: A directory with DINOv2-small's `model.safetensors`, and SAM's in a subdirectory, to use
            instead of downloading them.
        flow: The optical flow backend.
        checkpoint: The flow backend's weights, if it needs any.
        flow_from: A directory with the input's flow files, to use instead of a backend.

    Raises:
        ValueError: If a value has the wrong type, is out of range or contradicts another.
    """

    preset: PresetName = "default"
    refine: RefinerName | None = None
    threshold: float = DEFAULT_THRESHOLD
    device: DeviceName = "auto"
    threads: int | None = None
    weights: Path | None = None
    backbone: Path | None = None
    flow: BackendName = "dis"
    checkpoint: Path | None = None
    flow_from: Path | None = None

    def __post_init__(self) -> None:
        _validate_choice("preset", self.preset, get_args(PresetName))
        _validate_choice("refine", self.refine, (*get_args(RefinerName), None))
        _validate_choice("flow", self.flow, get_args(BackendName))
        validate_device(self.device)
        if not isinstance(self.threshold, Real) or not MIN_THRESHOLD <= self.threshold <= MAX_THRESHOLD:
            raise ValueError(
                f"threshold must be a number from {MIN_THRESHOLD} to {MAX_THRESHOLD}, got {self.threshold!r}"
            )
        if self.threads is not None:
            validate_positive_integer("threads", self.threads)
        for name in ("weights", "backbone", "checkpoint", "flow_from"):
            object.__setattr__(self, name, parse_optional_path(name, getattr(self, name)))
        _ = self.flow_config  # FlowConfig validates the combination of flow, checkpoint and flow_from.

    @property
    def flow_config(self) -> FlowConfig:
        return FlowConfig(self.flow, self.checkpoint, self.flow_from)


def validate_device(device: object) -> None:
    """Raise ValueError unless `device` is a DeviceName."""
    _validate_choice("device", device, get_args(DeviceName))


def validate_positive_integer(name: str, value: object) -> None:
    """Raise ValueError unless `value`, the argument of parameter `name`, is an integer >= 1."""
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be an integer >= 1, got {value!r}")


def parse_optional_path(name: str, value: object) -> Path | None:
    """Convert `value`, the argument of parameter `name`, to a Path or None, or raise ValueError."""
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"{name} must be a path or None, got {value!r}")
    return Path(value)


def _validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
