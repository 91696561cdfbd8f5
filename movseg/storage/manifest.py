"""The files that a run wrote and their checksums: listed in its report, or in its journal until then."""

import json
import os
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from movseg.storage.hashing import compute_file_sha256

STATE_DIRECTORY_NAME = ".movseg"
JOURNAL_NAME = f"{STATE_DIRECTORY_NAME}/journal"

Manifest = dict[str, str | None]
"""SHA-256 by relative file name. None means that the file has no checksum and counts as edited."""


def read_manifest(directory: Path, report: Mapping[str, Any]) -> Manifest:
    """Return the files that `report` and the journal list, whether or not they still exist."""
    if not report:
        return {}
    checksums = report.get("file_sha256", {})
    manifest: Manifest = {name: checksums.get(name) for name in report["files"]}
    manifest.update(read_journal(directory))
    return manifest


def read_journal(directory: Path) -> Generator[tuple[str, str | None]]:
    """Yield each name and checksum in the order of writing."""
    try:
        with (directory / JOURNAL_NAME).open("rb") as lines:
            for entry in map(json.loads, lines):
                yield (entry, None) if isinstance(entry, str) else entry  # Version 0.1.0 wrote only names.
    except (FileNotFoundError, ValueError):  # A full disk can truncate the last line.
        return


def append_to_journal(directory: Path, name: str, checksum: str | None) -> None:
    with (directory / JOURNAL_NAME).open("a") as journal:
        journal.write(json.dumps([name, checksum]) + "\n")


def select_existing_files(directory: Path, manifest: Manifest) -> Manifest:
    """Keep the regular files inside `directory` whose paths have neither `..` nor a symlink."""
    root = os.path.realpath(directory)
    names_by_parent: dict[str, set[str]] = {}
    existing_files = {}
    for name, checksum in manifest.items():
        parent, separator, file_name = name.rpartition("/")
        parent += separator
        if parent not in names_by_parent:
            names_by_parent[parent] = _list_regular_files(f"{root}/{parent}")
        if file_name in names_by_parent[parent]:
            existing_files[name] = checksum
    return existing_files


def is_file_edited(path: Path, checksum: str | None) -> bool:
    """Return whether `path` has content other than what was written. A power failure leaves empty files."""
    return path.stat().st_size > 0 and (checksum is None or compute_file_sha256(path) != checksum)


def _list_regular_files(directory: str) -> set[str]:
    try:
        if Path(os.path.realpath(directory)) != Path(directory):
            return set()
        with os.scandir(directory) as entries:
            return {entry.name for entry in entries if entry.is_file(follow_symlinks=False)}
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return set()
