"""`movseg detect`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from movseg.cli import options
from movseg.cli.messages import ExitCode, print_warning
from movseg.cli.progress import show_loading_spinner, show_progress_bar
from movseg.detection.results import DEFAULT_MIN_SCORE, validate_min_score


def run_detect_command(
    input_path: Annotated[
        Path, typer.Argument(metavar="INPUT", help="An image, a directory of images or a video.")
    ],
    output_path: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The JSON file to write.")
    ],
    min_score: Annotated[
        float, typer.Option("--min-score", help="Omit detections with a lower score, from 0 to 1.")
    ] = DEFAULT_MIN_SCORE,
    drawing_directory: Annotated[
        Path | None,
        typer.Option("--draw", metavar="DIR", help="Also write each image with its boxes and masks."),
    ] = None,
    frame_stride: Annotated[
        int, typer.Option("--every", min=1, metavar="N", help="Process every Nth frame or image.")
    ] = 1,
    overwrite: options.OverwriteOption = False,
    quiet: options.QuietOption = False,
    device: options.DeviceOption = "auto",
    thread_count: options.ThreadsOption = None,
    weights_path: options.WeightsOption = None,
    backbone_directory: options.BackboneOption = None,
) -> None:
    """Detect people, animals, vehicles and furniture (the 20 PASCAL VOC classes), moving or not.

    \b
    Examples:
      movseg detect photo.jpg -o objects.json --draw drawn
      movseg detect clip.mp4 -o objects.json --every 25 --min-score 0.8
    """
    with options.translate_value_errors("--min-score"):
        validate_min_score(min_score)
    from movseg.concurrency import limit_opencv_threads
    from movseg.detection.detector import Detector
    from movseg.jobs.detect import DetectionJob

    job = DetectionJob(
        input_path,
        output_path,
        drawing_directory,
        min_score=min_score,
        frame_stride=frame_stride,
        overwrite=overwrite,
    )
    with show_loading_spinner(quiet=quiet):
        detector = Detector(weights_path, device, backbone_directory)
    progress_bar = show_progress_bar(input_path.name, job.source.image_count, quiet=quiet, unit="images")
    with progress_bar as on_progress, limit_opencv_threads(1):  # Images already run in parallel.
        detections = job.run(detector, thread_count, on_progress)

    for message in [*job.source.warnings, *job.source.losses]:
        print_warning(f"{input_path}: {message}")
    if not quiet:
        label_counts = Counter(detection.label for detection in detections)
        summary = ", ".join(f"{label} ({count})" for label, count in label_counts.most_common())
        typer.echo(f"Found {summary or 'nothing'}. Results in {output_path}")
    raise typer.Exit(ExitCode.DAMAGED if job.source.losses else ExitCode.OK)
