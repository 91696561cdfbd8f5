"""`movseg bench scan`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from movseg.cli.bench.tables import create_table, format_scores, print_blocks
from movseg.cli.options import WeightsOption

COLUMN_HEADERS = {
    "seconds": "scan\nseconds",
    "decode_seconds": "decoding\nseconds",
    "dvr_scan_seconds": "DVR-Scan\nseconds",
    "event_count": "scan\nevents",
    "dvr_scan_event_count": "DVR-Scan\nevents",
    "reference_count": "segment\nevents",
    "matched_count": "found",
    "aligned_count": "within\n0.5 s",
    "extra_count": "extra",
}


def run_scan_benchmark(
    video_paths: Annotated[
        list[Path] | None, Argument(metavar="VIDEO", help="Videos in which something may move.")
    ] = None,
    empty_paths: Annotated[
        list[Path] | None,
        Option("--empty", metavar="VIDEO", help="A video in which every event is false. Repeatable."),
    ] = None,
    duts_root: Annotated[
        Path | None,
        Option("--duts", metavar="DIR", help="Also generate clips of rain, water and more from DUTS-TE."),
    ] = None,
    dvr_scan_path: Annotated[
        Path | None, Option("--dvr-scan", metavar="PROGRAM", help="Also run this dvr-scan executable.")
    ] = None,
    is_speed_only: Annotated[
        bool, Option("--speed-only", help="Do not run segment, which is slow, and report no recall.")
    ] = False,
    weights: WeightsOption = None,
) -> dict[str, Any]:
    """Compare `movseg scan` with `segment --export events` for recall, and with DVR-Scan for speed.

    \b
    Examples:
      movseg bench scan road.mp4 --empty room.mp4 --dvr-scan dvr-env/bin/dvr-scan
      movseg bench scan --duts DUTS --json scan.json
    """
    if not (video_paths or empty_paths or duts_root):
        raise BadParameter("expected a video, --empty or --duts, got none", param_hint="VIDEO")
    from movseg.benchmarks.scan.benchmark import BenchmarkVideo, run_scan_comparison

    videos = [
        BenchmarkVideo(path, str(Path(*path.parts[-2:])), is_empty)
        for paths, is_empty in ((video_paths, False), (empty_paths, True))
        for path in paths or ()
    ]
    results = run_scan_comparison(
        videos,
        duts_root=duts_root,
        dvr_scan_path=dvr_scan_path,
        measures_recall=not is_speed_only,
        weights_path=weights,
        on_step=lambda description: typer.echo(f"{description}...", err=True),
    )
    _print_results(results["videos"], results["totals"])
    return results


def _print_results(rows: list[dict[str, Any]], totals: dict[str, int]) -> None:
    keys = [key for key in COLUMN_HEADERS if any(key in row for row in rows)]
    table = create_table("Video", *(COLUMN_HEADERS[key] for key in keys))
    for row in rows:
        table.add_row(row["name"], *(format_scores([row[key]])[0] if key in row else "" for key in keys))
    lines = []
    if "reference_count" in keys:
        lines.append(
            f"Found {totals['matched_count']} of segment's {totals['reference_count']} events, "
            f"{totals['aligned_count']} with both boundaries within 0.5 s, and {totals['extra_count']} more"
        )
    if any(row["is_empty"] for row in rows):
        lines.append(f"False events in the empty videos: {totals['false_event_count']}")
        if "dvr_scan_false_event_count" in totals:
            lines[-1] += f", DVR-Scan {totals['dvr_scan_false_event_count']}"
    print_blocks(table, *lines)
