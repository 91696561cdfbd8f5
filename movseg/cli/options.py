"""Options that several commands share, and the decorator that groups options into one parameter."""

import inspect
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from movseg.flow.backends import BackendName, FlowConfig
from movseg.segmentation.settings import DeviceName, PresetName, RefinerName, Settings
from movseg.video.frame_range import FrameRange, parse_frame_rate

MODEL_PANEL = "Model"
FLOW_PANEL = "Flow"

Command = Callable[..., None]

PresetOption = Annotated[
    PresetName,
    Option(
        "--preset",
        case_sensitive=False,
        help="Trade-off between speed and accuracy.",
        rich_help_panel=MODEL_PANEL,
    ),
]
RefineOption = Annotated[
    RefinerName | None,
    Option(
        "--refine",
        case_sensitive=False,
        help="Boundary refiner.",
        show_default="the preset's",
        rich_help_panel=MODEL_PANEL,
    ),
]
DeviceOption = Annotated[
    DeviceName,
    Option(
        "--device",
        case_sensitive=False,
        help="auto selects CUDA, then Apple's MPS, then the CPU.",
        rich_help_panel=MODEL_PANEL,
    ),
]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", min=1, help="CPU cores to use.", show_default="all", rich_help_panel=MODEL_PANEL),
]
WeightsOption = Annotated[
    Path | None,
    Option("--weights", help="Weights file to use instead of the packaged one.", rich_help_panel=MODEL_PANEL),
]
BackboneOption = Annotated[
    Path | None,
    Option(
        "--backbone",
        help="Directory with the pretrained models' files, to use instead of downloading them.",
        rich_help_panel=MODEL_PANEL,
    ),
]
FlowOption = Annotated[
    BackendName,
    Option("--flow", case_sensitive=False, help="Optical flow backend.", rich_help_panel=FLOW_PANEL),
]
CheckpointOption = Annotated[
    Path | None,
    Option(
        "--checkpoint", metavar="FILE", readable=False, help="flownet2's weights.", rich_help_panel=FLOW_PANEL
    ),
]
FlowFromOption = Annotated[
    Path | None,
    Option(
        "--flow-from",
        metavar="DIR",
        readable=False,
        help="Read the flow from .flo or KITTI PNG files that are named after their frames.",
        rich_help_panel=FLOW_PANEL,
    ),
]
StartOption = Annotated[
    str | None, Option("--start", metavar="WHEN", help="Start at this frame index (120) or time (90s, 1:30).")
]
EndOption = Annotated[
    str | None, Option("--end", metavar="WHEN", help="Stop before this frame index or time.")
]
RateOption = Annotated[
    str | None,
    Option(
        "--rate",
        metavar="FPS",
        help="Frame rate (10, 30000/1001) of images or of a stream without timestamps.",
    ),
]
ClusterOption = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help="Send the work to this Dask scheduler's workers.")
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Start again and replace earlier results. Edited files are backed up.")
]
QuietOption = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")]


@contextmanager
def translate_value_errors(param_hint: str | None = None) -> Generator[None]:
    """Convert a `ValueError` raised in the block to a usage error about the option `param_hint`."""
    try:
        yield
    except ValueError as error:
        raise BadParameter(str(error), param_hint=param_hint) from error


def parse_frame_range(start: str | None, end: str | None) -> FrameRange:
    with translate_value_errors("--start / --end"):
        return FrameRange.parse(start, end)


def parse_rate_option(rate: str | None) -> Fraction | None:
    with translate_value_errors("--rate"):
        return None if rate is None else parse_frame_rate(rate)


def parse_flow_config(
    backend: BackendName, checkpoint: Path | None, flow_directory: Path | None
) -> FlowConfig:
    with translate_value_errors():
        return FlowConfig(backend, checkpoint, flow_directory)


def expand_parameter(name: str, build_value: Callable[..., object]) -> Callable[[Command], Command]:
    """Return a decorator that shows Typer the parameters of `build_value` instead of the parameter `name`.

    The command receives the result of `build_value` as `name`. A `ValueError` there is a usage error.
    """
    option_parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(build_value).parameters.values()
    ]

    def decorate_command(command: Command) -> Command:
        @wraps(command, assigned=("__module__", "__name__", "__doc__"))
        def run_command(**values: Any) -> None:
            option_values = {parameter.name: values.pop(parameter.name) for parameter in option_parameters}
            with translate_value_errors():
                values[name] = build_value(**option_values)
            command(**values)

        own_parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != name
        ]
        run_command.__signature__ = inspect.Signature([*own_parameters, *option_parameters])  # type: ignore[attr-defined]
        del run_command.__wrapped__
        return run_command

    return decorate_command


def _build_settings(
    preset: PresetOption = Settings.preset,
    refine: RefineOption = None,
    device: DeviceOption = Settings.device,
    threads: ThreadsOption = None,
    weights: WeightsOption = None,
    backbone: BackboneOption = None,
    flow: FlowOption = Settings.flow,
    checkpoint: CheckpointOption = None,
) -> Settings:
    return Settings(**locals())


def with_model_options(command: Command) -> Command:
    """Replace the parameter `settings` with the model options, and run OpenCV on one thread per caller.

    If the command declares the options `flow_from` or `threshold`, their values are also in `settings`.
    """

    @wraps(command)
    def run_command(*, settings: Settings, **values: Any) -> None:
        from movseg.concurrency import limit_opencv_threads

        overrides = {name: values[name] for name in ("flow_from", "threshold") if name in values}
        with translate_value_errors():
            settings = replace(settings, **overrides)
        with limit_opencv_threads(1):  # The segmenter's worker pool already occupies every core.
            command(settings=settings, **values)

    return expand_parameter("settings", _build_settings)(run_command)
