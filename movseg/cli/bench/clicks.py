"""`movseg bench clicks`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from movseg.cli.bench.common import SequencesOption
from movseg.cli.bench.tables import print_benchmark_result
from movseg.cli.progress import show_progress_bar
from movseg.datasets import Split
from movseg.segmentation.settings import Settings


def run_click_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="The DAVIS directory.")],
    split: Annotated[Split, Option("--split", help="The packaged weights are trained on train.")] = "val",
    sequence_names: SequencesOption = None,
    *,
    settings: Settings,
) -> dict[str, Any]:
    """Score J&F on DAVIS 2016 before and after one simulated --include or --exclude per sequence.

    \b
    Examples:
      movseg bench clicks data/DAVIS --json clicks.json
      movseg bench clicks data/DAVIS --sequence camel --preset fast
    """
    from movseg.benchmarks.clicks import ClickBenchmark
    from movseg.segmentation import factory

    benchmark = ClickBenchmark(root, split, sequence_names or ())
    result = benchmark.evaluate_segmenter(factory.load_segmenter(settings), show_progress_bar)
    print_benchmark_result(result)
    return result.to_json()
