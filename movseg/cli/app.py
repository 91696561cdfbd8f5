"""The `movseg` command."""

import io
import logging
import re
import sys
from itertools import pairwise
from typing import Annotated

import typer

from movseg._version import __version__
from movseg.cli import bench, train
from movseg.cli.detect import run_detect_command
from movseg.cli.flow import run_flow
from movseg.cli.info import run_info_command
from movseg.cli.messages import print_error, print_log_records
from movseg.cli.scan import run_scan_command
from movseg.cli.segment import run_segment_command
from movseg.cli.signals import exit_on_termination
from movseg.errors import MovsegError, UsageError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("segment")(run_segment_command)
app.command("scan")(run_scan_command)
app.command("flow")(run_flow)
app.command("detect")(run_detect_command)
app.command("info")(run_info_command)
app.add_typer(bench.app, name="bench")
app.add_typer(train.app, name="train")


def print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"movseg {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Log each frame's peak probability and role.")
    ] = False,
) -> None:
    """Segment the independently moving objects in a video."""
    if debug:
        logging.getLogger("movseg").setLevel(logging.DEBUG)


def _reject_empty_arguments(arguments: list[str]) -> None:
    """An unset shell variable gives an empty path, which would mean the working directory."""
    for previous, argument in pairwise(["movseg", *arguments]):
        if not argument or re.fullmatch(r"--[\w-]+=", argument):
            raise UsageError(f"expected a value after {argument or previous}, got an empty string")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path may not fit the terminal's encoding.
    try:
        _reject_empty_arguments(sys.argv[1:])
        with exit_on_termination(), print_log_records():
            app(prog_name="movseg")
    except MovsegError as error:
        sys.exit(print_error(error))
