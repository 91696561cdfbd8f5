"""A video file as a frame source."""

import math
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from movseg.errors import InputError
from movseg.image.transforms import get_working_size, validate_frame_size
from movseg.video.base import FileSource, describe_frame_rate
from movseg.video.container import describe_skipped_streams, open_container, select_video_stream
from movseg.video.conversion import RgbConverter, get_display_size
from movseg.video.decode_errors import DecodeError, DecodeErrorLog
from movseg.video.decoding import LazyFrame, decode_packets, index_frames, translate_conversion_errors
from movseg.video.demuxing import read_packets
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame
from movseg.video.integrity import is_truncated
from movseg.video.metadata import parse_capture_time, parse_timecode, read_tags
from movseg.video.position import Position, is_position_reached
from movseg.video.seeking import SeekError, find_seek_point, has_hidden_errors, is_seekable, verify_frames
from movseg.video.timestamps import (
    FrameTiming,
    TimestampNormalizer,
    create_normalizer,
    get_time_base,
    has_timing,
    measure_frame_rate,
    select_frame_rate,
    uses_dts,
)

MAX_RETAINED_BYTES = 4_500_000
"""1080p in 8-bit 4:2:2. A segmenter buffers about 100 frames, so larger ones are decoded again instead."""

_MAX_RATE_PACKET_COUNT = 128
_MAX_RATE_BYTE_COUNT = 16 * 2**20
_MIN_RATE_PACKET_COUNT = 4


class _Reader(NamedTuple):
    """One pass over the file."""

    container: InputContainer
    stream: av.VideoStream
    packets: Generator[av.Packet]
    error_log: DecodeErrorLog


class VideoFile(FileSource):
    """Decodes the main stream of a video file.

    Args:
        path: The file.
        frame_rate: Frames per second of a raw stream that states none.

    Raises:
        InputError: If the file is not a video, exceeds the size limit or has no decodable frame.
    """

    def __init__(self, path: Path, frame_rate: Fraction | None = None) -> None:
        self.path = path
        self.name = path.name
        self._error_log = DecodeErrorLog()
        self._furthest_index = -1
        with self._open_reader() as reader:
            container, stream = reader.container, reader.stream
            first_frame = next(decode_packets(stream, reader.packets, reader.error_log, thread_count=1), None)
            if first_frame is None:
                raise InputError("no frame could be decoded", path=path)
            self.size = get_display_size(first_frame, stream)
            validate_frame_size(self.size, path)
            self.bit_depth = max(component.bits for component in first_frame.format.components)
            self._has_timing = has_timing(container, stream)
            self._uses_dts = uses_dts(container)
            self._first_timestamp = self._get_timestamp(first_frame)
            self._is_interlaced = bool(first_frame.interlaced_frame)
            self._is_seekable = is_seekable(container, stream, first_frame)
            self.has_hidden_errors = has_hidden_errors(container, stream)
            self._is_truncated = is_truncated(path, container.format.name)
            if self._has_timing:
                # The packets of an interlaced stream may be fields.
                measured_rate = None if self._is_interlaced else self._measure_frame_rate()
                self.frame_rate = select_frame_rate(container, stream, measured_rate)
            else:
                self.frame_rate = frame_rate or DEFAULT_FRAME_RATE
            self.is_frame_rate_guessed = not self._has_timing and frame_rate is None
            self.frame_count = _estimate_frame_count(container, stream, self.frame_rate)
            self._warnings = describe_skipped_streams(container, stream)
            self._warnings += describe_frame_rate(frame_rate, has_timing=self._has_timing)
            tags = read_tags(container, stream)
            first_timing = self._normalize_frame(self._create_normalizer(reader), first_frame)
        self.capture_time = parse_capture_time(tags)
        self.timecode = parse_timecode(tags.get("timecode", ""), self.frame_rate, first_timing.time_seconds)

    @property
    def decode_errors(self) -> list[DecodeError]:
        return self._error_log.errors

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def count_frames(self, end: Position | None) -> int:
        with self._open_reader() as reader:
            normalizer = self._create_normalizer(reader)
            frame_count = 0
            for packet in reader.packets:
                if packet.is_discard:
                    continue
                timing = normalizer.normalize_timestamp(packet.dts if self._has_timing else None)
                if end is not None and is_position_reached(end, frame_count, timing.time_seconds):
                    break
                frame_count += 1
        return frame_count

    def frames(
        self,
        *,
        start_index: int = 0,
        start_seconds: float = 0.0,
        full_size: bool = False,
        high_bit_depth: bool = False,
        thread_count: int | None = None,
    ) -> Generator[Frame]:
        converter = RgbConverter(self.size if full_size else get_working_size(self.size), high_bit_depth)
        full_size_converter = RgbConverter(self.size)
        with closing(self._read_frames(start_index, start_seconds, converter, thread_count)) as lazy_frames:
            for lazy_frame in lazy_frames:
                frame = lazy_frame.to_frame()
                is_downsampled = frame.image.shape[1::-1] != self.size
                if (
                    self.retains_decoded_frames
                    and is_downsampled
                    and lazy_frame.byte_count <= MAX_RETAINED_BYTES
                ):
                    frame = replace(
                        frame, load_full_size_image=partial(lazy_frame.convert_image, full_size_converter)
                    )
                yield frame

    def iter_lazy_frames(
        self, *, start_index: int = 0, start_seconds: float = 0.0, thread_count: int | None = None
    ) -> Generator[LazyFrame]:
        """Yield the same frames as `frames`, but convert each to RGB only on request."""
        converter = RgbConverter(get_working_size(self.size))
        return self._read_frames(start_index, start_seconds, converter, thread_count)

    def _read_frames(
        self, start_index: int, start_seconds: float, converter: RgbConverter, thread_count: int | None
    ) -> Generator[LazyFrame]:
        def is_start_reached(index: int, time_seconds: float) -> bool:
            return index >= start_index and is_position_reached(float(start_seconds), index, time_seconds)

        def read_frames(*, seek: bool) -> Generator[LazyFrame]:
            index = -1
            with self._open_reader() as reader:
                for index, frame, timing in self._decode_frames(
                    reader, is_start_reached if seek else None, thread_count
                ):
                    if is_start_reached(index, timing.time_seconds):
                        self._publish_error_log(reader.error_log, index)
                        yield LazyFrame(index, timing, frame, self, converter)
            if self._is_truncated:
                reader.error_log.record_container_error()
            self._publish_error_log(reader.error_log, index + 1)

        if self._is_seekable and self.should_seek(start_index, start_seconds):
            with suppress(SeekError):  # It is raised before the first frame is yielded.
                yield from read_frames(seek=True)
                return
        yield from read_frames(seek=False)

    def _decode_frames(
        self, reader: _Reader, seek_target: Callable[[int, float], bool] | None, thread_count: int | None
    ) -> Generator[tuple[int, av.VideoFrame, FrameTiming]]:
        """Decode from the beginning, or from shortly before the first frame that satisfies `seek_target`."""
        _, stream, packets, error_log = reader
        normalizer = self._create_normalizer(reader)
        if seek_target is None or self._first_timestamp is None:
            frames = decode_packets(stream, packets, error_log, thread_count)
            return index_frames(frames, partial(self._normalize_frame, normalizer), error_log)
        point = find_seek_point(
            stream, packets, normalizer, self._first_timestamp, seek_target, is_interlaced=self._is_interlaced
        )
        frames = decode_packets(stream, point.packets, error_log, thread_count, point.preroll)
        frames = verify_frames(frames, point, error_log)
        return index_frames(
            frames, partial(self._normalize_frame, point.normalizer), error_log, point.first_index
        )

    def _publish_error_log(self, error_log: DecodeErrorLog, index: int) -> None:
        """Expose the errors of a read that has reached `index`, unless another read has gone further."""
        if index > self._furthest_index:
            self._furthest_index = index
            self._error_log = error_log

    def _get_timestamp(self, frame: av.VideoFrame) -> int | None:
        if not self._has_timing:
            return None
        return frame.dts if self._uses_dts else frame.best_effort_timestamp

    def _normalize_frame(self, normalizer: TimestampNormalizer, frame: av.VideoFrame) -> FrameTiming:
        duration = frame.duration if self._has_timing else None
        return normalizer.normalize_timestamp(self._get_timestamp(frame), duration)

    def _create_normalizer(self, reader: _Reader) -> TimestampNormalizer:
        return create_normalizer(reader.container, reader.stream, self.frame_rate)

    def _measure_frame_rate(self) -> Fraction | None:
        """Measure the rate of the first packets, without decoding them."""
        times_seconds: list[float] = []
        byte_count = 0
        with self._open_reader() as reader:
            time_base = float(get_time_base(reader.stream))
            for packet in islice(reader.packets, _MAX_RATE_PACKET_COUNT):
                timestamp = packet.dts if self._uses_dts else packet.pts
                if timestamp is None:
                    return None
                if packet.is_keyframe and timestamp * time_base < max(times_seconds, default=-math.inf):
                    break  # The clock was reset, so later times may overlap these.
                times_seconds.append(timestamp * time_base)
                byte_count += packet.size
                if byte_count > _MAX_RATE_BYTE_COUNT and len(times_seconds) >= _MIN_RATE_PACKET_COUNT:
                    break
        return measure_frame_rate(times_seconds)

    @contextmanager
    def _open_reader(self) -> Generator[_Reader]:
        error_log = DecodeErrorLog()
        with open_container(self.path) as container, translate_conversion_errors(self.path):
            stream = select_video_stream(container, self.path)
            with closing(read_packets(self.path, container, stream, error_log)) as packets:
                yield _Reader(container, stream, packets, error_log)


def _estimate_frame_count(
    container: InputContainer, stream: av.VideoStream, frame_rate: Fraction
) -> int | None:
    count_by_duration = round(Fraction(container.duration or 0, av.time_base) * frame_rate)
    # Some headers count clock ticks, or frames that an edit list hides.
    frame_count = stream.frames if 0 < stream.frames <= 2 * count_by_duration else count_by_duration
    return frame_count if frame_count > 0 else None
