"""The on-disk cache of exported ONNX graphs. This module does not import torch.

Each entry is a directory named by its cache key. Its manifest lists the SHA-256 of every file.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from movseg.errors import SetupError
from movseg.networks.runtime.base import NetworkSpec
from movseg.storage.hashing import compute_file_sha256

NETWORKS_DIRECTORY = Path(__file__).parents[1]
EXPORTER_DISTRIBUTIONS = ("torch", "onnxruntime")
MANIFEST_NAME = "manifest.json"
LOCK_NAME = "export.lock"
KEY_LENGTH = 24
MAX_ENTRY_COUNT = 12
"""An export removes the least recently used entries beyond this count."""


def compute_cache_key(network: NetworkSpec, weights_sha256: str) -> str:
    """Hash everything that determines the graphs of `network`.

    That is its weights, its export options, the exporter's library versions, and the source code of
    `movseg.networks`.
    """
    parts = [weights_sha256, repr(network)]
    parts += [_get_version(name) for name in EXPORTER_DISTRIBUTIONS]
    parts += [compute_file_sha256(path) for path in sorted(NETWORKS_DIRECTORY.rglob("[!.]*.py"))]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:KEY_LENGTH]


def load_or_export(key: str, export: Callable[[Path], None]) -> list[Path]:
    """Return the verified files of a cache entry. A missing or corrupt entry is exported first.

    Concurrent threads and processes export an entry once. A failed export leaves no entry.

    Args:
        key: A result of `compute_cache_key`.
        export: Writes the entry's files to the given empty directory.

    Raises:
        SetupError: If an export is required and the cache directory is not writable.
    """
    cache_directory = user_cache_path("movseg") / "graphs"
    entry_directory = cache_directory / key
    with suppress(OSError):
        os.utime(entry_directory)  # Records the use, for eviction.
    if paths := _list_verified_files(entry_directory):
        return paths
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(cache_directory / LOCK_NAME):
            paths = _list_verified_files(entry_directory) or _write_entry(entry_directory, export)
            _evict_entries(cache_directory, entry_directory)
            return paths
    except OSError as error:
        raise SetupError(
            f"cannot write to the ONNX graph cache: {error.strerror or error}", path=cache_directory
        ) from error


@cache
def _get_version(distribution_name: str) -> str:
    return version(distribution_name)


def _list_verified_files(entry_directory: Path) -> list[Path]:
    """Return the files in the entry's manifest, or an empty list if any is missing or corrupt."""
    with suppress(OSError, ValueError):
        manifest_text = (entry_directory / MANIFEST_NAME).read_text()
        paths = _list_files(entry_directory)
        if manifest_text == _build_manifest(paths):
            return paths
    return []


def _write_entry(entry_directory: Path, export: Callable[[Path], None]) -> list[Path]:
    with TemporaryDirectory(dir=entry_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory) / "entry"
        staging_directory.mkdir()
        export(staging_directory)
        (staging_directory / MANIFEST_NAME).write_text(_build_manifest(_list_files(staging_directory)))
        with suppress(FileNotFoundError):
            shutil.rmtree(entry_directory)
        staging_directory.rename(entry_directory)
    return _list_files(entry_directory)


def _evict_entries(cache_directory: Path, current_directory: Path) -> None:
    """Remove the least recently used directories, which include those of killed exports."""
    directories = [path for path in cache_directory.iterdir() if path.is_dir() and path != current_directory]
    directories.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    for directory in directories[MAX_ENTRY_COUNT - 1 :]:
        shutil.rmtree(directory, ignore_errors=True)


def _list_files(entry_directory: Path) -> list[Path]:
    """List the exported files. Hidden files, such as those of a file manager, are ignored."""
    return sorted(path for path in entry_directory.glob("[!.]*") if path.name != MANIFEST_NAME)


def _build_manifest(paths: list[Path]) -> str:
    return json.dumps({path.name: compute_file_sha256(path) for path in paths})
