"""`movseg bench flow`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from movseg.cli.bench.tables import create_table, print_blocks
from movseg.cli.options import CheckpointOption, DeviceOption, parse_flow_config
from movseg.cli.progress import show_progress_bar
from movseg.flow.backends import BACKENDS

if TYPE_CHECKING:
    from movseg.benchmarks.flow import FlowBenchmarkResult


def run_flow_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="Middlebury, Sintel or KITTI, or their parent.")],
    backend_names: Annotated[
        list[str] | None,
        Option(
            "--backend",
            metavar="|".join(BACKENDS),
            help="Only this backend. Repeatable.",
            show_default="all",
        ),
    ] = None,
    thread_count: Annotated[int, Option("--threads", min=1, help="CPU threads for each method.")] = 1,
    checkpoint: CheckpointOption = None,
    device: DeviceOption = "auto",
) -> dict[str, Any]:
    """Measure the error and time of each flow backend and of OpenCV's DeepFlow.

    The backends that need weights, such as flownet2, are included if --checkpoint is given.

    \b
    Examples:
      movseg bench flow data/Sintel
      movseg bench flow data/KITTI --backend epic --json flow.json
    """
    names = backend_names or [name for name, spec in BACKENDS.items() if not spec.needs_checkpoint]
    checkpoints: dict[str, Path | None] = dict.fromkeys(names)
    if checkpoint:
        checkpoints |= {name: checkpoint for name, spec in BACKENDS.items() if spec.needs_checkpoint}
    configs = [parse_flow_config(name, path, None) for name, path in checkpoints.items()]
    from movseg.benchmarks.flow import evaluate_flow_backends
    from movseg.datasets.optical_flow import read_flow_pairs

    pairs = read_flow_pairs(root)
    with show_progress_bar("Flow", len(pairs), unit="pairs") as on_progress:
        result = evaluate_flow_backends(
            pairs, configs, device=device, thread_count=thread_count, on_progress=on_progress
        )
    _print_result(result)
    return result.to_json()


def _print_result(result: "FlowBenchmarkResult") -> None:
    scene_table = create_table("End-point error, pixels", *result.metrics)
    for scene, errors in result.compute_scene_errors().items():
        scene_table.add_row(scene, *(f"{error:.3f}" for error in errors))
    method_table = create_table(
        f"Pairs: {len(result.pairs)}\nThreads: {result.thread_count}",
        "error,\ngeometric mean",
        "error,\nmean",
        "outliers\n%",
        "seconds\nper pair",
        "time ratio\nto DeepFlow",
        "device",
    )
    for name, device in result.devices.items():
        method_table.add_row(
            name, *(f"{value:.3f}" for value in result.summarize_method(name).values()), device
        )
    print_blocks(scene_table, "", method_table)
