"""`clips/`: one video per event, at full resolution and with audio."""

from collections.abc import Generator, Sequence
from contextlib import closing, contextmanager
from itertools import islice

from movseg.export.base import ExportContext, FrameWriter
from movseg.export.event_detection import EventDetector
from movseg.tracking.base import TrackedFrame
from movseg.video.audio import open_audio_reader
from movseg.video.writer import CLIP_H264, open_video_writer


@contextmanager
def open_clip_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Collect the events, and write the clips in a second pass, because the pre-roll is not buffered."""
    detector = EventDetector(context.options, context.source.frame_rate)
    frame_ranges: list[range] = []

    def collect_events(tracked_frame: TrackedFrame) -> None:
        if event := detector.process_frame(tracked_frame):
            frame_ranges.append(event.frame_indices)

    yield collect_events
    if last_event := detector.close_event():
        frame_ranges.append(last_event.frame_indices)
    write_event_clips(context, frame_ranges)


def write_event_clips(context: ExportContext, frame_ranges: Sequence[range]) -> None:
    """Write `clips/event-NNNN.mp4` for each of the disjoint, ascending ranges of frame indices."""
    if not frame_ranges:
        return
    source = context.file_source
    next_index = frame_ranges[0].start
    with (
        closing(context.decode_full_resolution_frames(next_index)) as frames,
        open_audio_reader(source, context.record_audio_error) as audio,
    ):
        for event_id, frame_range in enumerate(frame_ranges, 1):
            with (
                context.output.create_file(get_clip_name(event_id)) as path,
                open_video_writer(path, source.size, source.frame_rate, CLIP_H264, audio=audio) as video,
            ):
                for frame in islice(frames, frame_range.start - next_index, frame_range.stop - next_index):
                    video.write_frame(frame.image, frame)
            next_index = frame_range.stop


def get_clip_name(event_id: int) -> str:
    return f"clips/event-{event_id:04d}.mp4"
