"""Records where a run's input was, to tell a changed file from another file with the same name."""

import os
from pathlib import Path

from movseg.storage.hashing import hash_config
from movseg.storage.manifest import (
    STATE_DIRECTORY_NAME,
)

_FILE_NAME = f"{STATE_DIRECTORY_NAME}/input-location"


def hash_input_location(input_path: Path) -> str:
    """Identify where an input is, without disclosing its path."""
    return hash_config(os.path.abspath(input_path), 32)  # noqa: PTH100


def read_input_location(directory: Path) -> str | None:
    """Return `hash_input_location` of the input of the last run in `directory`, if that is known."""
    path = directory / _FILE_NAME
    return path.read_text(errors="replace") if path.is_file() else None


def write_input_location(directory: Path, input_path: Path) -> None:
    """Record `input_path` in the locked `directory`, unless it is recorded already."""
    location = hash_input_location(input_path)
    if read_input_location(directory) != location:
        (directory / _FILE_NAME).write_text(location)
