"""`movseg flow`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from movseg.cli.messages import ExitCode, print_warning
from movseg.cli.options import (
    FLOW_PANEL,
    CheckpointOption,
    DeviceOption,
    EndOption,
    FlowFromOption,
    OverwriteOption,
    QuietOption,
    StartOption,
    parse_flow_config,
    parse_frame_range,
)
from movseg.cli.progress import show_progress_bar
from movseg.flow.backends import DEFAULT_BACKEND, BackendName
from movseg.flow.base import FlowFormatName


def run_flow(
    input_paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT", readable=False, help="A video, a directory of frames, or two images."
        ),
    ],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Output directory.")
    ],
    file_format: Annotated[
        FlowFormatName, typer.Option("--format", help="Middlebury .flo files, or KITTI 16-bit PNGs.")
    ] = "flo",
    backward: Annotated[
        bool, typer.Option("--backward", help="Also write the flow to the previous frame, in DIR/backward.")
    ] = False,
    remove_camera: Annotated[
        bool, typer.Option("--remove-camera", help="Subtract the camera's motion from the flow.")
    ] = False,
    start: StartOption = None,
    end: EndOption = None,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
    backend: Annotated[
        BackendName, typer.Option("--backend", help="The optical flow method.", rich_help_panel=FLOW_PANEL)
    ] = DEFAULT_BACKEND,
    checkpoint: CheckpointOption = None,
    flow_from: FlowFromOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Write the optical flow from each frame to the next as files, and a visualization as flow.mp4.

    A .flo file takes 8 bytes per pixel: 17 MB per frame at 1080p.

    \b
    Examples:
      movseg flow clip.mp4 -o flow
      movseg flow clip.mp4 -o flow --start 10s --end 12s
      movseg flow clip.mp4 -o flow --backend epic --backward --format kitti
      movseg flow a.png b.png -o flow --backend ldof --remove-camera
    """
    if len(input_paths) > 2:
        message = f"expected one video, one directory or two images, got {len(input_paths)} inputs"
        raise typer.BadParameter(message, param_hint="INPUT")
    config = parse_flow_config(backend, checkpoint, flow_from)
    frame_range = parse_frame_range(start, end)
    from movseg.jobs.flow import FlowOutputOptions, export_flow

    result = export_flow(
        input_paths,
        output_directory,
        config,
        FlowOutputOptions(
            file_format=file_format, backward=backward, remove_camera=remove_camera, frame_range=frame_range
        ),
        device=device,
        overwrite=overwrite,
        progress=partial(show_progress_bar, quiet=quiet),
    )
    for message in (*result.warnings, *result.decode_errors):
        print_warning(f"{input_paths[0]}: {message}")
    if not quiet:
        damage_note = " (input damaged)" if result.decode_errors else ""
        typer.echo(
            f"Flow between {result.field_count + 1} frames{damage_note}; "
            f"full saturation is {result.scale_pixels:.1f} pixels per frame. Results in {output_directory}"
        )
    raise typer.Exit(ExitCode.DAMAGED if result.decode_errors else ExitCode.OK)
