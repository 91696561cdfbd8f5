"""Backups of files that a user edited and that a run must replace."""

import logging
import shutil
from datetime import datetime
from itertools import count
from pathlib import Path

BACKUP_DIRECTORY_NAME = "movseg-backup"

logger = logging.getLogger(__name__)


class BackupDirectory:
    """`movseg-backup/TIME/` in the directory `root`. It is created, and logged, for the first file."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._path: Path | None = None

    def move_file(self, name: str) -> None:
        """Move the file `name`, relative to the root, to the same relative path in the backup."""
        (self._root / name).rename(self._reserve_path(name))

    def copy_file(self, name: str) -> None:
        """Like `move_file`, for a file that the caller then replaces atomically."""
        shutil.copy2(self._root / name, self._reserve_path(name))

    def _reserve_path(self, name: str) -> Path:
        if self._path is None or (self._path / name).exists():
            self._path = self._create_directory()
            logger.warning(f"{self._root}: files that may have been edited are backed up in {self._path}")
        target_path = self._path / name
        target_path.parent.mkdir(parents=True, exist_ok=True)
        return target_path

    def _create_directory(self) -> Path:
        timestamp = datetime.now().strftime("%Y-%m-%d-%H%M%S")
        attempts = count(2)
        path = self._root / BACKUP_DIRECTORY_NAME / timestamp
        path.parent.mkdir(exist_ok=True)
        while True:
            try:
                path.mkdir()
            except FileExistsError:
                path = path.with_name(f"{timestamp}-{next(attempts)}")
            else:
                return path
