"""`summary.csv`: one row for each clip of a batch, and for each skipped file."""

import csv
import io
import json
import os
import re
import time
from contextlib import suppress
from itertools import product
from pathlib import Path
from threading import Lock

from filelock import FileLock

from movseg.categories import CATEGORIES
from movseg.errors import MovsegError, OutputError, translate_os_errors
from movseg.jobs.discovery import BatchPlan
from movseg.jobs.layout import SUMMARY_FILE_NAME
from movseg.jobs.task import ClipResult
from movseg.storage.conflicts import make_unmanaged_file_error, reject_non_directory
from movseg.storage.manifest import STATE_DIRECTORY_NAME
from movseg.storage.output_file import write_with_backup
from movseg.storage.report import REPORT_FILE_NAME, recover_report

COLUMNS = (
    "input",
    "status",
    "has_motion",
    "frames",
    "frames_with_motion",
    "mean_moving_share",
    "peak_moving_share",
    "labels",
    "results",
    "problem",
)
KEY_COLUMNS = ("input", "status", "results")
FINISHED_STATUSES = ("done", "damaged")
DELIMITERS = ",;\t"
MAX_WRITE_TIME_FRACTION = 0.02
"""The file is rewritten after each clip, unless that would take more than this fraction of the time."""

# The start of a cell for any spreadsheet: some split at semicolons or tabs, and trim spaces and quotes.
_FORMULA_START = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@])|^(?=[\t\r'])""")

SummaryRow = dict[str, str]


class BatchSummary:
    """Merges a batch's rows into the file, which other batches may write at the same time. Thread-safe.

    Columns that the user added are kept, and an edited file is backed up before it is rewritten.

    Raises:
        OutputError: If `summary.csv` exists and movseg did not write it.
    """

    def __init__(self, plan: BatchPlan) -> None:
        self._plan = plan
        self._path = plan.output_root / SUMMARY_FILE_NAME
        self._checksum_path = plan.output_root / STATE_DIRECTORY_NAME / "summary-checksum"
        self._results: dict[Path, ClipResult | MovsegError] = {}
        self._lock = Lock()
        self._next_write_time = 0.0
        self._has_written = False
        self._result_columns = {*COLUMNS, *CATEGORIES}
        reject_non_directory(plan.output_root)
        with translate_os_errors(OutputError, self._path):
            self._read_rows()

    def add_result(self, input_path: Path, result: ClipResult | MovsegError) -> None:
        """Record a clip's result, and update the file so that it survives SIGKILL."""
        with self._lock:
            if input_path in self._results:
                return
            self._results[input_path] = result
            self._result_columns.update(_get_result_cells(input_path, result))
        start_time = time.monotonic()
        if start_time >= self._next_write_time:
            with suppress(OutputError):  # The final write reports it.
                self.write_rows()
            self._next_write_time = start_time + (time.monotonic() - start_time) / MAX_WRITE_TIME_FRACTION

    def close(self) -> None:
        """Write the final rows, unless the batch failed before it started."""
        if self._has_written:
            self.write_rows(is_final=True)

    def write_rows(self, *, is_final: bool = False) -> None:
        """Write this batch's rows, and keep the rows of other batches whose results still exist.

        Args:
            is_final: Also check the earlier rows of the clips that have no result, which reads their reports.
        """
        with self._lock, translate_os_errors(OutputError, self._path):
            self._checksum_path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._checksum_path.with_name("summary-lock")):
                rows = self._merge_rows(self._read_rows(), is_final)
                extra_columns = {key for row in rows for key in row} - {*COLUMNS, *CATEGORIES}
                categories = [name for name in CATEGORIES if any(name in row for row in rows)]
                text = io.StringIO(newline="")
                writer = csv.DictWriter(text, [*COLUMNS, *categories, *sorted(extra_columns)])
                writer.writeheader()
                writer.writerows(sorted(rows, key=lambda row: row["input"]))
                write_with_backup(self._path, text.getvalue().encode(), self._checksum_path)
            self._has_written = True

    def _merge_rows(self, earlier_rows: list[SummaryRow], is_final: bool) -> list[SummaryRow]:
        rows_by_key = {row["results"] or (row["input"],): row for row in earlier_rows}
        rows = []
        for input_path, directory in self._plan.output_directories.items():
            row = self._build_row(input_path, directory)
            earlier_row = rows_by_key.pop(row["results"], {})
            result = self._results.get(input_path)
            if (
                earlier_row.get("status") in FINISHED_STATUSES
                and (
                    result is None or isinstance(result, OutputError)
                )  # Rejected, or locked by another batch.
                and (not is_final or _is_run_complete(directory))
            ):
                rows.append(earlier_row | {"input": row["input"]})
            else:
                user_cells = {
                    key: cell for key, cell in earlier_row.items() if key not in self._result_columns
                }
                rows.append(row | user_cells | _get_result_cells(input_path, result))
        for path, reason in self._plan.skipped_paths.items():
            row = self._build_row(path, None) | {"status": "skipped", "problem": escape_csv_formula(reason)}
            rows.append(rows_by_key.pop((row["input"],), {}) | row)
        return rows + [row for row in rows_by_key.values() if self._has_results(row)]

    def _build_row(self, input_path: Path, directory: Path | None) -> SummaryRow:
        results = directory.relative_to(self._plan.output_root).as_posix() if directory else ""
        return {
            **dict.fromkeys(COLUMNS, ""),
            "input": escape_csv_formula(self._plan.get_relative_name(input_path)),
            "results": escape_csv_formula(results),
        }

    def _has_results(self, row: SummaryRow) -> bool:
        report_path = self._plan.output_root / row["results"].removeprefix("'") / REPORT_FILE_NAME
        return bool(row["results"]) and os.path.exists(report_path)  # noqa: PTH110

    def _read_rows(self) -> list[SummaryRow]:
        if not os.path.lexists(self._path):
            return []
        if self._path.is_symlink() or not self._path.is_file():
            raise make_unmanaged_file_error(self._path)
        content = self._path.read_bytes()
        rows = parse_summary(content.decode(json.detect_encoding(content), errors="replace"))
        if rows is None and not self._checksum_path.exists():
            raise make_unmanaged_file_error(self._path)
        return rows or []


def parse_summary(text: str) -> list[SummaryRow] | None:
    """Return the rows of a summary as a spreadsheet program may have saved it, or None if it is not one."""
    for delimiter, skips_spaces in product(DELIMITERS, (False, True)):
        with suppress(csv.Error):
            lines = csv.reader(
                io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=skips_spaces
            )
            for cells in lines:  # A title or a `sep=` line may precede the header.
                header = [
                    cell.rstrip().lower() if cell.rstrip().lower() in COLUMNS else cell for cell in cells
                ]
                if set(KEY_COLUMNS) <= set(header):
                    rows = [
                        {name: cell for name, cell in zip(header, cells, strict=False) if name}
                        for cells in lines
                    ]
                    complete_rows = (row for row in rows if row.keys() >= set(KEY_COLUMNS) and row["input"])
                    return [row | {"status": row["status"].strip().lower()} for row in complete_rows]
    return None


def escape_csv_formula(cell: str) -> str:
    """Insert an apostrophe before any text that a spreadsheet program would evaluate as a formula."""
    return _FORMULA_START.sub("'", cell.encode(errors="backslashreplace").decode())


def _get_result_cells(input_path: Path, result: ClipResult | MovsegError | None) -> SummaryRow:
    if result is None:
        return {"status": "waiting"}
    if isinstance(result, MovsegError):
        problem = result.reason if result.path == input_path else str(result)
        return {"status": "failed", "problem": escape_csv_formula(problem)}
    return {
        "status": "damaged" if result.decode_errors else "done",
        "problem": escape_csv_formula("; ".join([*result.decode_errors, *result.warnings])),
        **result.to_summary_cells(),
    }


def _is_run_complete(directory: Path) -> bool:
    try:
        return recover_report(directory).get("complete") is True
    except (OutputError, OSError):
        return False
