"""`movseg bench speed` and `movseg bench workloads`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args

import typer
from typer import Argument, BadParameter, Option

from movseg.benchmarks import WorkloadName
from movseg.cli.bench.tables import create_table, format_scores, print_blocks
from movseg.cli.messages import print_warning
from movseg.cli.options import FlowFromOption
from movseg.segmentation.settings import Settings

if TYPE_CHECKING:
    from movseg.benchmarks.speed.throughput import SpeedResult

WORKLOAD_NAMES = get_args(WorkloadName)


def run_speed_benchmark(
    video_path: Annotated[
        Path | None,
        Argument(metavar="VIDEO", help="480p, at least 900 frames. If omitted, one is generated."),
    ] = None,
    flow_from: FlowFromOption = None,
    *,
    settings: Settings,
) -> dict[str, Any]:
    """Time a complete `movseg segment` process against two ResNet-101 passes per frame.

    \b
    Examples:
      movseg bench speed
      movseg bench speed clip.mp4 --preset fast --json speed.json
    """
    from movseg.benchmarks.speed.throughput import measure_speed

    result = measure_speed(video_path, settings, _print_step)
    _print_speed_result(result)
    for warning in result.warnings:
        print_warning(warning)
    return result.to_json()


def run_workload_benchmark(
    video_path: Annotated[
        Path | None,
        Argument(metavar="VIDEO", help="Input of threads, workers and labels. If omitted, one is generated."),
    ] = None,
    workload_names: Annotated[
        list[str] | None,
        Option(
            "--case",
            metavar="NAME",
            help=f"One of {', '.join(WORKLOAD_NAMES)}. Repeatable.",
            show_default="all",
        ),
    ] = None,
    *,
    settings: Settings,
) -> dict[str, Any]:
    """Measure the time and memory of seeking, first runs, exports, flow, 4K input and parallel runs.

    \b
    Examples:
      movseg bench workloads --json workloads.json
      movseg bench workloads --case late-start --case exports
    """
    if unknown_names := set(workload_names or ()).difference(WORKLOAD_NAMES):
        message = f"must be one of {', '.join(WORKLOAD_NAMES)}, got {min(unknown_names)!r}"
        raise BadParameter(message, param_hint="--case")
    from movseg.benchmarks.speed.workloads import measure_workloads

    names = cast(list[WorkloadName], workload_names or WORKLOAD_NAMES)
    results = measure_workloads(names, settings, video_path, _print_step)
    table = create_table("Case", "measurement", "value")
    for name, measurements in results["cases"].items():
        for key, value in measurements.items():
            table.add_row(name, key, *format_scores([value]))
        table.add_section()
    print_blocks(table)
    return results


def _print_step(description: str) -> None:
    """Print a plain line: redrawing a progress bar would take CPU time from the timed process."""
    typer.echo(f"{description}...", err=True)


def _print_speed_result(result: "SpeedResult") -> None:
    usage = result.usage
    speed_table = create_table("", "frames/s", "ms/frame")
    for name, speed in (
        ("movseg", result.frames_per_second),
        ("baseline", result.baseline_frames_per_second),
    ):
        speed_table.add_row(name, f"{speed:.2f}", f"{1000 / speed:.1f}")
    section_table = create_table("Stage", "CPU time", "CPU ms/frame")
    for name, fraction in usage.section_fractions.items():
        milliseconds_per_frame = 1000 * fraction * usage.cpu_seconds / result.frame_count
        section_table.add_row(name, f"{fraction:.1%}", f"{milliseconds_per_frame:.1f}")
    lines = [
        f"{result.speed_ratio:.2f}x the baseline's speed: preset {result.settings['preset']}, "
        f"on {result.device}, threads {result.thread_count}",
        f"{result.frame_count} frames of {result.width}x{result.height} in {usage.seconds:.1f} s, "
        f"with {usage.busy_core_count:.1f} cores busy",
    ]
    if usage.peak_memory_bytes:
        lines.append(f"Peak memory of the main process: {usage.peak_memory_bytes / 1e6:.0f} MB")
    print_blocks(speed_table, "", section_table, "", *lines)
