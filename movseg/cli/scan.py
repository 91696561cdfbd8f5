"""`movseg scan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from movseg.cli import export_options, options
from movseg.cli.batch import print_batch_results, print_clip_result
from movseg.cli.export_options import OUTPUTS_PANEL
from movseg.cli.live_options import LiveOption, validate_live_options
from movseg.cli.progress import ProgressDisplay
from movseg.cli.signals import handle_stop_signals
from movseg.export.options import DEFAULT_EXPORT_OPTIONS, ExportOptions
from movseg.scanning.options import DEFAULT_SCAN_PRESET, SCAN_EXPORT_NAMES, ScanOptions
from movseg.segmentation.settings import DEFAULT_THRESHOLD, Settings
from movseg.tracking.selection import TrackFilter

if TYPE_CHECKING:
    from movseg.scanning.clip_result import ScanResult

ScanExportOption = Annotated[
    list[str] | None,
    typer.Option(
        "--export",
        metavar="LIST",
        help=f"Additional outputs, separated by commas: {', '.join(SCAN_EXPORT_NAMES)}.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
KeepCategoriesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--keep",
        metavar="LIST",
        help="Only these categories start an event: person, animal, vehicle, other.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]


def parse_scan_options(
    start: options.StartOption = None,
    end: options.EndOption = None,
    rate: options.RateOption = None,
    export: ScanExportOption = None,
    keep: KeepCategoriesOption = None,
    roi: export_options.RoiOption = None,
    ignore: export_options.IgnoreOption = None,
    min_area: export_options.MinAreaOption = None,
    pad_seconds: export_options.PadSecondsOption = DEFAULT_EXPORT_OPTIONS.pad_seconds,
    merge_seconds: export_options.MergeSecondsOption = DEFAULT_EXPORT_OPTIONS.merge_seconds,
) -> ScanOptions:
    return ScanOptions(
        event_options=ExportOptions(
            names=("events",),
            roi=roi,
            ignore=ignore,
            min_area=min_area,
            pad_seconds=pad_seconds,
            merge_seconds=merge_seconds,
        ),
        track_filter=TrackFilter.parse(keep or None),
        frame_range=options.parse_frame_range(start, end),
        frame_rate=options.parse_rate_option(rate),
        export_names=tuple(name.strip().lower() for names in export or () for name in names.split(",")),
    )


def parse_scan_settings(
    preset: options.PresetOption = DEFAULT_SCAN_PRESET,
    threshold: export_options.ThresholdOption = DEFAULT_THRESHOLD,
    device: options.DeviceOption = Settings.device,
    threads: options.ThreadsOption = None,
    weights: options.WeightsOption = None,
    backbone: options.BackboneOption = None,
) -> Settings:
    return Settings(**locals(), refine="none")


@options.expand_parameter("settings", parse_scan_settings)
@options.expand_parameter("scan_options", parse_scan_options)
def run_scan_command(
    inputs: Annotated[
        list[str],  # A Path would alter a URL.
        typer.Argument(metavar="INPUT", help="Videos, stills, or directory trees of both."),
    ],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Output directory.")
    ],
    overwrite: options.OverwriteOption = False,
    quiet: options.QuietOption = False,
    live: LiveOption = False,
    cluster_address: options.ClusterOption = None,
    *,
    scan_options: ScanOptions,
    settings: Settings,
) -> None:
    """Find when something moves and what it is, and write events.csv and index.html to review it in.

    To resume an interrupted scan, repeat its command.

    \b
    Examples:
      movseg scan recordings/ -o review
      movseg scan gate.mp4 -o visits --keep person,vehicle --export clips
      movseg scan card/ -o card-review --export megadetector
      movseg scan rtsp://gate.local/main -o today --live
    """
    validate_live_options(live, inputs, scan_options.event_options, cluster_address, None)
    if live and scan_options.export_names:
        raise typer.BadParameter(f"--export {scan_options.export_names[0]} needs a file", param_hint="--live")
    from movseg.concurrency import limit_opencv_threads
    from movseg.scanning.job import scan_files
    from movseg.scanning.review import REVIEW_PAGE_NAME

    display = ProgressDisplay(quiet=quiet)
    with limit_opencv_threads(1):  # The decoder and the segmenter's workers already occupy every core.
        if live:
            from movseg.scanning.live import scan_live

            result = scan_live(
                inputs[0],
                output_directory,
                settings,
                scan_options,
                overwrite=overwrite,
                callbacks=display.callbacks,
                register_stop_handler=handle_stop_signals,
            )
            exit_code = print_clip_result(result, format_scan_result, quiet=quiet)
        else:
            results = scan_files(
                [Path(name) for name in inputs],
                output_directory,
                settings,
                scan_options,
                overwrite=overwrite,
                cluster_address=cluster_address,
                callbacks=display.callbacks,
            )
            exit_code = print_batch_results(
                results, format_scan_result, display, output_directory, quiet=quiet
            )
    if not quiet and (page_path := output_directory / REVIEW_PAGE_NAME).is_file():
        typer.echo(f"Review in {page_path}")
    raise typer.Exit(exit_code)


def format_scan_result(result: "ScanResult") -> str:
    event_count = len(result.events)
    summary = f"{event_count or 'no'} event{'' if event_count == 1 else 's'}"
    if categories := dict.fromkeys(category for event in result.events for category in event.categories):
        summary += f" ({', '.join(categories)})"
    summary += f" in {result.frame_count} {'still' if result.stills else 'frame'}"
    parts = [summary + ("" if result.frame_count == 1 else "s")]
    if result.undecided_stills:
        parts.append(f"{len(result.undecided_stills)} undecided")
    if result.undecided_reason:
        parts.append("undecided")
    if result.decode_errors:
        parts.append("input damaged")
    if result.was_already_complete:
        parts.append("finished earlier")
    return f"{result.input_path}: {', '.join(parts)}"
