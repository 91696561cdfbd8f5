"""`movseg bench davis`, `cdnet`, `fbms`, `segtrack`, `ft3d` and `fusionseg`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from movseg.cli.bench.common import MaskOptions, load_method
from movseg.cli.bench.tables import print_benchmark_result
from movseg.cli.progress import show_progress_bar
from movseg.datasets import RenderPass, Split, TrainTestSplit
from movseg.errors import InputError
from movseg.segmentation.settings import Settings

if TYPE_CHECKING:
    from movseg.benchmarks.mask_benchmark import MaskBenchmark

TrainTestSplitOption = Annotated[TrainTestSplit, Option("--split", help="Dataset split.")]


def run_davis_benchmark(
    root: Annotated[
        Path | None, Argument(metavar="ROOT", help="The DAVIS directory. If omitted, a download is offered.")
    ] = None,
    split: Annotated[Split, Option("--split", help="Published scores are on val.")] = "val",
    *,
    mask_options: MaskOptions,
    settings: Settings,
) -> dict[str, Any]:
    """Score J and F on DAVIS 2016 with the official protocol.

    Masks are DIR/SEQUENCE/00000.png, ...

    \b
    Examples:
      movseg bench davis data/DAVIS --json davis.json
      movseg bench davis data/DAVIS --masks other-method/
      movseg bench davis data/DAVIS --split train --sequence bear --save masks
    """
    from movseg.benchmarks.protocols import load_davis_benchmark

    return _run_mask_benchmark(
        lambda names: load_davis_benchmark(root or prompt_davis_download(), split, names),
        mask_options,
        settings,
    )


def run_cdnet_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="CDnet 2014, one of its categories or one video.")],
    *,
    mask_options: MaskOptions,
    settings: Settings,
) -> dict[str, Any]:
    """Score precision, recall and F on CDnet 2014 with the official protocol.

    Masks are DIR/CATEGORY/VIDEO/bin000001.png, ...

    \b
    Examples:
      movseg bench cdnet data/cdnet --json cdnet.json
      movseg bench cdnet data/cdnet/baseline/highway --peer mog2
    """
    from movseg.benchmarks.protocols import load_cdnet_benchmark

    return _run_mask_benchmark(lambda names: load_cdnet_benchmark(root, names), mask_options, settings)


def run_fbms_benchmark(
    root: Annotated[
        Path, Argument(metavar="ROOT", help="The directory that contains Testset or Trainingset.")
    ],
    split: TrainTestSplitOption = "test",
    *,
    mask_options: MaskOptions,
    settings: Settings,
) -> dict[str, Any]:
    """Score region precision, recall and F on FBMS-59 with the official protocol, and J.

    Masks are DIR/SEQUENCE/STEM.png, with each frame's stem.

    \b
    Examples:
      movseg bench fbms data/FBMS --json fbms.json
      movseg bench fbms data/FBMS --split train --sequence bear01 --save masks
    """
    from movseg.benchmarks.protocols import load_fbms_benchmark

    return _run_mask_benchmark(lambda names: load_fbms_benchmark(root, split, names), mask_options, settings)


def run_segtrack_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="The directory with JPEGImages and GroundTruth.")],
    *,
    mask_options: MaskOptions,
    settings: Settings,
) -> dict[str, Any]:
    """Score J on SegTrack v2, with each sequence's objects merged.

    Masks are DIR/SEQUENCE/STEM.png, with each frame's stem.

    \b
    Examples:
      movseg bench segtrack data/SegTrackv2 --json segtrack.json
      movseg bench segtrack data/SegTrackv2 --masks other-method/
    """
    from movseg.benchmarks.protocols import load_segtrack_benchmark

    return _run_mask_benchmark(lambda names: load_segtrack_benchmark(root, names), mask_options, settings)


def run_flying_things_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="The directory with the extracted archives.")],
    split: TrainTestSplitOption = "test",
    render_pass: Annotated[
        RenderPass | None, Option("--pass", help="Render pass.", show_default="final, if present")
    ] = None,
    *,
    mask_options: MaskOptions,
    settings: Settings,
) -> dict[str, Any]:
    """Score J on FlyingThings3D, against labels derived from its geometry.

    Masks are DIR/TEST/A/0000/left/0006.png, ...

    \b
    Examples:
      movseg bench ft3d data/FlyingThings3D --json ft3d.json
      movseg bench ft3d data/FlyingThings3D --pass clean --sequence TEST/A
    """
    from movseg.benchmarks.protocols import load_flying_things_benchmark

    return _run_mask_benchmark(
        lambda names: load_flying_things_benchmark(root, split, render_pass, names), mask_options, settings
    )


def run_fusionseg_benchmark(
    root: Annotated[Path, Argument(metavar="ROOT", help="The directory with ground_truth and ILSVRC2015.")],
    *,
    mask_options: MaskOptions,
    settings: Settings,
) -> dict[str, Any]:
    """Score J against FusionSeg's automatically generated masks of ImageNet VID.

    Masks are DIR/SNIPPET/000000.png, ...

    \b
    Examples:
      movseg bench fusionseg data/FusionSeg --sequence ILSVRC2015_train_00000000
    """
    from movseg.benchmarks.protocols import load_fusionseg_benchmark

    return _run_mask_benchmark(lambda names: load_fusionseg_benchmark(root, names), mask_options, settings)


def prompt_davis_download() -> Path:
    """Return the cached DAVIS directory, downloading it first if the user confirms."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    from movseg.datasets.davis import ARCHIVE_URL, LICENSE_NOTICE, download_davis, get_davis_cache_directory

    root = get_davis_cache_directory()
    if root.exists():
        return root
    prompt = f"Download DAVIS 2016 ({LICENSE_NOTICE}) from {ARCHIVE_URL} into {root}?"
    if not (is_interactive() and typer.confirm(prompt, err=True)):
        raise InputError(
            f"DAVIS 2016 is not in {root}: pass its directory as ROOT, or run this command in a terminal "
            f"and confirm the download of {ARCHIVE_URL}"
        )
    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("DAVIS 2016", total=None)
        download_davis(
            lambda received_bytes, total: progress.update(task, completed=received_bytes, total=total)
        )
    return root


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _run_mask_benchmark(
    load_benchmark: Callable[[list[str]], "MaskBenchmark[Any]"], options: MaskOptions, settings: Settings
) -> dict[str, Any]:
    options.validate_with_settings(settings)
    benchmark = load_benchmark(options.sequence_names or [])
    with show_progress_bar(benchmark.title, benchmark.frame_count) as on_progress:
        if options.mask_directory:
            result = benchmark.evaluate_masks(options.mask_directory, on_progress)
        else:
            result = benchmark.evaluate_segmenter(
                load_method(options.baseline_name, settings),
                on_progress,
                save_directory=options.save_directory,
                overwrite=options.overwrite,
                flow_directory=options.flow_directory,
                is_live=options.is_live,
            )
    print_benchmark_result(result)
    return result.to_json()
