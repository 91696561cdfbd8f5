"""The `--live` option and what it can be combined with."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from movseg.errors import InputError
from movseg.export.options import ExportOptions
from movseg.video.url import reject_url

LiveOption = Annotated[
    bool,
    Option(
        "--live",
        help="Follow a camera (0), a stream's URL or standard input (-), and drop frames to keep up.",
    ),
]


def validate_live_options(
    live: bool,
    inputs: list[str],
    export_options: ExportOptions,
    cluster_address: str | None,
    flow_from: Path | None,
) -> None:
    """Reject inputs that require `--live` if it is absent, and incompatible options if it is present."""
    if not live:
        if "-" in inputs:
            raise InputError("standard input can be read only with --live")
        for name in inputs:
            reject_url(name, "--live")
    elif len(inputs) > 1:
        raise BadParameter(f"expected one input, got {len(inputs)}", param_hint="--live")
    elif cluster_address is not None or flow_from:
        raise BadParameter("supports neither --cluster nor --flow-from", param_hint="--live")
    elif export_options.file_only_exports:
        name = export_options.file_only_exports[0]
        raise BadParameter(f"--export {name} needs every frame of a file", param_hint="--live")
