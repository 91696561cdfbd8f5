"""`movseg bench voc`."""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from movseg.cli import options
from movseg.cli.bench.tables import create_table, format_scores, print_blocks
from movseg.cli.progress import show_progress_bar
from movseg.extras import require_extra


def run_voc_benchmark(
    root: Annotated[Path, typer.Argument(metavar="ROOT", help="A dataset in PASCAL VOC's layout.")],
    split: Annotated[
        str | None,
        typer.Option(
            "--split", help="The list in ImageSets/Main.", show_default="test, or trainval with --development"
        ),
    ] = None,
    max_image_count: Annotated[
        int | None,
        typer.Option(
            "--pictures", min=1, metavar="N", help="Use only the first N images.", show_default="all"
        ),
    ] = None,
    ablation_directory: Annotated[
        Path | None,
        typer.Option(
            "--development", metavar="DIR", help="Run the paper's ablation instead, with its cache in DIR."
        ),
    ] = None,
    device: options.DeviceOption = "auto",
    thread_count: options.ThreadsOption = None,
    weights_path: options.WeightsOption = None,
    backbone_directory: options.BackboneOption = None,
) -> dict[str, Any]:
    """Evaluate the object detector by the average precision of VOC 2007 and VOC 2010.

    \b
    Examples:
      movseg bench voc VOC2007 --pictures 1000 --json voc.json
      movseg bench voc VOC2007 --development cache
    """
    if ablation_directory and (weights_path or backbone_directory or device != "auto"):
        raise typer.BadParameter(
            "trains its own models on the CPU; remove --weights, --backbone and --device",
            param_hint="--development",
        )
    from movseg.concurrency import get_cpu_count, limit_opencv_threads
    from movseg.datasets.voc import load_voc_split

    samples = load_voc_split(root, split or ("trainval" if ablation_directory else "test"), max_image_count)
    progress = partial(show_progress_bar, unit="images")
    thread_count = thread_count or get_cpu_count()
    if ablation_directory:
        require_extra("train", "--development")
        from movseg.benchmarks.voc_ablation import run_voc_ablation

        with limit_opencv_threads(1):  # Images already run in parallel.
            results = run_voc_ablation(samples, ablation_directory, thread_count, progress)
        _print_ablation_results(results)
        return {"movseg_benchmark": "voc-development", **results}

    from movseg.benchmarks.voc import evaluate_detector
    from movseg.detection.detector import Detector

    detector = Detector(weights_path, device, backbone_directory)
    with progress("VOC", len(samples)) as on_progress, limit_opencv_threads(1):
        results = evaluate_detector(samples, detector, thread_count, on_progress)
    _print_detector_results(results)
    return results


def _print_detector_results(results: dict[str, Any]) -> None:
    variants = results, results["without_context"]
    table = create_table("Average precision", "2007", "2010", "2007,\nno context", "2010,\nno context")
    for class_name in results["classes"]:
        class_aps = [ap for variant in variants for ap in variant["classes"][class_name].values()]
        table.add_row(class_name, *format_scores(class_aps))
    table.add_section()
    mean_aps = [variant[key] for variant in variants for key in ("map_2007", "map_2010")]
    table.add_row("Mean", *format_scores(mean_aps), style="bold")
    proposals = results["proposals"]
    print_blocks(
        table,
        "",
        f"Proposals: {proposals['windows_a_picture']:.0f} per image, recall {proposals['recall_at_50']:.1f}% "
        f"at IoU 0.5 and {proposals['recall_at_70']:.1f}% at IoU 0.7",
        f"{results['pictures']} images, {results['seconds_a_picture']:.2f} s each, "
        f"on {results['device']}, threads {results['threads']}",
    )


def _print_ablation_results(results: dict[str, Any]) -> None:
    first_row = next(iter(results["rows"].values()))
    class_names = [column for column in first_row["paper"] if column != "mean"]
    table = create_table("AP (published)", *class_names, "mean", "all\nclasses", "with\ncontext")
    for row_name, row in results["rows"].items():
        measured_aps = {name: row["classes"].get(name, math.nan) for name in class_names}
        measured_aps["mean"] = fmean(measured_aps.values())
        cells = [f"{ap:.1f} ({row['paper'][column]:.1f})" for column, ap in measured_aps.items()]
        table.add_row(row_name, *cells, f"{row['map_2007']:.1f}", f"{row['map_2007_with_context']:.1f}")
    print_blocks(
        table, "", f"Trained on {results['training_pictures']} images, evaluated on {results['pictures']}"
    )
