"""`movseg segment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from movseg.cli import options
from movseg.cli.batch import print_batch_results, print_clip_result
from movseg.cli.export_options import (
    DropOption,
    ExcludeOption,
    IncludeOption,
    KeepOption,
    ThresholdOption,
    parse_export_options,
    reject_list_items_as_inputs,
)
from movseg.cli.live_options import LiveOption, validate_live_options
from movseg.cli.progress import ProgressDisplay
from movseg.cli.signals import handle_stop_signals
from movseg.correction.clicks import parse_clicks
from movseg.export.options import ExportOptions
from movseg.segmentation.settings import DEFAULT_THRESHOLD, Settings
from movseg.tracking.selection import TrackFilter

if TYPE_CHECKING:
    from movseg.jobs.outputs import JobResult


@options.with_model_options
@options.expand_parameter("export_options", parse_export_options)
def run_segment_command(
    inputs: Annotated[
        list[str],  # A Path would alter a URL.
        typer.Argument(metavar="INPUT", help="Videos, directories of videos, or directories of frames."),
    ],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Output directory.")
    ],
    start: options.StartOption = None,
    end: options.EndOption = None,
    rate: options.RateOption = None,
    overwrite: options.OverwriteOption = False,
    quiet: options.QuietOption = False,
    live: LiveOption = False,
    cluster_address: options.ClusterOption = None,
    worker_count: Annotated[
        int | None,
        typer.Option(
            "--workers",
            min=1,
            help="Processes among which a long video is split.",
            show_default="one for every 4 cores, or every 2 with CUDA",
            rich_help_panel=options.MODEL_PANEL,
        ),
    ] = None,
    keep: KeepOption = None,
    drop: DropOption = None,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    threshold: ThresholdOption = DEFAULT_THRESHOLD,
    flow_from: options.FlowFromOption = None,
    *,
    export_options: ExportOptions,
    settings: Settings,
) -> None:
    """Write a mask of the moving objects for each frame, with mask.mp4, overlay.mp4 and report.json.

    Repeat a command to resume it, or with other exports to add them from the stored masks.

    \b
    Examples:
      movseg segment clip.mp4 -o masks
      movseg segment frames/ -o masks --preset fast
      movseg segment match.mkv -o goal --start 41:10 --end 41:30
      movseg segment clip.mp4 -o shot --export cutout,soft
      movseg segment clip.mp4 -o shot --export cutout --keep person
      movseg segment gate.mp4 -o visits --export events,clips --roi 0,200,640,280
      movseg segment camera/ -o results
      movseg segment rtsp://gate.local/main -o today --live
    """
    frame_range = options.parse_frame_range(start, end)
    frame_rate = options.parse_rate_option(rate)
    reject_list_items_as_inputs(inputs)
    with options.translate_value_errors():
        track_filter = TrackFilter.parse(keep, drop)
        clicks = parse_clicks(include, exclude)
    if clicks and (live or len(inputs) > 1):
        raise typer.BadParameter("expected one input and no --live", param_hint="--include / --exclude")
    if worker_count and (live or cluster_address):
        raise typer.BadParameter("supports neither --live nor --cluster", param_hint="--workers")
    if flow_from and len(inputs) > 1:
        raise typer.BadParameter(f"expected one input, got {len(inputs)}", param_hint="--flow-from")
    validate_live_options(live, inputs, export_options, cluster_address, flow_from)
    from movseg.jobs.live import segment_live
    from movseg.jobs.segment import segment_files
    from movseg.jobs.view import MaskView

    display = ProgressDisplay(quiet=quiet)
    if live:
        result = segment_live(
            inputs[0],
            output_directory,
            settings,
            frame_range,
            export_options=export_options,
            track_filter=track_filter,
            frame_rate=frame_rate,
            overwrite=overwrite,
            callbacks=display.callbacks,
            register_stop_handler=handle_stop_signals,
        )
        raise typer.Exit(print_clip_result(result, format_job_result, quiet=quiet))
    results = segment_files(
        [Path(name) for name in inputs],
        output_directory,
        settings,
        frame_range,
        export_options=export_options,
        view=MaskView(track_filter, clicks),
        frame_rate=frame_rate,
        overwrite=overwrite,
        worker_count=worker_count,
        cluster_address=cluster_address,
        callbacks=display.callbacks,
    )
    raise typer.Exit(print_batch_results(results, format_job_result, display, output_directory, quiet=quiet))


def format_job_result(result: "JobResult") -> str:
    frames = f"{result.frame_count} frame{'' if result.frame_count == 1 else 's'}"
    summary = f"Nothing moves in {frames}"
    if result.motion_frame_count:
        peak_percent = f"{100 * result.peak_foreground_fraction:.3g}%"
        summary = f"Motion in {result.motion_frame_count} of {frames}, up to {peak_percent} of the frame"
        if not result.has_motion:
            summary += ", but no event"
    if result.label_counts:
        summary += f"; detected {result.format_label_counts()}"
    details = [f"on {result.device}"]
    if result.was_already_complete:
        details.append("finished earlier")
    if result.dropped_frame_count is not None:
        details.append(f"live, {result.dropped_frame_count} more dropped")
    if result.decode_errors:
        details.append("input damaged")
    return f"{summary} ({', '.join(details)}). Results in {result.output_directory}"
