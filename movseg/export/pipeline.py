"""Runs a job's exports: for each frame, tracking, selection, classification and counting, then writing."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, contextmanager
from pkgutil import resolve_name

from movseg.export.base import ExportContext, ExporterFactory, FrameWriter
from movseg.export.event_detection import EventDetector
from movseg.export.registry import EXPORTERS, ExporterSpec
from movseg.segmentation.base import SegmentationResult
from movseg.tracking.base import TrackedFrame
from movseg.tracking.summary import update_summaries
from movseg.tracking.tracker import Tracker

ResultWriter = Callable[[SegmentationResult], None]


@contextmanager
def open_export_pipeline(
    context: ExportContext,
    exporter_names: Sequence[str] | None = None,
    *,
    on_frame: FrameWriter | None = None,
) -> Generator[ResultWriter]:
    """Open the exporters. On exit, complete their files and close `context`.

    Args:
        context: The job's input, output and options. It receives `has_motion` and `tracks`.
        exporter_names: Keys of `EXPORTERS` to run. None means all that `context.options` enables.
        on_frame: Receives each frame after the writers.

    Yields:
        A function to call with every result in frame order, from a segmenter or from stored masks. Tracking
        delays a frame until its new objects are confirmed.
    """
    names = context.options.exporter_names if exporter_names is None else exporter_names
    needs_objects = context.options.needs_tracking or context.force_tracking or context.selection is not None
    tracker = Tracker(context.options.get_min_area(context.source.size))
    event_detector = EventDetector(context.options, context.source.frame_rate)

    def write_frame(export_frame: TrackedFrame) -> None:
        for write in writers:
            write(export_frame)

    def process_tracked_frames(tracked_frames: Iterable[TrackedFrame]) -> None:
        for tracked_frame in tracked_frames:
            export_frame = (
                context.selection.filter_frame(tracked_frame) if context.selection else tracked_frame
            )
            context.has_motion = context.has_motion or bool(event_detector.measure_objects(export_frame))
            if needs_objects:
                _update_track_statistics(context, export_frame)
                write_frame(export_frame)

    def write_result(result: SegmentationResult) -> None:
        # If no writer reads objects, tracking only decides `has_motion`: it delays nothing and stops early.
        if needs_objects or not context.has_motion:
            process_tracked_frames(tracker.process_result(result))
        if not needs_objects:
            write_frame(TrackedFrame(result))

    with closing(context), ExitStack() as stack:
        writers = [stack.enter_context(_load_factory(EXPORTERS[name])(context)) for name in names]
        writers += [on_frame] if on_frame else []
        yield write_result
        process_tracked_frames(tracker.flush_frames())


def _update_track_statistics(context: ExportContext, export_frame: TrackedFrame) -> None:
    update_summaries(context.tracks, export_frame)
    for counter in context.line_counters:
        counter.update_counts(export_frame.objects)
    if context.classifier:
        context.classifier.update_scores(export_frame.frame, export_frame.objects)


def _load_factory(spec: ExporterSpec) -> ExporterFactory:
    return resolve_name(f"{__package__}.{spec.factory}")
