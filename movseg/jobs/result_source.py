"""Produces a clip's results from its first frame on, from stored masks or else from the model."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace

from movseg.concurrency import map_in_threads, prefetch
from movseg.errors import InputError
from movseg.jobs.chunks import ChunkResult
from movseg.jobs.frame_records import FrameRecord, decode_frame
from movseg.jobs.mask_store import MaskStage, MaskStore, RecordCursor
from movseg.jobs.task import SegmenterGetter
from movseg.segmentation.base import SegmentationResult
from movseg.video.frame import Frame, format_frame_name
from movseg.video.frame_range import FrameRangeReader

MAX_LOADER_THREADS = 4

ChunkProducer = Callable[[int], Generator[ChunkResult]]
"""Yields the chunks from a frame index on."""


class MissingMaskError(InputError):
    """A mask of a complete run is missing or corrupt."""


@dataclass(frozen=True, kw_only=True)
class ResultSource:
    """The results of one clip.

    Attributes:
        thread_count: Number of CPU cores to use.
        frame_names: The frames of a complete run that has no records. None accepts every frame.
    """

    reader: FrameRangeReader
    store: MaskStore
    thread_count: int
    frame_names: set[str] | None = None

    def replay_results(self, stage: MaskStage, *, needs_images: bool) -> Generator[SegmentationResult]:
        """Yield the stored result of every frame. Unless `needs_images`, a frame's image may be empty.

        Raises:
            MissingMaskError: At the first frame that has none.
        """
        missing_frame = yield from self._replay_until_missing(stage, needs_images)
        if missing_frame:
            raise MissingMaskError(
                "the mask is missing or corrupt", path=self.store.get_mask_path(missing_frame)
            )

    def compute_results(
        self, get_segmenter: SegmenterGetter, produce_chunks: ChunkProducer | None, *, needs_images: bool
    ) -> Generator[SegmentationResult]:
        """Yield a result for every frame, and compute and store those that are missing. A stored mask wins.

        Args:
            get_segmenter: Called only if a result is missing and no chunk provides it.
            produce_chunks: Computes the missing results in other processes.
            needs_images: If False, a frame's image may be empty.
        """
        next_index: int | None = self.reader.first_frame.index
        if self.store.has_mask(self.reader.first_frame.name):
            missing_frame = yield from self._replay_until_missing("filtered", needs_images)
            next_index = missing_frame.index if missing_frame else None
        if self.reader.source.decode_errors:
            self.reader.source.allows_seeking = False  # A seek would not count the undecodable frames.
        elif next_index is not None and produce_chunks:
            next_index = yield from self._join_chunks(produce_chunks(next_index), next_index, needs_images)
        if next_index is not None:
            yield from self._segment_frames(get_segmenter, next_index)

    def _replay_until_missing(
        self, stage: MaskStage, needs_images: bool
    ) -> Generator[SegmentationResult, None, Frame | None]:
        def load_result(item: tuple[Frame, FrameRecord | None]) -> SegmentationResult | Frame:
            frame, record = item
            return self.store.load_result(frame, record, stage) or frame

        stored_frames = self._iter_stored_frames(needs_images)
        thread_count = min(self.thread_count, MAX_LOADER_THREADS)
        with closing(map_in_threads(load_result, stored_frames, thread_count)) as results:
            for result in results:
                if isinstance(result, Frame):
                    return result
                yield result
        return None

    def _iter_stored_frames(self, needs_images: bool) -> Generator[tuple[Frame, FrameRecord | None]]:
        if self.store.has_records and not needs_images:
            for record in self.store.iter_records():
                yield decode_frame(record, self.reader.source.size), record
            return
        with (
            closing(RecordCursor(self.store.iter_records())) as cursor,
            closing(prefetch(self._read_frames(0), 2)) as frames,
        ):
            for frame in frames:
                yield frame, cursor.find_record(frame.index)

    def _read_frames(self, start_index: int) -> Generator[Frame]:
        with closing(self.reader.frames(start_index)) as frames:
            for frame in frames:
                if self.frame_names is None or frame.name in self.frame_names:
                    yield frame
                elif format_frame_name(frame.index) in self.frame_names:  # Version 0.1.0 padded to 5 digits.
                    yield replace(frame, name=format_frame_name(frame.index))

    def _segment_frames(
        self, get_segmenter: SegmenterGetter, start_index: int
    ) -> Generator[SegmentationResult]:
        segmenter = get_segmenter()
        frames = self._read_frames(segmenter.get_resume_index(start_index))
        save_result = segmenter.cpu_limiter.acquire_slot()(self.store.save_result)
        with closing(segmenter.run(segmenter.cpu_limiter.limit_iterator(frames))) as results:
            yield from map_in_threads(
                save_result, (result for result in results if result.index >= start_index)
            )

    def _join_chunks(
        self, chunks: Generator[ChunkResult], start_index: int, needs_images: bool
    ) -> Generator[SegmentationResult, None, int | None]:
        """Yield the results of `chunks`, and return the index from which damage requires a serial read."""
        source = self.reader.source
        next_index = start_index
        # Decoding starts only when the first of `frames` is requested.
        with closing(chunks), closing(prefetch(self._read_frames(start_index), 2)) as frames:
            for chunk in chunks:
                if chunk.has_decode_errors:
                    source.allows_seeking = False
                    return next_index
                for encoded_result in chunk.results:
                    record = encoded_result.record
                    frame = next(frames, None) if needs_images else decode_frame(record, source.size)
                    if frame is None or frame.index != record["index"]:
                        raise InputError("file changed while it was being read", path=source.path)
                    yield self.store.save_result(encoded_result.to_result(frame), encoded_result.mask_png)
                    next_index = frame.index + 1
        return None
