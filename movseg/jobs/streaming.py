"""Segments a file, a live source or a caller's arrays into a generator of results, for `movseg.segment`."""

import os
import weakref
from collections.abc import Generator, Iterable, Sequence, Sized
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np

from movseg.correction.clicks import Click
from movseg.correction.corrector import Corrector
from movseg.jobs.live_queue import open_live_queue
from movseg.segmentation import factory
from movseg.segmentation.base import SegmentationResult, VideoSegmenter
from movseg.segmentation.settings import Settings
from movseg.video.array_source import ArraySource
from movseg.video.arrays import frames_from_arrays
from movseg.video.base import Source
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame
from movseg.video.frame_range import FrameRange, FrameRangeReader, filter_frames, peek_first_frame
from movseg.video.live import open_live_source
from movseg.video.source import open_source
from movseg.video.url import reject_url

ARRAYS_LOCATION = "video"
"""Replaces the path in an error message about a caller's arrays."""


def open_result_stream(
    video: str | int | os.PathLike[str] | Iterable[np.ndarray],
    settings: Settings,
    frame_range: FrameRange,
    *,
    frame_rate: Fraction | None,
    is_live: bool,
    clicks: Sequence[Click] = (),
) -> tuple[Generator[SegmentationResult], Source | None]:
    """Read the first frame of `video`, then load the model. See `movseg.segment` for arguments and errors.

    Returns:
        The results, and the source that records the decode errors (None for arrays).
    """
    if is_live and settings.flow_from:
        raise ValueError("flow_from requires every frame, so it cannot be combined with live=True")
    if is_live and clicks:
        raise ValueError(
            "include and exclude read a shot backward, so they cannot be combined with live=True"
        )
    if not isinstance(video, str | int | os.PathLike):
        return _segment_arrays(video, settings, frame_range, frame_rate, is_live, clicks), None
    if is_live:
        source, is_recording = open_live_source(video, frame_rate=frame_rate)
        return _segment_live(source.frames(), settings, frame_range, source.location, is_recording), source
    if isinstance(video, int):
        raise ValueError(f"video={video} is a camera index, which requires live=True")
    reject_url(video, "live=True")
    reader = FrameRangeReader(open_source(Path(video), frame_rate=frame_rate), frame_range, settings.threads)
    return _segment_range(reader, settings, clicks), reader.source


def _segment_range(
    reader: FrameRangeReader, settings: Settings, clicks: Sequence[Click]
) -> Generator[SegmentationResult]:
    corrector = Corrector(clicks, reader)
    segmenter = factory.load_segmenter(settings)

    def iter_results() -> Generator[SegmentationResult]:
        with corrector.track_objects(settings) as corrections:
            frames = segmenter.cpu_limiter.limit_iterator(reader.frames())
            with closing(_segment_until_read_error(segmenter, frames)) as results:
                yield from map(corrections.correct_result, results)

    return iter_results()


def _segment_arrays(
    arrays: Iterable[np.ndarray],
    settings: Settings,
    frame_range: FrameRange,
    frame_rate: Fraction | None,
    is_live: bool,
    clicks: Sequence[Click],
) -> Generator[SegmentationResult]:
    frames = frames_from_arrays(iter(arrays), frame_rate or DEFAULT_FRAME_RATE)
    if is_live:
        return _segment_live(frames, settings, frame_range, ARRAYS_LOCATION, isinstance(arrays, Sized))
    _, frames = peek_first_frame(filter_frames(frames, frame_range), frame_range, ARRAYS_LOCATION)
    if not clicks:
        return _segment_until_read_error(factory.load_segmenter(settings), frames)
    if not isinstance(arrays, Sequence | np.ndarray):
        raise ValueError(
            "include and exclude read a shot backward, so video must be a path, a list or an array, "
            f"got {type(arrays).__name__}"
        )
    source = ArraySource(arrays, frame_rate or DEFAULT_FRAME_RATE, ARRAYS_LOCATION)
    return _segment_range(FrameRangeReader(source, frame_range), settings, clicks)


def _segment_live(
    frames: Generator[Frame],
    settings: Settings,
    frame_range: FrameRange,
    location: Path | str,
    is_recording: bool,
) -> Generator[SegmentationResult]:
    queue = open_live_queue(frames, frame_range, location, is_recording=is_recording)
    try:
        segmenter = factory.load_segmenter(settings)
    except BaseException:
        queue.close()
        raise
    results = queue.iter_results(segmenter.run_live)
    weakref.finalize(results, queue.stop_reading)  # A generator that never starts cannot release the camera.
    return results


def _segment_until_read_error(
    segmenter: VideoSegmenter, frames: Generator[Frame]
) -> Generator[SegmentationResult]:
    """Treat an exception in `frames` as the end of the video, and raise it after the last result.

    A resumable job must not do this: its last masks would differ from those of an uninterrupted run.
    """
    read_errors: list[Exception] = []

    def read_frames() -> Generator[Frame]:
        try:
            yield from frames
        except Exception as error:
            read_errors.append(error)

    with closing(segmenter.run(read_frames())) as results:
        yield from results
    if read_errors:
        raise read_errors[0]
