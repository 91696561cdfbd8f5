"""Content hashes that identify inputs, weights and configurations."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from movseg.errors import InputError, translate_os_errors

MEBIBYTE = 1 << 20
MAX_HASHED_MEBIBYTES = 128


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_config(value: object, length: int = 12) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `repr(value)`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:length]


def _list_visible_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith(".") and not path.is_dir())


def compute_input_fingerprint(
    path: Path, list_files: Callable[[Path], Iterable[Path]] = _list_visible_files
) -> str:
    """Hash an input independently of its location.

    Size and modification time replace content that would be slow to read: everything after the first
    `MAX_HASHED_MEBIBYTES` of a file, and the files of a directory.

    Args:
        path: Input file or directory.
        list_files: Returns the files of a directory that belong to the input, in order.

    Raises:
        InputError: If `path` is unreadable.
    """
    digest = hashlib.sha256()
    with translate_os_errors(InputError, path):
        if path.is_dir():
            for file_path in list_files(path):
                digest.update(os.fsencode(file_path.name))
                if file_path.exists():
                    digest.update(_encode_size_and_mtime(file_path))
        else:
            with path.open("rb") as file:
                for _ in range(MAX_HASHED_MEBIBYTES):
                    digest.update(file.read(MEBIBYTE))
                if file.read(1):
                    digest.update(_encode_size_and_mtime(path))
    return digest.hexdigest()


class InputWatcher:
    """Detects that an input file is replaced or modified while a run reads it.

    Attributes:
        fingerprint: `compute_input_fingerprint` at construction, with the same arguments.
    """

    def __init__(
        self, path: Path, list_files: Callable[[Path], Iterable[Path]] = _list_visible_files
    ) -> None:
        self._path = path
        self._signature = self._read_signature()
        self.fingerprint = compute_input_fingerprint(path, list_files)

    def verify_unchanged(self) -> None:
        """Raise `InputError` if the file's content has changed. It usually costs one `stat`."""
        signature = self._read_signature()
        if signature != self._signature and compute_input_fingerprint(self._path) != self.fingerprint:
            raise InputError("file changed while it was being read", path=self._path)
        self._signature = signature

    def _read_signature(self) -> tuple[int, ...]:
        with translate_os_errors(InputError, self._path):
            status = self._path.stat()
        # A directory's images are listed once, so images that are added later do no harm.
        return () if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_size, status.st_mtime_ns)


def _encode_size_and_mtime(path: Path) -> bytes:
    status = path.stat()
    return f"/{status.st_size}/{status.st_mtime_ns}/".encode()
