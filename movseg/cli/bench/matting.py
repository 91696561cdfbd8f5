"""`movseg bench matting`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from movseg.cli.bench.tables import create_table, format_scores, print_blocks
from movseg.cli.options import OverwriteOption
from movseg.cli.progress import show_progress_bar
from movseg.segmentation.settings import Settings


def run_matting_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="The DUTS-TE directory, or its parent.")],
    clip_count: Annotated[int, Option("--clips", min=1, metavar="N", help="Clips of each kind.")] = 2,
    save_directory: Annotated[
        Path | None, Option("--save", metavar="DIR", help="Write the input videos as DIR/CLIP.mp4.")
    ] = None,
    matte_directory: Annotated[
        Path | None,
        Option("--mattes", metavar="DIR", help="Score DIR/CLIP/soft/*.png instead of running a model."),
    ] = None,
    overwrite: OverwriteOption = False,
    *,
    settings: Settings,
) -> dict[str, Any]:
    """Score mattes on generated 1080p clips with known alpha: sharp edges, hair, motion blur and a stop.

    \b
    Examples:
      movseg bench matting data/DUTS-TE --json matting.json --save clips
      movseg bench matting data/DUTS-TE --mattes other-tool
    """
    if matte_directory and (save_directory or settings != Settings()):
        raise BadParameter("it runs no model, so omit --save and the model options", param_hint="--mattes")
    from movseg.benchmarks.matting.benchmark import MattingBenchmark
    from movseg.segmentation import factory

    benchmark = MattingBenchmark(root, clip_count)
    with show_progress_bar("Matting", len(benchmark.clip_names), unit="clips") as on_progress:
        if matte_directory:
            result = benchmark.evaluate_directory(matte_directory, on_progress)
        else:
            result = benchmark.evaluate_segmenter(
                factory.load_segmenter(settings),
                on_progress,
                save_directory=save_directory,
                overwrite=overwrite,
            )
    table = create_table("Clip", "SAD,\n1000 pixels", "dtSSD")
    for name, errors in result.clip_errors.items():
        table.add_row(name, *format_scores(errors))
    table.add_section()
    table.add_row("Mean", *format_scores(result.mean_errors), style="bold")
    print_blocks(table)
    return result.to_json()
