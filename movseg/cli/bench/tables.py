"""Table formatting for the benchmark commands. Rich is imported on first use."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.table import Table

    from movseg.benchmarks.sequences import BenchmarkResult

CONSOLE_WIDTH = 120
"""Fixed, so that a narrow terminal wraps lines instead of truncating numbers."""
SCORE_HEADERS = {
    "j_mean": "J\nmean",
    "j_recall": "J\nrecall",
    "j_decay": "J\ndecay",
    "f_mean": "F\nmean",
    "f_recall": "F\nrecall",
    "f_decay": "F\ndecay",
    "f_measure": "F",
    "extracted_objects": "objects\nextracted",
    "idf1": "IDF1",
    "mota": "MOTA",
    "id_switches": "id\nswitches",
    "true_ids": "true\nids",
}


def create_table(label_header: str, *value_headers: str) -> "Table":
    """Return an empty table with a left-aligned label column and right-aligned value columns."""
    from rich import box
    from rich.table import Column, Table

    columns = (Column(header, justify="right") for header in value_headers)
    return Table(label_header, *columns, box=box.HORIZONTALS, show_edge=False, collapse_padding=True)


def format_scores(values: Iterable[float]) -> list[str]:
    """Format ints exactly, and floats with two decimals."""
    return [str(value) if isinstance(value, int) else f"{value:z.2f}" for value in values]


def print_blocks(*blocks: "Table | str") -> None:
    """Print tables and lines of plain text to stdout."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False, width=CONSOLE_WIDTH)
    for block in blocks:
        console.print(block)


def print_benchmark_result(result: "BenchmarkResult") -> None:
    """Print one row per sequence, one per category if there are several, and the overall scores."""
    overall = result.overall
    shows_annotated_count = "labelled_frames" in result.result_format.statistic_keys
    headers = ["labeled\nframes"] if shows_annotated_count else []
    headers += [SCORE_HEADERS.get(key, key) for key in overall.scores]
    headers += ["frames/s"] if overall.seconds else []
    table = create_table(result.title, *headers)
    has_counts = shows_annotated_count or any(isinstance(value, int) for value in overall.scores.values())
    categories = result.categories if len(result.categories) > 1 else {}
    for section in (result.sequences, categories, {"Overall" if has_counts else "Mean": overall}):
        table.add_section()
        for name, row in section.items():
            cells = [str(row.annotated_frame_count)] if shows_annotated_count else []
            cells += format_scores(row.scores.values())
            cells += [f"{row.frames_per_second:.1f}"] if row.frames_per_second else []
            table.add_row(name, *cells, style="bold" if row is overall else None)
    if published_scores := result.metadata.get("paper"):
        table.add_row("Paper (LSMO)", *(f"{value:.1f} " for value in published_scores.values()))
    print_blocks(table)
