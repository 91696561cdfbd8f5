"""The decode loop of files and live streams: packets in, `Frame`s out, past corrupt data."""

import math
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np

from movseg.errors import InputError
from movseg.video.base import Source
from movseg.video.container import DECODER_LIMITS
from movseg.video.conversion import RgbConverter, deinterlace_frames, make_gray_thumbnail
from movseg.video.decode_errors import DecodeErrorKind, DecodeErrorLog
from movseg.video.frame import Frame, format_frame_name
from movseg.video.timestamps import FrameTiming

_PIXELS_PER_THREAD = 1920 * 1088
_PREROLL_PACKETS_PER_THREAD = 100
_MAX_THREAD_COUNT = 8
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's native decoders ignore WebM's alpha.
_ONE_FRAME_PER_PACKET_CODECS = ("av1", "h264", "hevc", "vp9")  # Others have valid packets without a frame.
_SKIPPABLE_CODECS = ("h264", "mpeg2video")  # In HEVC, higher sub-layers may refer to a "non-reference" frame.


class Preroll(NamedTuple):
    """After a seek, the frames that are decoded only as references for later ones.

    Attributes:
        packet_count: They lie within this many packets.
        end_pts: Their timestamps are below this.
        is_reordered: Whether the packets have B-frame timestamps, so that `end_pts` identifies them exactly.
    """

    packet_count: int = 0
    end_pts: int = 0
    is_reordered: bool = False


_NO_PREROLL = Preroll()


@dataclass(frozen=True, slots=True)
class LazyFrame:
    """A decoded frame that has not been converted to RGB. Use the frames of one read on one thread."""

    index: int
    timing: FrameTiming
    _video_frame: av.VideoFrame
    _source: Source
    _converter: RgbConverter

    @property
    def byte_count(self) -> int:
        return sum(plane.buffer_size for plane in self._video_frame.planes)

    def convert_image(self, converter: RgbConverter) -> np.ndarray:
        with translate_conversion_errors(self._source.location):
            return converter.convert_frame(self._video_frame)

    def to_frame(self) -> Frame:
        image = self.convert_image(self._converter)
        start_time = self._source.capture_time
        return Frame(
            index=self.index,
            name=format_frame_name(self.index),
            time_seconds=self.timing.time_seconds,
            size=self._source.size,
            image=image,
            duration_seconds=self.timing.duration_seconds,
            gap_seconds=self.timing.gap_seconds,
            capture_time=start_time and start_time + timedelta(seconds=self.timing.time_seconds),
        )

    def get_gray_thumbnail(self, size: tuple[int, int]) -> np.ndarray:
        """Return the upright luma at (width, height) `size`, as (H, W) uint8 in the source's own range."""
        with translate_conversion_errors(self._source.location):
            return make_gray_thumbnail(self._video_frame, size)


def index_frames(
    frames: Iterable[av.VideoFrame],
    get_timing: Callable[[av.VideoFrame], FrameTiming],
    error_log: DecodeErrorLog,
    first_index: int = 0,
) -> Generator[tuple[int, av.VideoFrame, FrameTiming]]:
    """Yield each frame, deinterlaced, with its index and timing."""

    def iter_timed_frames() -> Generator[tuple[av.VideoFrame, FrameTiming]]:
        for frame in frames:
            timing = get_timing(frame)
            error_log.time_seconds = timing.time_seconds
            yield frame, timing

    for index, (frame, timing) in enumerate(deinterlace_frames(iter_timed_frames()), first_index):
        yield index, frame, timing


@contextmanager
def translate_conversion_errors(location: Path | str) -> Generator[None]:
    """Convert an FFmpeg error to an `InputError`. It is not chained, as its text may contain a URL."""
    try:
        yield
    except av.FFmpegError as error:
        raise InputError(f"its frames cannot be converted ({error.strerror})", path=location) from None


def decode_packets(
    stream: av.VideoStream,
    packets: Iterable[av.Packet],
    error_log: DecodeErrorLog,
    thread_count: int | None,
    preroll: Preroll = _NO_PREROLL,
) -> Generator[av.VideoFrame]:
    """Yield the decodable frames after `preroll` in presentation order, and log the undecodable ones."""
    decoder = _create_decoder(stream, thread_count, preroll)
    codec = stream.cctx.codec.canonical_name
    can_skip_frames = preroll.is_reordered and codec in _SKIPPABLE_CODECS
    is_count_reliable = codec in _ONE_FRAME_PER_PACKET_CODECS
    is_in_preroll = preroll.packet_count > 0
    pending_frame_count = 0
    first_keyframe_pts = None
    for packet_index, packet in enumerate(chain(packets, [None])):
        if packet is not None:
            if first_keyframe_pts is None and packet.is_keyframe:
                first_keyframe_pts = packet.pts
            is_reference_only = packet_index < preroll.packet_count and (packet.pts or 0) < preroll.end_pts
            pending_frame_count += not is_reference_only and _is_presented(packet, first_keyframe_pts)
            if can_skip_frames:
                decoder.skip_frame = "NONREF" if is_reference_only else "DEFAULT"
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            error_log.record_error(DecodeErrorKind.UNDECODABLE_FRAMES)
            pending_frame_count -= 1
            continue
        for frame in frames:
            is_in_preroll = is_in_preroll and (frame.pts or 0) < preroll.end_pts
            if is_in_preroll:
                continue
            pending_frame_count -= 1
            if frame.interlaced_frame:  # Each field may have its own packet.
                is_count_reliable = False
            yield frame
            if frame.is_corrupt:
                error_log.record_error(DecodeErrorKind.CORRUPT_FRAMES)
    if is_count_reliable:
        error_log.record_missing_frames(pending_frame_count)


def _is_presented(packet: av.Packet, first_keyframe_pts: int | None) -> bool:
    """Return False for the remains of trimming: frames outside the edit list or before the first keyframe."""
    is_leading = first_keyframe_pts is not None and packet.pts is not None and packet.pts < first_keyframe_pts
    return not (packet.is_discard or is_leading)


def _create_decoder(
    stream: av.VideoStream, thread_count: int | None, preroll: Preroll
) -> av.VideoCodecContext:
    decoder = stream.cctx
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r"))
    # Each thread costs CPU time and one frame of memory, and up to 1080p one thread is fast enough.
    # Nothing else can run during a preroll, so a long one justifies more.
    pixel_count = stream.cctx.width * stream.cctx.height
    useful_count = math.ceil(
        pixel_count / _PIXELS_PER_THREAD * max(1, preroll.packet_count / _PREROLL_PACKETS_PER_THREAD)
    )
    decoder.thread_count = max(1, min(useful_count, thread_count or os.cpu_count() or 1, _MAX_THREAD_COUNT))
    decoder.thread_type = av.codec.context.ThreadType.FRAME
    decoder.options = dict(DECODER_LIMITS)
    return decoder
