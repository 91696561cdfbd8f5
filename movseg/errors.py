"""Errors that a user can act on. Each message is one line that names the cause."""

import re
import warnings
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast


class MovsegError(Exception):
    """The base class of every error that movseg raises on purpose.

    Attributes:
        reason: The cause, without the path.
        path: The file, directory or stream that the error is about, if there is one.
    """

    def __init__(self, reason: str, *, path: Path | str | None = None) -> None:
        # Unpickling calls the class with `args` and then restores the attributes.
        super().__init__(reason)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        return self.reason if self.path is None else f"{self.path}: {self.reason}"


class InputError(MovsegError):
    """An input is missing, unreadable, ambiguous or exceeds a limit."""


class OutputError(MovsegError):
    """An output cannot be written, or writing it would lose data."""


class UsageError(MovsegError):
    """An option's value turns out to be invalid for the input, such as the id of no track."""


class SetupError(MovsegError):
    """A model, a device or an optional package is not available."""


@contextmanager
def translate_os_errors(error_type: type[MovsegError], path: Path | str) -> Generator[None]:
    """Convert an `OSError` raised in the block to an `error_type` about `path`."""
    try:
        yield
    except OSError as error:
        raise error_type(error.strerror or str(error), path=path) from error


@contextmanager
def ignore_warnings(*, message: str = "", module: str = "") -> Generator[None]:
    """Ignore, for the duration of the block, the warnings that match both regular expressions.

    `warnings.catch_warnings` replaces the whole filter list, so two threads that overlap restore each
    other's filters. This inserts and removes one entry.
    """
    filters = cast(list[object], warnings.filters)
    entry = ("ignore", re.compile(message), Warning, re.compile(module), 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # The caller has reset the filters meanwhile.
            filters.remove(entry)
