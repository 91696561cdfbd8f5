"""An output directory that holds the results of one run and never destroys a user's file or edit.

`report.json` describes the run and lists its files with their checksums. Until the run completes, each
file is appended to a journal before it appears, so the list survives SIGKILL. A file whose checksum
differs or is unknown counts as edited: writing it keeps the edit, and removing it moves it to a backup.
"""

import logging
import os
import shutil
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from movseg.errors import OutputError
from movseg.storage.backup import BackupDirectory
from movseg.storage.conflicts import (
    make_unmanaged_file_error,
    validate_parent_directories,
)
from movseg.storage.hashing import compute_file_sha256
from movseg.storage.manifest import (
    JOURNAL_NAME,
    STATE_DIRECTORY_NAME,
    Manifest,
    append_to_journal,
    is_file_edited,
    read_journal,
    select_existing_files,
)
from movseg.storage.output_file import reserve_temporary_path
from movseg.storage.report import (
    CHECKSUM_KEY,
    REPORT_FILE_NAME,
    StreamedObject,
    is_report_intact,
    read_report,
    recover_report,
    write_report,
)

RESUME_STATE_NAME = f"{STATE_DIRECTORY_NAME}/notes"
MAX_EDIT_WARNINGS = 5
_MANIFEST_KEYS = ("files", "file_sha256", CHECKSUM_KEY)
_STREAMED = object()
"""Replaces an iterator that has been written to the report."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DirectoryState:
    """What an output directory holds.

    Attributes:
        report: The report of the earlier run, or an empty dict.
        manifest: The earlier run's files that still exist.
        missing_files: The files that the report of a complete run lists and that no longer exist.
        is_complete: Whether the same run completed earlier, and its files are to be kept.
        must_restart: Whether the earlier run's files are to be removed.
    """

    report: dict[str, Any] = field(default_factory=dict)
    manifest: Manifest = field(default_factory=dict)
    missing_files: Sequence[str] = ()
    is_complete: bool = False
    must_restart: bool = False


class OutputDirectory:
    """A locked output directory. File names are relative to it and use forward slashes.

    `initial_entries` are the report of a run that has not completed earlier.

    Attributes:
        path: The directory.
        staging_directory: Holds temporary files, on the same file system as the outputs.
        resume_state_directory: Holds what only a resume needs. It is removed when the run completes.
        earlier_report: The report, if the same run completed earlier.
        missing_files: The files that `earlier_report` lists and that no longer exist.
        completed_report: `earlier_report`, if no file is missing.
        report_entries: The current report without its files. A list that was streamed is not in memory.
    """

    def __init__(self, path: Path, state: DirectoryState, initial_entries: Mapping[str, Any]) -> None:
        self.path = path
        self.staging_directory = path / STATE_DIRECTORY_NAME
        self.resume_state_directory = path / RESUME_STATE_NAME
        self.earlier_report = state.report if state.is_complete else None
        self.missing_files = state.missing_files
        self.completed_report = None if self.missing_files else self.earlier_report
        self._manifest = dict(state.manifest)
        self._backup = BackupDirectory(path)
        self._kept_file_count = 0
        if state.must_restart:
            self.remove_files(self.list_files())
        if state.must_restart or not state.report:
            shutil.rmtree(self.resume_state_directory, ignore_errors=True)
        if self.earlier_report is None:
            self.report_entries = dict(initial_entries)
            self._save_report()
        else:
            self.report_entries = {
                key: value for key, value in state.report.items() if key not in _MANIFEST_KEYS
            }
            if (self.path / JOURNAL_NAME).exists() or not self._is_report_readable():
                self._save_report(self.missing_files)

    def has_file(self, name: str) -> bool:
        """Return whether `name` was written before the directory was acquired or `reload_manifest` ran."""
        return name in self._manifest

    def list_files(self) -> list[str]:
        """Return the names for which `has_file` is true."""
        return list(self._manifest)

    def is_edited(self, name: str) -> bool:
        """Return whether `name`, one of `list_files`, differs from what was written or has no checksum."""
        return is_file_edited(self.path / name, self._manifest[name])

    def reload_manifest(self) -> None:
        """Make the files written since the directory was acquired visible to `has_file`."""
        self._manifest.update(read_journal(self.path))
        self._manifest = select_existing_files(self.path, self._manifest)

    @contextmanager
    def create_file(self, name: str, *, in_place: bool = False, as_edited: bool = False) -> Generator[Path]:
        """Yield a temporary path that becomes `name` if the block succeeds, unless `name` is edited.

        Args:
            in_place: Yield the final path instead, so that what was written survives a crash.
            as_edited: The content derives from an edited file: back that up, and record no checksum.
        """
        target_path = self.path / name
        if in_place:
            self._prepare_target(name, None)
            yield target_path
            self._manifest[name] = compute_file_sha256(target_path)  # The caller may replace it.
            append_to_journal(self.path, name, self._manifest[name])
            return
        with reserve_temporary_path(self.staging_directory) as temporary_path:
            try:
                yield temporary_path
            except OutputError as error:
                if error.path == temporary_path:
                    error.path = target_path
                raise
            checksum = None if as_edited else compute_file_sha256(temporary_path)
            if self.has_file(name) and target_path.exists() and self.is_edited(name):
                if not as_edited:
                    self._keep_edited_file(name, checksum)
                    return
                self._backup.copy_file(name)
            self._prepare_target(name, checksum)
            temporary_path.replace(target_path)

    def write_bytes(self, name: str, data: bytes, *, as_edited: bool = False) -> None:
        with self.create_file(name, as_edited=as_edited) as temporary_path:
            temporary_path.write_bytes(data)

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove some of `list_files`, and emptied subdirectories. Edited files go to the backup."""
        parents: set[Path] = set()
        for name in names:
            if self._manifest[name] is None or self.is_edited(name):
                self._backup.move_file(name)
            else:
                (self.path / name).unlink()
            del self._manifest[name]
            parents.update(Path(name).parents[:-1])
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):  # It holds other files.
                (self.path / parent).rmdir()

    def update_report(self, entries: Mapping[str, Any]) -> None:
        """Add or replace entries of the report, without completing the run."""
        self.reload_manifest()
        self.report_entries.update(entries)
        self._save_report(self.missing_files)

    def mark_complete(self, entries: Mapping[str, Any]) -> None:
        """Mark the run complete and add `entries` to its report. An iterator is written as a list."""
        self.missing_files = ()
        self.update_report({"complete": True, **entries})
        shutil.rmtree(self.resume_state_directory, ignore_errors=True)

    def _prepare_target(self, name: str, checksum: str | None) -> None:
        target_path = self.path / name
        validate_parent_directories(self.path, name)
        if self.has_file(name):
            self._manifest[name] = checksum
        elif os.path.lexists(target_path):
            raise make_unmanaged_file_error(target_path)
        append_to_journal(self.path, name, checksum)
        target_path.parent.mkdir(parents=True, exist_ok=True)

    def _keep_edited_file(self, name: str, checksum: str | None) -> None:
        if checksum == compute_file_sha256(self.path / name):
            self._prepare_target(name, checksum)  # It lacked only its checksum.
            return
        self._kept_file_count += 1
        if self._kept_file_count <= MAX_EDIT_WARNINGS:
            logger.warning(
                f"{self.path / name}: kept, because it may have been edited; delete it to rewrite it"
            )

    def _is_report_readable(self) -> bool:
        try:
            return bool(read_report(self.path))
        except OutputError:
            return False

    def _save_report(self, missing_files: Iterable[str] = ()) -> None:
        if (self.path / REPORT_FILE_NAME).exists() and not is_report_intact(self.path):
            self._backup.copy_file(REPORT_FILE_NAME)
        streamed_keys = [key for key, value in self.report_entries.items() if value is _STREAMED]
        if streamed_keys:
            saved_report = recover_report(self.path)
            self.report_entries.update((key, saved_report[key]) for key in streamed_keys)
        names = sorted({*self._manifest, *missing_files})
        checksums = StreamedObject((name, self._manifest[name]) for name in names if self._manifest.get(name))
        entries = {
            **_stream_record_lists(self.report_entries),
            "files": iter(names),
            "file_sha256": checksums,
        }
        write_report(self.path, entries)
        for key, value in self.report_entries.items():
            if isinstance(value, Iterator):
                self.report_entries[key] = _STREAMED
        if self.report_entries["complete"]:
            (self.path / JOURNAL_NAME).unlink(missing_ok=True)
        else:
            (self.path / JOURNAL_NAME).write_bytes(b"")  # Its absence tells that it was deleted.


def _stream_record_lists(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Restore the layout, one record per line, of lists that were parsed from a report."""
    return {
        key: iter(value) if value and isinstance(value, list) and isinstance(value[0], dict) else value
        for key, value in entries.items()
    }
