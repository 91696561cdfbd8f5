"""CSV files whose rows depend on whole tracks, and which stay readable if a live run is killed."""

import csv
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from movseg.export.base import ExportContext

Row = Sequence[object] | Mapping[str, object]


class CsvTable:
    """Collects records in a spool file, and mirrors them to `live_file`, if any, as provisional rows."""

    def __init__(
        self,
        header: Sequence[str],
        format_record: Callable[[Any], Row],
        spool: IO[bytes],
        live_file: IO[str] | None,
    ) -> None:
        self._header = header
        self._format_record = format_record
        self._spool = spool
        self._live_file = live_file
        if live_file:
            self._write_header(live_file)
            self._committed_offset = live_file.tell()

    def add_row(self, record: Any) -> None:
        pickle.dump(record, self._spool)
        if self._live_file:
            self.set_pending_rows([record])
            self._committed_offset = self._live_file.tell()

    def set_pending_rows(self, records: Iterable[Any]) -> None:
        """In a live run, show unfinished records at the end of the file, until the next call."""
        if self._live_file:
            self._live_file.seek(self._committed_offset)
            self._write_records(self._live_file, records)
            self._live_file.truncate()

    def write_final_rows(self, file: IO[str]) -> None:
        self._write_header(file)
        self._write_records(file, self._read_spool())

    def _write_header(self, file: IO[str]) -> None:
        if self._header:
            csv.writer(file, lineterminator="\n").writerow(self._header)

    def _write_records(self, file: IO[str], records: Iterable[Any]) -> None:
        csv.writer(file, lineterminator="\n").writerows(
            [row[column] for column in self._header] if isinstance(row, Mapping) else row
            for row in map(self._format_record, records)
        )

    def _read_spool(self) -> Iterator[Any]:
        end_offset = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end_offset:
            yield pickle.load(self._spool)


@contextmanager
def open_csv_table(
    context: ExportContext,
    name: str,
    header: Sequence[str],
    format_record: Callable[[Any], Row] = lambda row: row,
) -> Generator[CsvTable]:
    """Yield a table that becomes the file `name` when the block succeeds.

    Args:
        context: Provides the output directory.
        name: The file's name.
        header: The column names, or an empty sequence for a file without a header.
        format_record: Converts a record to its row. It runs at the end, when categories and labels are final.
    """
    with TemporaryFile(dir=context.output.path) as spool:
        with ExitStack() as stack:
            live_file = None
            if context.is_live:
                live_path = stack.enter_context(context.output.create_file(name, in_place=True))
                live_file = stack.enter_context(live_path.open("w", newline="", encoding="utf-8"))
            table = CsvTable(header, format_record, spool, live_file)
            yield table
        with context.output.create_file(name) as path, path.open("w", newline="", encoding="utf-8") as file:
            table.write_final_rows(file)
