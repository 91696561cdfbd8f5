"""Starting late in a file, with the indices, times and pixels of a decode from the beginning.

A container's seek index gives neither frame indices nor repaired times. So the packets before the start
are demuxed, counted and syntax-checked, and only the last group of pictures (GOP) is decoded. Whenever a
packet might not correspond to exactly one frame, `SeekError` tells the caller to decode everything.
"""

import copy
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import cast

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from movseg.video.decode_errors import DecodeErrorLog
from movseg.video.decoding import Preroll
from movseg.video.timestamps import TimestampNormalizer, uses_dts

_VERIFIED_FRAME_COUNT = 5
"""Decoded frames that are compared with the prediction, enough to reveal B-frames without timestamps."""
_MAX_GOP_BYTE_COUNT = 256 * 2**20
_INDEXED_FORMATS = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm")
_DISCARD_FILTER = "filter_units=discard=all"
_HEADER_PARSERS = {
    "av1": "av1_metadata",
    "h264": _DISCARD_FILTER,
    "hevc": _DISCARD_FILTER,
    "mpeg2video": _DISCARD_FILTER,
    "vp9": _DISCARD_FILTER,
}
"""Bitstream filters that fail on a malformed header."""
_PACKET_SIGNATURES = {
    "dnxhd": rb"\x00\x00[\x02\x03]",
    "mjpeg": rb"\xff\xd8\xff",
    "mpeg4": rb"\x00\x00\x01.{8}",  # Shorter packets are placeholders without an image.
    "prores": rb"....icpf",
    "vp8": rb"[\x10-\x17\x30-\x37\x50-\x57\x70-\x77\x90-\x97\xb0-\xb7\xd0-\xd7\xf0-\xf7]",  # show_frame
}


class SeekError(Exception):
    """The frames before the start cannot be counted without decoding them."""


@dataclass(frozen=True)
class SeekPoint:
    """Where decoding resumes.

    Attributes:
        packets: The remaining packets, from a keyframe on.
        preroll: The packets among them that serve only as references.
        first_index: Index of the first frame after the preroll.
        normalizer: The state of the normalizer before that frame.
        expected_timestamps: Timestamps of the first few frames from that one on.
        has_context: Whether that frame is before the start. Deinterlacing needs one earlier frame.
    """

    packets: Iterator[av.Packet]
    preroll: Preroll
    first_index: int
    normalizer: TimestampNormalizer
    expected_timestamps: list[int]
    has_context: bool


@dataclass(frozen=True)
class _Gop:
    packets: list[av.Packet]
    """In decoding order, from a keyframe on."""
    samples: list[tuple[int, int]]
    """The timestamp and duration of each presented frame, in presentation order."""
    first_index: int
    keyframe_index: int
    """Greater than `first_index` if leading frames refer to the previous GOP."""
    normalizer: TimestampNormalizer
    """The state before the first sample."""


def is_seekable(container: InputContainer, stream: av.VideoStream, first_frame: av.VideoFrame) -> bool:
    """Return True if the format stores one frame per packet, under the frame's own timestamp."""
    codec = stream.cctx.codec.canonical_name
    if codec not in _HEADER_PARSERS and codec not in _PACKET_SIGNATURES:
        return False
    may_split_fields = first_frame.interlaced_frame and codec in ("h264", "hevc")
    if may_split_fields and "mp4" not in container.format.name:
        return False
    return not (uses_dts(container) and stream.cctx.has_b_frames)


def has_hidden_errors(container: InputContainer, stream: av.VideoStream) -> bool:
    """Return True if damage that passes the syntax checks commonly makes the decoder drop frames.

    AV1 rejects corrupt tile data, MJPEG corrupt Huffman tables, and HEVC every frame that refers to one that
    an unindexed container has lost. In an MPEG program stream, most timestamps are inferred.
    """
    codec = stream.cctx.codec.canonical_name
    is_unindexed_hevc = codec == "hevc" and container.format.name not in _INDEXED_FORMATS
    return codec in ("av1", "mjpeg") or is_unindexed_hevc or container.format.name == "mpeg"


def find_seek_point(
    stream: av.VideoStream,
    packets: Iterator[av.Packet],
    normalizer: TimestampNormalizer,
    first_timestamp: int,
    is_start_reached: Callable[[int, float], bool],
    *,
    is_interlaced: bool,
) -> SeekPoint:
    """Consume `packets` up to the GOP that contains the start.

    Args:
        stream: The stream that `packets` belong to.
        packets: All of its packets.
        normalizer: A normalizer in its initial state.
        first_timestamp: Timestamp of the file's first decodable frame.
        is_start_reached: Tests a frame's index and time in seconds.
        is_interlaced: Whether the frame before the start must be decoded too.

    Raises:
        SeekError: If a packet is malformed, or the timestamps do not determine the frame order.
    """
    gops: deque[_Gop] = deque()
    frame_count = 0
    start_index = 0
    next_keyframe: list[av.Packet] = []
    for gop_packets, next_keyframe in _split_gops(_validate_packets(stream, packets)):  # noqa: B007
        samples = _list_samples(gop_packets, gops[-1] if gops else None, first_timestamp)
        leading_count = sum(timestamp < _get_pts(gop_packets[0]) for timestamp, _ in samples)
        gops.append(
            _Gop(gop_packets, samples, frame_count, frame_count + leading_count, copy.copy(normalizer))
        )
        for timestamp, duration in samples:
            timing = normalizer.normalize_timestamp(timestamp, duration)
            start_index += not is_start_reached(frame_count, timing.time_seconds)
            frame_count += 1
        first_needed_index = min(start_index - is_interlaced, frame_count - 1)
        while len(gops) > 1 and gops[1].keyframe_index <= first_needed_index:
            gops.popleft()
        if start_index < frame_count:
            break
    if not gops:
        raise SeekError("the stream has no packets")
    return _make_seek_point(list(gops), start_index, chain(next_keyframe, packets))


def verify_frames(
    frames: Iterable[av.VideoFrame], seek_point: SeekPoint, error_log: DecodeErrorLog
) -> Generator[av.VideoFrame]:
    """Yield `frames`, or raise `SeekError` instead if they do not begin with the predicted ones."""
    frames = iter(frames)
    first_frames = deque(islice(frames, len(seek_point.expected_timestamps)))
    if [frame.best_effort_timestamp for frame in first_frames] != seek_point.expected_timestamps:
        raise SeekError(f"expected frames with the timestamps {seek_point.expected_timestamps}")
    if error_log.errors or any(frame.is_corrupt for frame in first_frames):
        raise SeekError("the file is damaged before or near the start")
    if first_frames[0].interlaced_frame and not seek_point.has_context:
        raise SeekError("the video becomes interlaced midway")
    while first_frames:
        yield first_frames.popleft()
    yield from frames


def _validate_packets(stream: av.VideoStream, packets: Iterator[av.Packet]) -> Generator[av.Packet]:
    codec = stream.cctx.codec.canonical_name
    signature = re.compile(_PACKET_SIGNATURES.get(codec, b""), re.DOTALL)
    has_only_dts = uses_dts(cast(InputContainer, stream.container))
    try:
        parser = BitStreamFilterContext(_HEADER_PARSERS[codec], stream) if codec in _HEADER_PARSERS else None
        for packet in packets:
            if packet.has_sidedata("new_extradata") or not signature.match(memoryview(packet)):
                raise SeekError(f"the packet at byte {packet.pos} is not a plain frame")
            if parser:
                parser.filter(av.Packet(packet))  # The filter takes ownership of its argument.
            if has_only_dts:
                packet.pts = packet.dts
            yield packet
    except av.FFmpegError as error:
        raise SeekError("a packet is malformed") from error


def _split_gops(packets: Iterable[av.Packet]) -> Generator[tuple[list[av.Packet], list[av.Packet]]]:
    """Yield the packets of each GOP, and a list of the keyframe that was read to find its end."""
    gop_packets: list[av.Packet] = []
    byte_count = 0
    for packet in packets:
        if packet.is_keyframe and gop_packets:
            yield gop_packets, [packet]
            gop_packets = []
            byte_count = 0
        gop_packets.append(packet)
        byte_count += packet.size
        if not gop_packets[0].is_keyframe or byte_count > _MAX_GOP_BYTE_COUNT:
            raise SeekError("a keyframe is missing")
    if gop_packets:
        yield gop_packets, []


def _list_samples(
    packets: list[av.Packet], previous_gop: _Gop | None, first_timestamp: int
) -> list[tuple[int, int]]:
    samples = sorted((_get_pts(packet), packet.duration or 0) for packet in packets if not packet.is_discard)
    if previous_gop is None:
        # Decoders drop the leading frames of the first GOP.
        return [sample for sample in samples if sample[0] >= first_timestamp]
    follows_reset = samples and previous_gop.samples and samples[0][0] < previous_gop.samples[-1][0]
    if follows_reset and samples[0][0] < _get_pts(packets[0]):
        raise SeekError("leading frames follow a splice")
    decoding_times = [packet.dts for packet in packets if packet.dts is not None]
    if any(later < earlier for earlier, later in pairwise(decoding_times)):
        raise SeekError("the clock is reset inside a GOP")
    return samples


def _make_seek_point(gops: list[_Gop], start_index: int, remaining_packets: Iterator[av.Packet]) -> SeekPoint:
    first_gop = gops[0]
    samples = [sample for gop in gops for sample in gop.samples]
    timestamps = [timestamp for timestamp, _ in samples]
    if timestamps != sorted(timestamps):
        raise SeekError("the clock is reset near the start")
    # Positions are relative to the first sample of `first_gop`.
    start_position = start_index - first_gop.first_index
    keyframe_position = first_gop.keyframe_index - first_gop.first_index
    resume_position = max(keyframe_position, start_position - 1)
    if resume_position > start_position or resume_position >= len(samples):
        raise SeekError("no keyframe precedes the start")
    resume_timestamp = timestamps[resume_position]
    resume_position = timestamps.index(resume_timestamp)
    for timestamp, duration in samples[:resume_position]:
        first_gop.normalizer.normalize_timestamp(timestamp, duration)
    packets = [packet for gop in gops for packet in gop.packets]
    is_reordered = any(_get_pts(later) < _get_pts(earlier) for earlier, later in pairwise(packets))
    return SeekPoint(
        packets=chain(packets, remaining_packets),
        preroll=Preroll(len(packets), resume_timestamp, is_reordered),
        first_index=first_gop.first_index + resume_position,
        normalizer=first_gop.normalizer,
        expected_timestamps=timestamps[resume_position:][:_VERIFIED_FRAME_COUNT],
        has_context=resume_position < start_position,
    )


def _get_pts(packet: av.Packet) -> int:
    if packet.pts is None:
        raise SeekError(f"the packet at byte {packet.pos} has no timestamp")
    return packet.pts
