"""`movseg bench mot`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from movseg.cli.bench.common import SequencesOption
from movseg.cli.bench.tables import print_benchmark_result
from movseg.cli.options import OverwriteOption
from movseg.cli.progress import show_progress_bar
from movseg.segmentation.settings import Settings


def run_mot_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="A MOTChallenge dataset, split or sequence.")],
    track_directory: Annotated[
        Path | None,
        Option("--tracks", metavar="DIR", help="Score DIR/SEQUENCE.txt instead of running a model."),
    ] = None,
    save_directory: Annotated[
        Path | None, Option("--save", metavar="DIR", help="Keep the outputs of each run in DIR/SEQUENCE.")
    ] = None,
    sequence_names: SequencesOption = None,
    overwrite: OverwriteOption = False,
    *,
    settings: Settings,
) -> dict[str, Any]:
    """Score the tracks of `segment --export objects` by IDF1, MOTA and id counts.

    \b
    Examples:
      movseg bench mot data/MOT15/train --json mot.json
      movseg bench mot data/MOT17 --sequence MOT17-09-FRCNN --save results
    """
    if track_directory and (save_directory or settings != Settings()):
        raise BadParameter("it runs no model, so omit --save and the model options", param_hint="--tracks")
    from movseg.benchmarks.mot import MotBenchmark
    from movseg.segmentation import factory

    benchmark = MotBenchmark(root, sequence_names or ())
    if track_directory:
        result = benchmark.evaluate_tracks(track_directory)
    else:
        segmenter = factory.load_segmenter(settings)
        result = benchmark.evaluate_segmenter(
            segmenter, show_progress_bar, save_directory=save_directory, overwrite=overwrite
        )
    print_benchmark_result(result)
    return result.to_json()
