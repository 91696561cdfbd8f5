"""Scans a live source."""

from collections.abc import Generator, Iterable
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from movseg.errors import InputError
from movseg.jobs.live import StopHandlerRegistrar
from movseg.jobs.live_queue import LiveFrameQueue, open_live_queue
from movseg.progress import NO_PROGRESS, ProgressCallbacks
from movseg.scanning.clip_result import ScannedInput, ScanResult
from movseg.scanning.job import build_directory_spec
from movseg.scanning.journal import ScanJournal, read_scan_result
from movseg.scanning.options import DEFAULT_SCAN_OPTIONS, ScanOptions
from movseg.scanning.overview import OverviewWriter
from movseg.scanning.tables import EVENTS_FILE_NAME, format_events_csv
from movseg.scanning.video import VideoScanner
from movseg.segmentation import factory
from movseg.segmentation.settings import Settings
from movseg.video.base import Source
from movseg.video.frame import Frame
from movseg.video.live import open_live_source


class LiveScanner(VideoScanner):
    """Scans the frames of `queue`. If the source fails, the scan ends and reports it as a decode error."""

    def __init__(self, source: Source, options: ScanOptions, queue: LiveFrameQueue) -> None:
        super().__init__(source, options)
        self.queue = queue
        self._source_errors: list[str] = []

    @property
    def decode_errors(self) -> list[str]:
        return self.source.losses + self._source_errors

    def read_frames(self, start_index: int) -> Generator[Frame]:
        def forward_frames(frames: Iterable[Frame]) -> Generator[Frame]:
            yield from frames

        try:
            yield from self.queue.iter_results(forward_frames)
        except InputError as error:
            self._source_errors.append(error.reason)


@contextmanager
def open_live_scanner(source_name: str | int | Path, options: ScanOptions) -> Generator[LiveScanner]:
    """Open a camera index, a URL, "-" for standard input, or a path, and read its first frame.

    Raises:
        InputError: If the source is unreadable, or a zone exceeds its frames.
        ValueError: If an export is requested, since each needs a file.
    """
    if options.export_names:
        raise ValueError(f"export {options.export_names[0]} requires a file, got a live source")
    source, is_recording = open_live_source(source_name, frame_rate=options.frame_rate)
    queue = open_live_queue(source.frames(), options.frame_range, source.location, is_recording=is_recording)
    with closing(queue):
        if not is_recording and queue.first_frame:
            elapsed_time = timedelta(seconds=queue.first_frame.time_seconds)
            source.capture_time = source.capture_time or datetime.now().astimezone() - elapsed_time
        yield LiveScanner(source, options, queue)


def scan_live(
    source_name: str,
    output_directory: Path,
    settings: Settings,
    options: ScanOptions = DEFAULT_SCAN_OPTIONS,
    *,
    overwrite: bool = False,
    callbacks: ProgressCallbacks = NO_PROGRESS,
    register_stop_handler: StopHandlerRegistrar = nullcontext,
) -> ScanResult:
    """Scan until the source ends or the stop handler is called. The outputs are updated after each event."""
    start_time = datetime.now(UTC).isoformat()  # Makes each run unique, so that none is resumed.
    recording_path = Path(source_name) if Path(source_name).is_file() else None
    spec = build_directory_spec(
        output_directory,
        {"command": "scan --live", "start_time": start_time},
        settings,
        options,
        input_paths=[recording_path] if recording_path else [],
        overwrite=overwrite,
    )
    spec.validate_directory()
    overview = OverviewWriter(output_directory, options)
    with callbacks.track_loading():
        segmenter = factory.load_segmenter(settings)
    with (
        open_live_scanner(source_name, options) as scanner,
        register_stop_handler(scanner.queue.stop_reading),
        spec.acquire_directory() as directory,
        callbacks.track_frames(scanner.source.name, None) as on_progress,
    ):
        journal = ScanJournal(directory, scanner)

        def write_outputs() -> ScanResult:
            directory.write_bytes(EVENTS_FILE_NAME, format_events_csv(journal.events).encode())
            report = {**journal.to_report_entries(), "dropped_frames": scanner.queue.dropped_frame_count}
            directory.update_report(report)
            result = read_scan_result(report, scanner, directory, start_time)
            overview.write_files([ScannedInput(scanner.source.name, recording_path, result)])
            return result

        write_outputs()
        with closing(scanner.iter_checkpoints(lambda: segmenter, on_progress)) as checkpoints:
            for checkpoint in checkpoints:
                journal.record_checkpoint(checkpoint)
                if checkpoint.event:
                    write_outputs()
        result = write_outputs()
        directory.mark_complete({})
    return result
