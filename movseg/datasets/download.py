"""Download and extraction of dataset archives."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from movseg.errors import SetupError

CHUNK_BYTES = 1 << 20
TIMEOUT_SECONDS = 60

DownloadCallback = Callable[[int, int | None], None]
"""Receives the number of bytes received, and the Content-Length if the server sent one."""


def download_zip_directory(
    url: str, target_directory: Path, subdirectories: Iterable[str], on_progress: DownloadCallback
) -> None:
    """Download a ZIP archive and extract part of its top-level directory, atomically.

    The archive's length and each extracted file's CRC-32 are verified. The archive is then deleted.

    Args:
        target_directory: Directory to create. Its name selects the archive's top-level directory.
        subdirectories: Paths to extract, relative to the top-level directory.

    Raises:
        SetupError: If the download fails, or the archive is corrupt or lacks a subdirectory.
    """
    try:
        target_directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryFile(dir=target_directory.parent) as archive_file,
            tempfile.TemporaryDirectory(dir=target_directory.parent) as staging_directory,
        ):
            _download_to_file(url, archive_file, on_progress)
            with zipfile.ZipFile(archive_file) as archive:
                for subdirectory in subdirectories:
                    prefix = f"{target_directory.name}/{subdirectory}/"
                    member_names = [name for name in archive.namelist() if name.startswith(prefix)]
                    if not member_names:
                        raise zipfile.BadZipFile(f"the archive has no {prefix}")
                    archive.extractall(staging_directory, member_names)
            Path(staging_directory, target_directory.name).rename(target_directory)
    except (OSError, HTTPException, zipfile.BadZipFile, zlib.error) as error:
        raise SetupError(
            f"download failed ({error}); retry, or extract the archive manually and pass its directory",
            path=url,
        ) from error


def _download_to_file(url: str, file: IO[bytes], on_progress: DownloadCallback) -> None:
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        total_bytes = response.length
        while chunk := response.read(CHUNK_BYTES):
            file.write(chunk)
            on_progress(file.tell(), total_bytes)
    if total_bytes is not None and file.tell() < total_bytes:
        raise ConnectionError(f"truncated after {file.tell():,} of {total_bytes:,} bytes")
