"""Scans videos, stills and directory trees into output directories."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from movseg.errors import InputError, MovsegError, SetupError, translate_os_errors
from movseg.export.clips import get_clip_name
from movseg.image.listing import list_image_files
from movseg.jobs.batch import run_batch
from movseg.jobs.discovery import BatchPlan, plan_batch
from movseg.jobs.task import SegmenterGetter
from movseg.networks.weights import DEFAULT_WEIGHTS_PATH
from movseg.progress import NO_PROGRESS, ProgressCallback, ProgressCallbacks
from movseg.scanning.clip_result import ScannedInput, ScanResult
from movseg.scanning.event_exports import EXPORT_GLOBS, write_event_exports
from movseg.scanning.journal import ScanJournal, read_scan_result
from movseg.scanning.layout import THUMBNAIL_GLOB
from movseg.scanning.options import DEFAULT_SCAN_OPTIONS, ScanOptions
from movseg.scanning.overview import OverviewWriter
from movseg.scanning.scanners import open_scanner
from movseg.scanning.tables import EVENTS_FILE_NAME, format_events_csv
from movseg.segmentation.settings import Settings
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import compute_file_sha256, compute_input_fingerprint


class ScanJob:
    """Scans one input. The constructor validates it and the directory, and writes nothing.

    Args:
        input_path: A video, a directory of stills or one still.
        output_directory: Directory for `events.csv`, the thumbnails, the exports and the report.
        settings: The settings of the segmenter that `run` will get.
        options: What counts as an event, and the exports.
        overwrite: Whether to replace the results of an earlier run.
        other_inputs: Further paths that the job must not replace.

    Raises:
        InputError: If the input is unreadable, or a zone exceeds a video's frames.
        OutputError: If the directory holds a different run, or an unmanaged file with an output's name.
    """

    def __init__(
        self,
        input_path: Path,
        output_directory: Path,
        *,
        settings: Settings,
        options: ScanOptions = DEFAULT_SCAN_OPTIONS,
        overwrite: bool = False,
        other_inputs: Sequence[Path] = (),
    ) -> None:
        self._scanner = open_scanner(input_path, options, settings.threads)
        self._options = options
        self._fingerprint = compute_input_fingerprint(input_path, list_image_files)
        self._spec = build_directory_spec(
            output_directory,
            {"command": "scan", "input_fingerprint": self._fingerprint},
            settings,
            options,
            input_paths=[input_path, *other_inputs],
            overwrite=overwrite,
        )
        self._spec.validate_directory()
        self.expected_frame_count = self._scanner.expected_frame_count

    def run(self, get_segmenter: SegmenterGetter, on_progress: ProgressCallback = lambda: None) -> ScanResult:
        """Write whatever the output directory lacks. `on_progress` is called once per frame or still."""
        with self._spec.acquire_directory() as directory:
            report = directory.completed_report
            if report is None:
                journal = ScanJournal(directory, self._scanner)
                checkpoints = self._scanner.iter_checkpoints(
                    get_segmenter,
                    on_progress,
                    start_index=journal.next_index,
                    event_count=len(journal.events),
                )
                with closing(checkpoints):
                    for checkpoint in checkpoints:
                        journal.record_checkpoint(checkpoint)
                directory.write_bytes(EVENTS_FILE_NAME, format_events_csv(journal.events).encode())
                report = journal.to_report_entries()
                directory.mark_complete(report)
            result = read_scan_result(report, self._scanner, directory, self._fingerprint)
            export_errors = write_event_exports(
                directory, self._scanner, result.events, self._options, get_segmenter
            )
            has_clips = all(directory.has_file(get_clip_name(event.id)) for event in result.events)
        return replace(result, has_clips=has_clips, decode_errors=result.decode_errors + export_errors)


def build_directory_spec(
    output_directory: Path,
    input_config: dict[str, Any],
    settings: Settings,
    options: ScanOptions,
    *,
    input_paths: Sequence[Path],
    overwrite: bool,
) -> OutputDirectorySpec:
    """Describe a scan without loading the model. `input_config` holds the entries that identify its input."""
    weights_path = settings.weights or DEFAULT_WEIGHTS_PATH
    with translate_os_errors(SetupError, weights_path):
        weights_sha256 = compute_file_sha256(weights_path)
    run_config = {
        **input_config,
        **options.to_report_entries(),
        "settings": {"preset": settings.preset},
        "threshold": settings.threshold,
        "custom_weights_sha256": weights_sha256 if settings.weights else None,
    }
    export_globs = [EXPORT_GLOBS[name] for name in options.export_names if name in EXPORT_GLOBS]
    return OutputDirectorySpec(
        output_directory,
        run_config,
        input_paths=input_paths,
        overwrite=overwrite,
        output_globs=[EVENTS_FILE_NAME, THUMBNAIL_GLOB, *export_globs],
        model_config={"weights_sha256": weights_sha256},
    )


def scan_files(
    input_paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    options: ScanOptions = DEFAULT_SCAN_OPTIONS,
    *,
    overwrite: bool = False,
    cluster_address: str | None = None,
    callbacks: ProgressCallbacks = NO_PROGRESS,
) -> Generator[ScanResult | MovsegError]:
    """Yield each input's result or error in order, and then write the files that cover all of them."""
    plan = plan_batch(input_paths, output_directory, include_stills=True)
    overview = OverviewWriter(output_directory, options)
    job_factory = partial(ScanJob, options=options, overwrite=overwrite)
    results = run_batch(plan, job_factory, settings, cluster_address=cluster_address, callbacks=callbacks)
    scanned_inputs = []
    try:
        with closing(results):
            for result, path in zip(results, plan.output_directories, strict=True):
                scanned_inputs.append(ScannedInput(_get_input_name(plan, path), path, result))
                yield result
    finally:
        if any(isinstance(scanned_input.result, ScanResult) for scanned_input in scanned_inputs):
            skipped_inputs = [
                ScannedInput(plan.get_relative_name(path), path, InputError(f"skipped: {reason}", path=path))
                for path, reason in plan.skipped_paths.items()
            ]
            overview.write_files(scanned_inputs + skipped_inputs)


def _get_input_name(plan: BatchPlan, path: Path) -> str:
    return "." if plan.is_single_clip and path.is_dir() else plan.get_relative_name(path)
