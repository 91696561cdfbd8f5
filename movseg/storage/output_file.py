"""Atomic file writes, and outputs that consist of a single JSON file."""

import json
import logging
import os
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4

from platformdirs import user_cache_path

from movseg.errors import OutputError, translate_os_errors
from movseg.storage.backup import BackupDirectory
from movseg.storage.hashing import compute_file_sha256, hash_config
from movseg.storage.manifest import is_file_edited

PARTIAL_SUFFIX = ".part"

logger = logging.getLogger(__name__)


@contextmanager
def reserve_temporary_path(directory: Path) -> Generator[Path]:
    """Yield an unused hidden path in `directory`, and remove any file at that path afterwards."""
    path = directory / f".{uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path, *, staging_directory: Path | None = None) -> Generator[Path]:
    """Yield an unused temporary path, and rename it to `path` if the block succeeds.

    Args:
        path: Final path of the file.
        staging_directory: Directory for the temporary file, on the same file system as `path`. Defaults
            to the parent of `path`.
    """
    with reserve_temporary_path(staging_directory or path.parent) as temporary_path:
        yield temporary_path
        temporary_path.replace(path)


def write_with_backup(path: Path, content: bytes, checksum_path: Path) -> None:
    """Write a file that belongs to no report, atomically and without destroying an edit.

    An edited file is kept if `content` is what was last written to it, and is backed up otherwise.

    Args:
        checksum_path: Records what was last written. Without it, an existing file counts as edited.
    """
    last_checksum = checksum_path.read_text() if checksum_path.is_file() else None
    with reserve_temporary_path(path.parent) as temporary_path:
        temporary_path.write_bytes(content)
        checksum = compute_file_sha256(temporary_path)
        if path.exists() and is_file_edited(path, last_checksum) and path.read_bytes() != content:
            if checksum == last_checksum:
                logger.warning(f"{path}: kept, because it was edited and the results are unchanged")
                return
            BackupDirectory(path.parent).copy_file(path.name)
        temporary_path.replace(path)
    with suppress(OSError):  # Without the checksum, the next write merely makes a backup.
        checksum_path.parent.mkdir(parents=True, exist_ok=True)
        checksum_path.write_text(checksum)


@dataclass(frozen=True)
class OutputFileType:
    """A type of JSON output file, which may replace only an empty file or a file of the same type.

    Attributes:
        description: Noun phrase for error messages, such as "a benchmark result file".
        is_own_document: Tests whether a parsed JSON value is of this type.
    """

    description: str
    is_own_document: Callable[[Any], bool]

    def validate_path(self, path: Path) -> None:
        """Raise `OutputError` if `write_text` would reject `path`. Call it before starting long work."""
        with translate_os_errors(OutputError, path):
            if os.path.lexists(path) and not self._is_replaceable(path):
                reason = f"path exists and is not {self.description}; move it or pass a different path"
                raise OutputError(reason, path=path)
            path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=path.parent).close()

    def write_text(self, path: Path, text: str) -> None:
        """Write `text` to `path` as UTF-8. Its checksum goes to movseg's cache, to detect edits."""
        self.validate_path(path)
        checksum_path = user_cache_path("movseg") / "checksums" / hash_config(os.path.realpath(path), 32)
        with translate_os_errors(OutputError, path):
            write_with_backup(path, text.encode(), checksum_path)

    def _is_replaceable(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        content = path.read_bytes()
        try:
            return not content or self.is_own_document(json.loads(content))
        except ValueError:
            return False
