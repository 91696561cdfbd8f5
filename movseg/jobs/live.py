"""Segments a live source into an output directory."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryFile

from movseg.errors import InputError
from movseg.export.base import ExportContext
from movseg.export.options import DEFAULT_EXPORT_OPTIONS, ExportOptions
from movseg.jobs.live_queue import open_live_queue
from movseg.jobs.outputs import (
    FrameStatistics,
    JobResult,
    build_job_result,
    build_mask_name_test,
    create_classifier,
    run_exporters,
)
from movseg.progress import NO_PROGRESS, ProgressCallbacks
from movseg.segmentation import factory
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.settings import Settings
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.tracking.selection import TrackFilter
from movseg.video.frame_range import FrameRange
from movseg.video.live import open_live_source

StopHandlerRegistrar = Callable[[Callable[[], None]], AbstractContextManager[object]]
"""Takes a function that ends the run, and keeps it registered for the duration of the block."""


def segment_live(
    source_name: str,
    output_directory: Path,
    settings: Settings,
    frame_range: FrameRange,
    *,
    export_options: ExportOptions = DEFAULT_EXPORT_OPTIONS,
    track_filter: TrackFilter | None = None,
    frame_rate: Fraction | None = None,
    overwrite: bool = False,
    callbacks: ProgressCallbacks = NO_PROGRESS,
    register_stop_handler: StopHandlerRegistrar = nullcontext,
) -> JobResult:
    """Write results until the source ends or the stop handler is called.

    Args:
        source_name: A camera index, a URL, "-" for standard input, or a path.
        track_filter: Selects objects by their categories so far. What it removes is not stored.

    Raises:
        InputError: If the source fails. The outputs up to that point are complete.
    """
    source, is_recording = open_live_source(source_name, frame_rate=frame_rate)
    run_config = {
        "command": "segment --live",
        "start_time": datetime.now(UTC).isoformat(),  # Makes each run unique, so that none is resumed.
        "span": str(frame_range),
        "threshold": settings.threshold,
        **export_options.to_report_entries(),
        **(track_filter or TrackFilter()).to_report_entries(),
    }
    spec = OutputDirectorySpec(
        output_directory,
        run_config,
        input_paths=[Path(source_name)] if is_recording else [],
        is_output_name=build_mask_name_test(Path(source_name) if is_recording else None),
        overwrite=overwrite,
        output_globs=export_options.get_output_globs(),
    )
    spec.validate_directory()
    source_errors: list[InputError] = []
    queue = open_live_queue(source.frames(), frame_range, source.location, is_recording=is_recording)
    with closing(queue):
        export_options.validate_roi(source.size, source.location)
        with callbacks.track_loading():
            segmenter = factory.load_segmenter(settings)
            classifier = create_classifier(settings) if export_options.label else None
        spec = replace(spec, run_config={**run_config, **segmenter.get_run_metadata()})
        with (
            register_stop_handler(queue.stop_reading),
            spec.acquire_directory() as directory,
            callbacks.track_frames(source.name, None) as on_progress,
            TemporaryFile("w+", dir=directory.staging_directory) as spool_file,
        ):
            context = ExportContext(
                output=directory,
                source=source,
                options=export_options,
                classifier=classifier,
                selection=track_filter.select_online() if track_filter else None,
                is_live=True,
            )
            statistics = FrameStatistics(spool_file)

            def record_result(result: SegmentationResult) -> None:
                statistics.add_result(result)
                on_progress()

            results = _stop_at_input_error(queue.iter_results(segmenter.run_live), source_errors)
            run_exporters(
                context, export_options.exporter_names, results, segmenter.cpu_limiter, record_result
            )
            entries = statistics.to_report_entries(context)
            entries["losses"] += [error.reason for error in source_errors]
            lag_entries = {
                "dropped_frames": queue.dropped_frame_count,
                "peak_lag_frames": queue.peak_lag_frames,
            }
            directory.mark_complete(lag_entries | entries)
    if source_errors:
        reason = f"{source_errors[0].reason}; the results up to that point are in {output_directory}"
        raise InputError(reason, path=source.location)
    return build_job_result(source, directory.path, directory.report_entries, was_already_complete=False)


def _stop_at_input_error(
    results: Generator[SegmentationResult], source_errors: list[InputError]
) -> Generator[SegmentationResult]:
    """Live frames cannot be read again, so a source that fails must still leave complete outputs."""
    try:
        yield from results
    except InputError as error:
        source_errors.append(error)
