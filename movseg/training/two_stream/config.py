"""Recipes: network hyperparameters and training schedules, read from TOML. The field aliases are its keys."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from movseg.errors import InputError
from movseg.networks.two_stream_config import AppearanceConfig, MemoryConfig, MotionConfig, StrictConfig

BUILTIN_RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}

StageName = Literal["appearance", "motion", "memory"]
UnitFloat = Annotated[float, Field(ge=0, le=1)]


class ScheduleConfig(StrictConfig):
    """The optimizer, its step decay schedule and the batch shape of one stage."""

    optimizer: Literal["sgd", "rmsprop", "muon"] = Field(alias="optimiser")
    learning_rate: PositiveFloat
    momentum: UnitFloat = 0
    """Applies to SGD and RMSProp."""
    weight_decay: NonNegativeFloat
    batch_size: PositiveInt = Field(alias="batch")
    """In frames. A batch of the memory consists of consecutive frames of one clip."""
    epoch_count: PositiveInt = Field(default=1, alias="epochs")
    step_count: PositiveInt | None = Field(default=None, alias="steps")
    """Overrides `epoch_count`."""
    phase_count: PositiveInt = Field(alias="phases")
    """The run has this many equal phases. After each, the learning rate is multiplied by `decay_factor`."""
    decay_factor: UnitFloat = Field(alias="factor")
    scales_weight_decay: bool = Field(default=False, alias="weight_decay_falls")
    """Whether `decay_factor` also applies to the weight decay."""
    max_gradient_value: PositiveFloat | None = Field(default=None, alias="gradient_limit")
    crop_ratio: float = Field(ge=0.75, le=1, alias="crop")
    """The fraction of each side that a random crop keeps."""

    def compute_step_count(self, sample_count: int) -> int:
        """Return the length of the run on a dataset of `sample_count` frames."""
        return self.step_count or self.epoch_count * math.ceil(sample_count / self.batch_size)

    def compute_hyperparameters(self, step_index: int, step_count: int) -> dict[str, float]:
        """Return the values of the optimizer's parameter groups at `step_index` of `step_count` steps."""
        scale = self.decay_factor ** (step_index * self.phase_count // step_count)
        learning_rate = scale * self.learning_rate
        if self.optimizer == "muon":  # Its decoupled weight decay already scales with the learning rate.
            return {"lr": learning_rate}
        weight_decay = self.weight_decay * (scale if self.scales_weight_decay else 1)
        return {"lr": learning_rate, "weight_decay": weight_decay}


class AppearanceStageConfig(StrictConfig):
    network: AppearanceConfig
    training: ScheduleConfig


class MotionStageConfig(StrictConfig):
    network: MotionConfig
    uses_ground_truth_flow: bool = Field(alias="true_flow")
    """Whether to train on ground-truth flow where the dataset has it, instead of estimated flow."""
    training: ScheduleConfig
    fine_tuning: ScheduleConfig = Field(alias="tuning")


class MemoryStageConfig(StrictConfig):
    network: MemoryConfig
    stop_probability: UnitFloat = Field(alias="stop_share")
    """The probability that a batch gets the stop-and-go augmentation."""
    stop_frame_count: PositiveInt = Field(alias="stop_frames")
    training: ScheduleConfig


class TwoStreamRecipe(StrictConfig):
    seed: NonNegativeInt
    appearance: AppearanceStageConfig
    motion: MotionStageConfig
    memory: MemoryStageConfig

    def apply_overrides(self, overrides: dict[str, Any]) -> Self:
        """Return a validated copy with `overrides`, a nested dictionary with the keys of a recipe file."""
        return self.model_validate(_merge_overrides(self.model_dump(), overrides))

    def override_step_count(self, step_count: int | None) -> Self:
        """Return a copy with every schedule scaled to `step_count` steps. None changes nothing."""
        schedule = {"steps": step_count} if step_count else {}
        return self.apply_overrides(
            {
                "appearance": {"training": schedule},
                "motion": {"training": schedule, "tuning": schedule},
                "memory": {"training": schedule},
            }
        )


def read_recipe(name_or_path: str) -> TwoStreamRecipe:
    """Read a built-in recipe or a TOML file. A file with `based_on` overrides that built-in recipe.

    Raises:
        InputError: If the file is unreadable, is not TOML, or has an invalid key or value.
    """
    path = BUILTIN_RECIPES.get(name_or_path, Path(name_or_path))
    builtin_names = ", ".join(BUILTIN_RECIPES)
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{error.strerror}; the built-in recipes are {builtin_names}", path=path) from error
    except ValueError as error:
        raise InputError(f"not a TOML file: {error}", path=path) from error

    base_name = values.pop("based_on", None)
    if base_name is not None and str(base_name) not in BUILTIN_RECIPES:
        raise InputError(f"based_on must be one of {builtin_names}, got {base_name!r}", path=path)
    try:
        if base_name is None:
            return TwoStreamRecipe.model_validate(values)
        return read_recipe(base_name).apply_overrides(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{key}: {first_error['msg']}", path=path) from error


def _merge_overrides(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    merged = dict(base)
    if "epochs" in overrides:  # An inherited `steps` would take precedence over it.
        merged["steps"] = None
    for key, value in overrides.items():
        merged[key] = _merge_overrides(base.get(key), value)
    return merged
