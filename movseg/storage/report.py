"""`report.json`: the configuration of a run, its results and the files that it wrote."""

import hashlib
import json
import os
import shutil
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from movseg._version import __version__
from movseg.errors import OutputError
from movseg.storage.manifest import STATE_DIRECTORY_NAME, read_manifest
from movseg.storage.output_file import write_atomically

REPORT_FILE_NAME = "report.json"
REPORT_COPY_NAME = f"{STATE_DIRECTORY_NAME}/report-copy"
"""Replaces a report that was deleted or no longer parses."""
VERSION_ENTRIES = {"format_version": 1, "movseg_version": __version__}
CHECKSUM_KEY = "report_sha256"
_REQUIRED_KEYS = ("settings", "device", "weights_sha256", "exports", "input", "losses", "summary", "frames")


@dataclass(frozen=True)
class StreamedObject:
    """A JSON object that `write_report` streams from key-value pairs."""

    pairs: Iterable[tuple[str, Any]]


def read_report(directory: Path, name: str = REPORT_FILE_NAME) -> dict[str, Any]:
    """Return the report `name` in `directory`, or an empty dict if there is none.

    Raises:
        OutputError: If the file exists and is not a movseg report.
    """
    path = directory / name
    if not os.path.lexists(path):
        return {}
    try:
        report = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError:
        report = {}
    match report:
        case {"movseg_version": str(), "files": list(names)} if all(isinstance(name, str) for name in names):
            return report
    reason = "path exists and is not a movseg report; move it or pass a different --output directory"
    raise OutputError(reason, path=path)


def recover_report(directory: Path) -> dict[str, Any]:
    """Like `read_report`, but the copy replaces an unreadable report, or required entries that it lacks."""
    if not (directory / REPORT_COPY_NAME).is_file():
        return read_report(directory)
    try:
        report = read_report(directory)
    except OutputError:
        report = {}
    if report and is_report_intact(directory):
        return report
    copy = read_report(directory, REPORT_COPY_NAME)
    deleted_entries = {key: copy[key] for key in _REQUIRED_KEYS if key in copy and key not in report}
    return report | deleted_entries if report else copy


def list_managed_files(directory: Path) -> set[Path]:
    """Return the files that a run, complete or not, has written in or below `directory`."""
    try:
        report = recover_report(directory)
    except (OutputError, OSError):
        return set()
    names = [*read_manifest(directory, report), REPORT_FILE_NAME] if report else []
    return {directory / name for name in names}


def is_report_intact(directory: Path) -> bool:
    """Return whether the report exists and ends with the checksum of the bytes before that entry."""
    path = directory / REPORT_FILE_NAME
    if not path.is_file():
        return False
    content = path.read_bytes()
    body_length = len(content) - len(_format_ending(hashlib.sha256().hexdigest()))
    return content[body_length:] == _format_ending(hashlib.sha256(content[:body_length]).hexdigest())


def write_report(directory: Path, entries: Mapping[str, Any]) -> None:
    """Write the report and its copy atomically. An iterator is streamed as a list, one item per line."""
    staging_directory = directory / STATE_DIRECTORY_NAME
    digest = hashlib.sha256()
    with write_atomically(
        directory / REPORT_FILE_NAME, staging_directory=staging_directory
    ) as temporary_path:
        with temporary_path.open("wb") as file:
            for text in _encode_entries({**VERSION_ENTRIES, **entries}):
                file.write(text.encode())
                digest.update(text.encode())
            file.write(_format_ending(digest.hexdigest()))
            file.flush()
            os.fsync(file.fileno())  # A run cannot resume without its report.
        with write_atomically(directory / REPORT_COPY_NAME) as copy_path:
            shutil.copyfile(temporary_path, copy_path)


def _encode_entries(entries: Mapping[str, Any]) -> Generator[str]:
    yield "{"
    for key, value in entries.items():
        yield f"\n  {json.dumps(key)}: "
        if isinstance(value, Iterator):
            yield from _encode_collection("[", map(json.dumps, value), "]")
        elif isinstance(value, StreamedObject):
            members = (f"{json.dumps(name)}: {json.dumps(member)}" for name, member in value.pairs)
            yield from _encode_collection("{", members, "}")
        else:
            yield json.dumps(value)
        yield ","


def _encode_collection(opening: str, lines: Iterable[str], closing: str) -> Generator[str]:
    yield opening
    separator = ""
    for line in lines:
        yield f"{separator}\n    {line}"
        separator = ","
    yield f"\n  {closing}"


def _format_ending(checksum: str) -> bytes:
    return f'\n  "{CHECKSUM_KEY}": "{checksum}"\n}}\n'.encode()
