"""Tests and errors for an output path that holds another run or a user's file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from movseg.errors import OutputError


def find_changed_keys(report: Mapping[str, Any], expected_entries: Mapping[str, Any]) -> list[str]:
    """Return the keys of `expected_entries` whose values differ in `report`."""
    return [key for key, value in expected_entries.items() if report.get(key) != value]


def make_different_run_error(path: Path, changed_keys: Sequence[str]) -> OutputError:
    return OutputError(
        f"holds the results of another run (different {', '.join(changed_keys)}); pass a different --output "
        "directory, or --overwrite to start again, which moves edited files to a backup",
        path=path,
    )


def make_unmanaged_file_error(path: Path) -> OutputError:
    reason = "path exists and movseg did not write it; move it or pass a different --output directory"
    return OutputError(reason, path=path)


def reject_non_directory(path: Path) -> None:
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110
        raise OutputError("--output must be a directory, got a file", path=path)


def validate_parent_directories(root: Path, name: str) -> None:
    """Reject a file or symlink among the parents of `name`: a file written through a symlink is unmanaged."""
    for parent in Path(name).parents[:-1]:
        path = root / parent
        if path.is_symlink() or path.is_file():
            raise make_unmanaged_file_error(path)
