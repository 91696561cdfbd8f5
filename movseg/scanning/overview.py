"""The files that cover all inputs of a command: `index.html`, `stills.csv` and `megadetector.json`."""

import os
from collections.abc import Sequence
from pathlib import Path

from movseg.errors import OutputError, translate_os_errors
from movseg.scanning.clip_result import ScannedInput, ScanResult
from movseg.scanning.megadetector import MEGADETECTOR_FILE_NAME, format_megadetector_json
from movseg.scanning.options import ScanOptions
from movseg.scanning.review import REVIEW_PAGE_NAME, render_review_page
from movseg.scanning.tables import STILL_COLUMNS, STILLS_FILE_NAME, format_stills_csv
from movseg.storage.conflicts import make_unmanaged_file_error, reject_non_directory
from movseg.storage.manifest import STATE_DIRECTORY_NAME
from movseg.storage.output_file import write_with_backup

SIGNATURES = {
    REVIEW_PAGE_NAME: b'<meta name="generator" content="movseg scan">',
    STILLS_FILE_NAME: ",".join(STILL_COLUMNS).encode(),
    MEGADETECTOR_FILE_NAME: b'"detector": "movseg ',
}
"""What the head of each file contains if movseg wrote it."""
HEAD_BYTE_COUNT = 1024


class OverviewWriter:
    """Writes the files to the top of `output_root`. An earlier scan's files are replaced, never left stale.

    Raises:
        OutputError: If another program's file has the name of one that is requested.
    """

    def __init__(self, output_root: Path, options: ScanOptions) -> None:
        reject_non_directory(output_root)
        self._output_root = output_root
        self._requested_names = {REVIEW_PAGE_NAME}
        if "megadetector" in options.export_names:
            self._requested_names.add(MEGADETECTOR_FILE_NAME)
        for name in self._requested_names:
            self._reject_unmanaged_file(name)

    def write_files(self, scanned_inputs: Sequence[ScannedInput]) -> None:
        names = self._requested_names | set(filter(self._is_managed_file, SIGNATURES))
        if any(isinstance(item.result, ScanResult) and item.result.stills for item in scanned_inputs):
            names.add(STILLS_FILE_NAME)
        self._write_file(REVIEW_PAGE_NAME, render_review_page(scanned_inputs, self._output_root))
        if MEGADETECTOR_FILE_NAME in names:
            self._write_file(MEGADETECTOR_FILE_NAME, format_megadetector_json(scanned_inputs))
        if STILLS_FILE_NAME in names:
            self._write_file(STILLS_FILE_NAME, format_stills_csv(scanned_inputs))

    def _write_file(self, name: str, text: str) -> None:
        self._reject_unmanaged_file(name)
        path = self._output_root / name
        with translate_os_errors(OutputError, path):
            self._output_root.mkdir(parents=True, exist_ok=True)
            write_with_backup(path, text.encode(), self._get_checksum_path(name))

    def _get_checksum_path(self, name: str) -> Path:
        return self._output_root / STATE_DIRECTORY_NAME / f"{name}.sha256"

    def _reject_unmanaged_file(self, name: str) -> None:
        if os.path.lexists(self._output_root / name) and not self._is_managed_file(name):
            raise make_unmanaged_file_error(self._output_root / name)

    def _is_managed_file(self, name: str) -> bool:
        path = self._output_root / name
        with translate_os_errors(OutputError, path):
            if path.is_symlink() or not path.is_file():
                return False
            with path.open("rb") as file:
                return self._get_checksum_path(name).exists() or SIGNATURES[name] in file.read(
                    HEAD_BYTE_COUNT
                )
