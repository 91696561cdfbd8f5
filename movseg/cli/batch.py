"""Prints the results of a batch as they arrive."""

from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer

from movseg.cli.messages import ExitCode, print_error, print_warning
from movseg.cli.progress import ProgressDisplay
from movseg.errors import MovsegError

if TYPE_CHECKING:
    from movseg.jobs.task import ClipResult

ResultT = TypeVar("ResultT", bound="ClipResult")


def print_clip_result(
    result: ResultT | MovsegError, format_result: Callable[[ResultT], str], *, quiet: bool
) -> ExitCode:
    """Print a clip's error, or its warnings and its one-line result, and return its exit code."""
    if isinstance(result, MovsegError):
        return print_error(result)
    for message in [*result.warnings, *result.decode_errors]:
        print_warning(f"{result.input_path}: {message}")
    if not quiet:
        typer.echo(format_result(result))
    return ExitCode.DAMAGED if result.decode_errors else ExitCode.OK


def print_batch_results(
    results: Generator[ResultT | MovsegError],
    format_result: Callable[[ResultT], str],
    display: ProgressDisplay,
    output_directory: Path,
    *,
    quiet: bool,
) -> ExitCode:
    """Print each result and then the totals, and return the highest exit code."""
    from movseg.jobs.layout import SUMMARY_FILE_NAME

    exit_codes = []
    with closing(results):
        for result in results:
            with display.suspend_display():
                exit_codes.append(print_clip_result(result, format_result, quiet=quiet))
    if len(exit_codes) > 1 and not quiet:
        done_count = exit_codes.count(ExitCode.OK)
        damaged_count = exit_codes.count(ExitCode.DAMAGED)
        failed_count = len(exit_codes) - done_count - damaged_count
        typer.echo(
            f"{len(exit_codes)} inputs: {done_count} done, {damaged_count} damaged, {failed_count} failed. "
            f"See {output_directory / SUMMARY_FILE_NAME}"
        )
    return max(exit_codes)
