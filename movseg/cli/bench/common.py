"""The options that benchmarks share, and the conversion of a benchmark function to a command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from movseg.benchmarks import BaselineName
from movseg.cli.options import (
    Command,
    FlowFromOption,
    OverwriteOption,
    expand_parameter,
    parse_flow_config,
    with_model_options,
)
from movseg.segmentation.settings import Settings

if TYPE_CHECKING:
    from movseg.benchmarks.baselines import SegmentationMethod

BenchmarkFunction = Callable[..., dict[str, Any]]
"""Has Typer-annotated parameters, prints its tables and returns its results as JSON values."""

JsonOption = Annotated[Path | None, Option("--json", metavar="FILE", help="Also write the results to FILE.")]
BaselineOption = Annotated[
    BaselineName | None, Option("--peer", help="Run an OpenCV background subtractor instead of the model.")
]
SequencesOption = Annotated[
    list[str] | None, Option("--sequence", metavar="NAME", help="Evaluate only this sequence. Repeatable.")
]


@dataclass(frozen=True)
class MaskOptions:
    """The options of every mask benchmark."""

    mask_directory: Annotated[
        Path | None,
        Option("--masks", metavar="DIR", help="Score the masks in DIR instead of running a model."),
    ] = None
    save_directory: Annotated[
        Path | None, Option("--save", metavar="DIR", help="Write the masks to DIR.")
    ] = None
    sequence_names: SequencesOption = None
    baseline_name: BaselineOption = None
    is_live: Annotated[bool, Option("--live", help="Score the live mode, with no frame dropped.")] = False
    overwrite: OverwriteOption = False
    flow_directory: FlowFromOption = None

    def validate_with_settings(self, settings: Settings) -> None:
        """Reject combinations of options in which one would have no effect."""
        parse_flow_config(settings.flow, settings.checkpoint, self.flow_directory)
        uses_model_mode = self.flow_directory or self.is_live
        uses_method = self.save_directory or self.baseline_name or uses_model_mode or settings != Settings()
        if self.mask_directory and uses_method:
            message = "it runs no model, so omit --save, --peer, --live and the model options"
            raise BadParameter(message, param_hint="--masks")
        if self.baseline_name and uses_model_mode:
            raise BadParameter("it runs no model, so omit --live and --flow-from", param_hint="--peer")
        validate_baseline_settings(self.baseline_name, settings)


def make_benchmark_command(name: str, run_benchmark: BenchmarkFunction) -> Command:
    """Return a command that adds `--json` to `run_benchmark`, and validates that path before the run.

    A parameter `settings` becomes the model options, and a parameter `mask_options` those of `MaskOptions`.
    """

    def run_command(*, json_path: JsonOption, **values: Any) -> None:
        from movseg.benchmarks.results import validate_results_path, write_results_json

        if json_path:
            validate_results_path(json_path)
        results = run_benchmark(**values)
        if json_path:
            write_results_json(json_path, name, results)

    parameters = inspect.signature(run_benchmark).parameters
    json_parameter = inspect.Parameter(
        "json_path", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=JsonOption
    )
    run_command.__signature__ = inspect.Signature([*parameters.values(), json_parameter])  # type: ignore[attr-defined]
    run_command.__doc__ = run_benchmark.__doc__
    command: Command = run_command
    if "mask_options" in parameters:
        command = expand_parameter("mask_options", MaskOptions)(command)
    if "settings" in parameters:
        command = with_model_options(command)
    return command


def validate_baseline_settings(baseline_name: BaselineName | None, settings: Settings) -> None:
    if baseline_name and replace(settings, threads=None) != Settings():
        raise BadParameter(
            "it runs no model, so omit the model options except --threads", param_hint="--peer"
        )


def load_method(baseline_name: BaselineName | None, settings: Settings) -> "SegmentationMethod":
    from movseg.benchmarks.baselines import BackgroundSubtractorBaseline
    from movseg.segmentation import factory

    if baseline_name:
        return BackgroundSubtractorBaseline(baseline_name, settings.threads)
    return factory.load_segmenter(settings)
