"""Segments a long video as chunks in worker processes, with the same masks as a serial run.

A worker starts at its chunk's resume index and reads past its end, so each frame has the same temporal
context as in a serial run. It returns encoded masks and writes only preview parts, in the resume state.
"""

import math
import zlib
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from uuid import uuid4

import numpy as np

from movseg.concurrency import map_in_threads
from movseg.errors import MovsegError, SetupError
from movseg.export.base import ExportContext
from movseg.export.masks import encode_mask
from movseg.export.options import ExportOptions
from movseg.jobs.frame_records import FrameRecord, decode_result, encode_record
from movseg.jobs.outputs import run_exporters
from movseg.jobs.task import SegmenterGetter
from movseg.jobs.workers import ChunkWorkers
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT
from movseg.storage.conflicts import find_changed_keys
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.video.frame import Frame
from movseg.video.frame_range import FrameRange, FrameRangeReader
from movseg.video.source import open_source

T = TypeVar("T")

MAX_CHUNK_FRAMES = 64 * BLOCK_FRAME_COUNT
"""Bounds memory and the work that a crash loses. Adjacent chunks share about four blocks of computation."""


class EncodedResult(NamedTuple):
    """A result without its image, in a few kilobytes.

    Attributes:
        mask_png: The mask's file.
        packed_mask: Its compressed bits, which the parent process decodes much faster than the PNG.
    """

    record: FrameRecord
    mask_png: bytes
    packed_mask: bytes

    @classmethod
    def from_result(cls, result: SegmentationResult) -> Self:
        packed_mask = zlib.compress(np.packbits(result.mask).tobytes(), level=1)
        return cls(encode_record(result), encode_mask(result.mask), packed_mask)

    def to_result(self, frame: Frame) -> SegmentationResult:
        width, height = frame.size
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.packed_mask), np.uint8), count=width * height)
        return decode_result(self.record, frame, bits.view(bool).reshape(height, width))


@dataclass(frozen=True, kw_only=True)
class ChunkSpec:
    """What the chunks of a job have in common. Paths are absolute.

    Attributes:
        preview_names: Exporters whose one video each worker writes for its own chunk.
        preview_directory: Holds a subdirectory for each chunk's previews.
    """

    input_path: Path
    frame_range: FrameRange
    frame_rate: Fraction | None
    preview_names: Sequence[str]
    preview_directory: Path


@dataclass(frozen=True)
class ChunkResult:
    """The output of a worker.

    Attributes:
        has_decode_errors: If set, frame indices after a seek are unreliable, and `results` is empty.
    """

    model_config: dict[str, Any]
    preview_directory: Path
    results: list[EncodedResult] = field(default_factory=list)
    has_decode_errors: bool = False


def split_into_chunks(start_index: int, frame_count: int, workers: ChunkWorkers) -> list[range]:
    """Split frames into ranges of about equal length that end at block boundaries.

    The last range extends past `frame_count`, which is an estimate.
    """
    round_count = math.ceil(frame_count / (workers.worker_count * MAX_CHUNK_FRAMES))
    chunk_count = max(1, min(round_count * workers.worker_count, frame_count // workers.min_chunk_frames))
    ideal_boundaries = (start_index + frame_count * index / chunk_count for index in range(1, chunk_count))
    boundaries = {BLOCK_FRAME_COUNT * round(boundary / BLOCK_FRAME_COUNT) for boundary in ideal_boundaries}
    end_index = start_index + frame_count
    starts = [start_index, *sorted(index for index in boundaries if start_index < index < end_index)]
    return list(map(range, starts, [*starts[1:], end_index + MAX_CHUNK_FRAMES]))


def get_model_config(workers: ChunkWorkers, input_path: Path) -> dict[str, Any]:
    """Return the workers' report entries. Every worker is asked, so that their models load concurrently."""
    futures = [workers.submit_call(_get_run_metadata) for _ in range(workers.worker_count)]
    return _wait_for_result(futures[0], input_path)


def segment_chunks(
    spec: ChunkSpec, start_index: int, frame_count: int, workers: ChunkWorkers, model_config: dict[str, Any]
) -> Generator[ChunkResult]:
    """Yield chunks in order, from `start_index` to the end of the range or to the first decode error.

    Args:
        frame_count: Estimated number of frames from `start_index` on.
        model_config: The report entries that every worker's model must have.
    """
    unsubmitted = deque(split_into_chunks(start_index, frame_count, workers))
    pending: deque[tuple[range, Future[ChunkResult]]] = deque()
    try:
        while True:
            while unsubmitted and len(pending) < 2 * workers.worker_count:
                indices = unsubmitted.popleft()
                pending.append((indices, workers.submit_call(partial(_segment_chunk, spec, indices))))
            indices, future = pending.popleft()
            chunk = _wait_for_result(future, spec.input_path)
            if changed_keys := find_changed_keys(chunk.model_config, model_config):
                raise SetupError(f"the workers' models have different {', '.join(changed_keys)}")
            yield chunk
            if len(chunk.results) < len(indices):
                return
            if not pending and not unsubmitted:  # The header understates the frame count.
                unsubmitted += split_into_chunks(
                    indices.stop, workers.worker_count * MAX_CHUNK_FRAMES, workers
                )
    finally:
        for _, future in pending:
            future.cancel()


def _wait_for_result(future: Future[T], input_path: Path) -> T:
    try:
        return future.result()
    except BrokenExecutor as error:
        reason = (
            "a worker died, possibly for lack of memory; repeat the command to resume, with fewer --workers"
        )
        raise MovsegError(reason, path=input_path) from error


def _get_run_metadata(get_segmenter: SegmenterGetter) -> dict[str, Any]:
    return get_segmenter().get_run_metadata()


def _segment_chunk(spec: ChunkSpec, indices: range, get_segmenter: SegmenterGetter) -> ChunkResult:
    segmenter = get_segmenter()
    source = open_source(spec.input_path, frame_rate=spec.frame_rate)
    reader = FrameRangeReader(source, spec.frame_range, segmenter.settings.threads)
    # A cluster may run a chunk twice, and a worker may outlive its job.
    chunk = ChunkResult(segmenter.get_run_metadata(), spec.preview_directory / uuid4().hex)

    def iter_results() -> Generator[SegmentationResult]:
        frames = reader.frames(segmenter.get_resume_index(indices.start))
        with closing(segmenter.run(segmenter.cpu_limiter.limit_iterator(frames))) as results:
            for result in results:
                if result.index in indices:
                    yield result
                if result.index >= indices[-1] or source.decode_errors:
                    return

    def encode_result(result: SegmentationResult) -> SegmentationResult:
        with segmenter.cpu_limiter.acquire_slot():
            chunk.results.append(EncodedResult.from_result(result))
        return result

    with closing(map_in_threads(encode_result, iter_results())) as results, ExitStack() as stack:
        first_result = next(results, None)
        if first_result is not None:  # The header may overstate the frame count.
            directory = stack.enter_context(
                OutputDirectorySpec(chunk.preview_directory, {}).acquire_directory()
            )
            context = ExportContext(output=directory, source=source, options=ExportOptions())
            run_exporters(context, spec.preview_names, chain([first_result], results), segmenter.cpu_limiter)
    return replace(chunk, results=[], has_decode_errors=True) if source.decode_errors else chunk
