"""The exports that read a video's events again: `clips/` and `masks/`."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice

from movseg.export.base import ExportContext
from movseg.export.clips import get_clip_name, write_event_clips
from movseg.export.masks import encode_mask, get_mask_filename
from movseg.jobs.task import SegmenterGetter
from movseg.scanning.options import ScanOptions
from movseg.scanning.results import ScanEvent
from movseg.scanning.scanners import Scanner
from movseg.scanning.video import VideoScanner
from movseg.storage.output_directory import OutputDirectory
from movseg.video.base import FileSource
from movseg.video.frame import format_frame_name

EXPORT_GLOBS = {"clips": "clips/event-*.mp4", "masks": "masks/*.png"}


def write_event_exports(
    directory: OutputDirectory,
    scanner: Scanner,
    events: Sequence[ScanEvent],
    options: ScanOptions,
    get_segmenter: SegmenterGetter,
) -> list[str]:
    """Write the requested files that `directory` lacks, and return a line for each error in the audio."""
    if not isinstance(scanner, VideoScanner) or not set(options.export_names) & set(EXPORT_GLOBS):
        return []
    context = ExportContext(output=directory, source=scanner.source, options=options.event_options)
    frame_ranges = [range(event.first_frame, event.last_frame + 1) for event in events]
    has_clips = all(directory.has_file(get_clip_name(event.id)) for event in events)
    if "clips" in options.export_names and not has_clips:
        write_event_clips(context, frame_ranges)
    if "masks" in options.export_names:
        for frame_range in frame_ranges:
            if not all(directory.has_file(_get_mask_name(index)) for index in frame_range):
                _write_masks(directory, context.file_source, frame_range, get_segmenter)
    directory.update_report({})
    return [str(error) for error in context.audio_errors]


def _write_masks(
    directory: OutputDirectory, source: FileSource, frame_range: range, get_segmenter: SegmenterGetter
) -> None:
    with (
        closing(source.frames(start_index=frame_range.start)) as frames,
        closing(get_segmenter().run(islice(frames, len(frame_range)))) as results,
    ):
        for result in results:
            directory.write_bytes(_get_mask_name(result.index), encode_mask(result.mask))


def _get_mask_name(frame_index: int) -> str:
    return f"masks/{get_mask_filename(format_frame_name(frame_index))}"
