"""`movseg bench ablation`."""

from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from movseg.cli import options
from movseg.cli.bench.tables import create_table, print_blocks
from movseg.cli.messages import print_warning
from movseg.cli.progress import show_progress_bar
from movseg.extras import make_missing_extra_error

if TYPE_CHECKING:
    from movseg.benchmarks.ablation.benchmark import AblationResult


def run_ablation_benchmark(
    davis_root: Annotated[Path, typer.Argument(metavar="ROOT", help="The DAVIS directory.")],
    duts_root: Annotated[
        Path, typer.Option("--duts", metavar="ROOT", help="The DUTS-TR directory, or its parent.")
    ],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Directory for the weights and the scores.")
    ] = Path("ablation"),
    step_count: Annotated[
        int | None,
        typer.Option("--steps", min=1, help="Optimizer steps for each model.", show_default="the recipe's"),
    ] = None,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
) -> dict[str, Any]:
    """Train small two-stream models, each without one component, and evaluate J on DAVIS val.

    Repeat the command to resume an interrupted run.

    \b
    Example:
      movseg bench ablation data/DAVIS --duts data/DUTS-TR --json ablation.json
    """
    from movseg.benchmarks.ablation.benchmark import AblationBenchmark

    benchmark = AblationBenchmark(davis_root, duts_root, step_count)
    progress = partial(show_progress_bar, unit="steps")
    result = benchmark.evaluate_variants(output_directory, progress, device=device, overwrite=overwrite)
    _print_result(result)
    return result.to_json()


def _print_result(result: "AblationResult") -> None:
    from movseg.benchmarks.ablation.variants import SPECS_BY_GROUP

    title = f"Mean J on every second frame,\nafter {result.step_count} steps"
    table = create_table(title, "DAVIS val", "held-out\ntrain", "val, after\na stop", "paper\n(conference)")
    for group, specs in SPECS_BY_GROUP.items():
        table.add_row(group, style="bold")
        for spec in specs:
            if spec in result.scores:
                values = (*astuple(result.scores[spec]), spec.published_j)
                cells = ["" if value is None else f"{value:.1f}" for value in values]
                table.add_row(f"  {spec.label}", *cells)
    print_blocks(table)
    if not any(spec.refiner_name == "crf" for spec in result.scores):
        print_warning(f"{make_missing_extra_error('crf', 'the CRF row')} and repeat the command")
