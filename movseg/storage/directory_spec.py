"""Decides whether a run may start in, resume or extend an output directory, and locks it.

spec = OutputDirectorySpec(path, {"command": "flow", ...}, [video_path], is_output_name)
spec.validate_directory()  # Optional: fails early and writes nothing.
with spec.acquire_directory() as directory:
    if not directory.completed_report:
        if not directory.has_file("00000.flo"):
            directory.write_bytes("00000.flo", data)
        with directory.create_file("flow.mp4") as temporary_path: ...
        directory.mark_complete({"losses": []})
"""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from movseg.errors import OutputError, translate_os_errors
from movseg.storage.conflicts import (
    find_changed_keys,
    make_different_run_error,
    make_unmanaged_file_error,
    reject_non_directory,
    validate_parent_directories,
)
from movseg.storage.input_location import hash_input_location, read_input_location, write_input_location
from movseg.storage.manifest import (
    JOURNAL_NAME,
    STATE_DIRECTORY_NAME,
    read_manifest,
    select_existing_files,
)
from movseg.storage.output_directory import DirectoryState, OutputDirectory
from movseg.storage.output_file import PARTIAL_SUFFIX
from movseg.storage.report import (
    REPORT_FILE_NAME,
    VERSION_ENTRIES,
    recover_report,
)


@dataclass(frozen=True)
class OutputDirectorySpec:
    """Describes a run and the directory that it will write.

    Attributes:
        path: The output directory.
        run_config: JSON values that determine the results. They head the report, and equal values
            identify the same run.
        input_paths: Files and directories that the run must not replace.
        is_output_name: Tests whether the run may write a top-level name, so that a conflict fails early.
        overwrite: Whether to remove the files of a different run, or of this run if it had completed.
        output_globs: Like `is_output_name`, for any depth. Only the last component may have a wildcard.
        model_config: Like `run_config`, but a complete run is accepted with other values, as it is with
            another movseg version. An incomplete run is not, so that it never mixes two models.
        description: Further entries for the report of an incomplete run. They are not compared.
        is_incremental: Whether a complete run stays complete when files are missing, because the caller
            can derive them from the others.
        restart_on_input_change: Act as with `overwrite` if only `input_fingerprint` differs in `run_config`.
        signature_names: Files that together identify the command's results when their report is lost.
    """

    path: Path
    run_config: Mapping[str, Any]
    input_paths: Sequence[Path] = ()
    is_output_name: Callable[[str], object] = lambda name: False
    overwrite: bool = False
    output_globs: Sequence[str] = ()
    model_config: Mapping[str, Any] = field(default_factory=dict)
    description: Mapping[str, Any] = field(default_factory=dict)
    is_incremental: bool = False
    restart_on_input_change: bool = False
    signature_names: Sequence[str] = ()

    def validate_directory(self) -> DirectoryState:
        """Raise `OutputError` if `acquire_directory` would. The configurations may still lack entries."""
        with translate_os_errors(OutputError, self.path):
            return self._inspect_directory()

    @contextmanager
    def acquire_directory(self) -> Generator[OutputDirectory]:
        """Lock the directory for this run, and resume the run if it was started earlier.

        Raises:
            OutputError: If the directory is rejected or locked, or the block raises an `OSError`.
        """
        state_directory = self.path / STATE_DIRECTORY_NAME
        if not os.path.isdir(state_directory) or state_directory.is_symlink():  # noqa: PTH112
            self.validate_directory()  # A rejected directory must not gain a state directory.
        with translate_os_errors(OutputError, self.path):
            state_directory.mkdir(parents=True, exist_ok=True)
            with self._lock_directory():
                state = self._inspect_directory()
                for partial_path in state_directory.glob(f".*{PARTIAL_SUFFIX}"):
                    partial_path.unlink()
                initial_entries = {
                    **self.run_config,
                    **self.model_config,
                    "complete": False,
                    **self.description,
                }
                directory = OutputDirectory(self.path, state, initial_entries)
                if self.input_paths:
                    write_input_location(self.path, self.input_paths[0])
                yield directory

    @contextmanager
    def _lock_directory(self) -> Generator[None]:
        try:
            lock = FileLock(self.path / STATE_DIRECTORY_NAME / "lock").acquire(blocking=False)
        except Timeout:
            raise OutputError("another movseg run is writing to this directory", path=self.path) from None
        with lock:
            yield

    def _inspect_directory(self) -> DirectoryState:
        if not self.path.exists():
            return DirectoryState()
        reject_non_directory(self.path)
        if (self.path / STATE_DIRECTORY_NAME).is_symlink():
            raise make_unmanaged_file_error(self.path / STATE_DIRECTORY_NAME)
        # Listed before the manifest is read, so that a concurrent run's newest file is not seen as unmanaged.
        output_names = self._list_existing_outputs()
        report = recover_report(self.path)
        manifest = select_existing_files(self.path, read_manifest(self.path, report))
        if not manifest and not os.path.lexists(self.path / REPORT_FILE_NAME):
            report = {}  # The user emptied the directory, except for the state directory.
        was_complete = report.get("complete") is True
        missing_files = [name for name in report["files"] if name not in manifest] if was_complete else []
        is_complete = was_complete and (self.is_incremental or not missing_files)
        expected_entries = {
            **self.run_config,
            **({} if is_complete else {**VERSION_ENTRIES, **self.model_config}),
        }
        changed_keys = find_changed_keys(report, expected_entries) if report else []
        unlisted_names = [name for name in output_names if name not in manifest]
        manifest.update(dict.fromkeys(unlisted_names))
        self._reject_replaced_inputs(list(manifest))
        if self.restart_on_input_change and find_changed_keys(report, self.run_config) == [
            "input_fingerprint"
        ]:
            # The same name at another location may be another recording, whose results must not be lost.
            is_same_location = read_input_location(self.path) == hash_input_location(self.input_paths[0])
            return DirectoryState(
                report, manifest if is_same_location else dict.fromkeys(manifest), must_restart=True
            )
        if changed_keys and not self.overwrite:
            raise make_different_run_error(self.path, changed_keys)
        has_lost_journal = report and not was_complete and not (self.path / JOURNAL_NAME).exists()
        if unlisted_names and not has_lost_journal:
            self._reject_unlisted_file(unlisted_names[0], is_used=bool(report) or self._has_signs_of_use())
        if self.overwrite and (was_complete or changed_keys or unlisted_names):
            return DirectoryState(report, manifest, must_restart=True)
        return DirectoryState(report, manifest, missing_files if is_complete else (), is_complete)

    def _list_existing_outputs(self) -> list[str]:
        paths = [path for path in self.path.iterdir() if self.is_output_name(path.name)]
        for glob in self.output_globs:
            validate_parent_directories(self.path, glob)
            paths += self.path.glob(glob)
        return sorted({path.relative_to(self.path).as_posix() for path in paths})

    def _has_signs_of_use(self) -> bool:
        has_signature = self.signature_names and all(
            (self.path / name).exists() for name in self.signature_names
        )
        return bool(has_signature) or (self.path / STATE_DIRECTORY_NAME).is_dir()

    def _reject_unlisted_file(self, name: str, *, is_used: bool) -> None:
        """Only in a directory that movseg has used does `overwrite` move such files to the backup."""
        if not is_used:
            raise make_unmanaged_file_error(self.path / name)
        if not self.overwrite:
            raise OutputError(
                f"path exists and is not listed in {REPORT_FILE_NAME}; move it, or pass --overwrite to move "
                "it to a backup and start again",
                path=self.path / name,
            )

    def _reject_replaced_inputs(self, names: Sequence[str]) -> None:
        root = self.path.resolve()
        written_directories = {root, *((root / glob).parent for glob in self.output_globs)}
        for input_path in self.input_paths:
            real_path = Path(os.path.realpath(input_path))
            if real_path in written_directories or _contains_any_file(root, real_path, names):
                reason = "the output would replace this input; pass a different --output directory"
                raise OutputError(reason, path=input_path)


def _contains_any_file(root: Path, path: Path, names: Sequence[str]) -> bool:
    if not path.is_relative_to(root):
        return False
    relative_name = path.relative_to(root).as_posix()
    return any(name == relative_name or name.startswith(f"{relative_name}/") for name in names)
