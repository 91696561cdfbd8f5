"""Exit codes, and the error and warning lines that accompany them."""

import logging
from collections.abc import Generator
from contextlib import contextmanager
from enum import IntEnum

import typer

from movseg.errors import InputError, MovsegError, OutputError, SetupError, UsageError


class ExitCode(IntEnum):
    """Process exit codes. A signal gives 128 plus its number."""

    OK = 0
    FAILED = 1
    USAGE = 2
    DAMAGED = 3
    INPUT = 4
    OUTPUT = 5
    SETUP = 6


_EXIT_CODES = {
    UsageError: ExitCode.USAGE,
    InputError: ExitCode.INPUT,
    OutputError: ExitCode.OUTPUT,
    SetupError: ExitCode.SETUP,
}


def print_error(error: MovsegError) -> ExitCode:
    """Print `error` on stderr and return the exit code for its type."""
    typer.echo(f"error: {error}", err=True)
    for error_type, exit_code in _EXIT_CODES.items():
        if isinstance(error, error_type):
            return exit_code
    return ExitCode.FAILED


def print_warning(message: str) -> None:
    typer.echo(f"warning: {message}", err=True)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(f"{record.levelname.lower()}: {record.getMessage()}", err=True)


@contextmanager
def print_log_records() -> Generator[None]:
    """Print the records that the library logs inside the block."""
    handler = _LogHandler()
    logging.getLogger("movseg").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("movseg").removeHandler(handler)
