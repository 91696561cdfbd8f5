"""The JSON results file of a benchmark."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from movseg._version import __version__
from movseg.storage.output_file import OutputFileType

FORMAT_VERSION = 1
NAME_KEY = "movseg_benchmark"
RESULTS_FILE_TYPE = OutputFileType(
    "a benchmark results file", lambda document: isinstance(document, dict) and NAME_KEY in document
)


def validate_results_path(path: Path) -> None:
    """Raise `OutputError` if `path` is not writable, or holds anything but benchmark results."""
    RESULTS_FILE_TYPE.validate_path(path)


def write_results_json(path: Path, benchmark_name: str, results: Mapping[str, Any]) -> None:
    """Write a header and `results` atomically. Entries of `results` override those of the header."""
    header = {NAME_KEY: benchmark_name, "format_version": FORMAT_VERSION, "movseg_version": __version__}
    RESULTS_FILE_TYPE.write_text(path, json.dumps({**header, **results}, indent=2) + "\n")
