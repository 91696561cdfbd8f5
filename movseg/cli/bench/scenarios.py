"""`movseg bench scenarios`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from movseg.cli.bench.common import BaselineOption, load_method, validate_baseline_settings
from movseg.cli.bench.tables import create_table, print_blocks
from movseg.cli.options import OverwriteOption
from movseg.cli.progress import show_progress_bar
from movseg.segmentation.settings import Settings

if TYPE_CHECKING:
    from movseg.benchmarks.scenarios.benchmark import ScenarioBenchmarkResult


def run_scenario_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="The DUTS-TE directory, or its parent.")],
    scenario_names: Annotated[
        list[str] | None, Option("--scenario", metavar="NAME", help="Run only this scenario. Repeatable.")
    ] = None,
    clip_count: Annotated[int, Option("--clips", min=1, metavar="N", help="Clips per scenario.")] = 10,
    save_directory: Annotated[
        Path | None, Option("--save", metavar="DIR", help="Write overlays as DIR/SCENARIO-0.mp4, ...")
    ] = None,
    baseline_name: BaselineOption = None,
    overwrite: OverwriteOption = False,
    *,
    settings: Settings,
) -> dict[str, Any]:
    """Score generated clips of what DAVIS lacks: static scenes, driving, water, stops, cuts and more.

    \b
    Examples:
      movseg bench scenarios data/DUTS-TE --json scenarios.json
      movseg bench scenarios data/DUTS-TE --scenario parked --clips 3 --save overlays
    """
    validate_baseline_settings(baseline_name, settings)
    from movseg.benchmarks.scenarios.benchmark import ScenarioBenchmark

    benchmark = ScenarioBenchmark(root, scenario_names or (), clip_count)
    with show_progress_bar("Scenarios", benchmark.trial_count, unit="clips") as on_progress:
        method = load_method(baseline_name, settings)
        result = benchmark.evaluate_segmenter(
            method, on_progress, save_directory=save_directory, overwrite=overwrite
        )
    _print_result(result)
    return result.to_json()


def _print_result(result: "ScenarioBenchmarkResult") -> None:
    table = create_table("Scenario", "metric", "mean", "target", "passed", "clips\npassed", "worst\n(clip)")
    for name, scenario in result.scenarios.items():
        criterion, worst_index = scenario.criterion, scenario.worst_clip_index
        table.add_row(
            name,
            criterion.unit,
            f"{scenario.mean_score:z.2f}",
            f"{criterion.relation} {criterion.target:g}",
            "yes" if scenario.has_passed else "NO",
            f"{scenario.passed_clip_count}/{len(scenario.clip_scores)}",
            f"{scenario.clip_scores[worst_index]:z.2f} ({worst_index})",
        )
    passed_count = len(result.scenarios) - len(result.failed_names)
    print_blocks(table, "", f"Targets met: {passed_count} of {len(result.scenarios)}")
