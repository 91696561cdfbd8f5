"""Reading the packets of a video file's stream, past corrupt data."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import av
from av.container import InputContainer

from movseg.errors import InputError, translate_os_errors
from movseg.video.decode_errors import DecodeErrorLog
from movseg.video.integrity import MatroskaValidator, count_skipped_gif_frames

_MAX_CONSECUTIVE_FAILURES = 100
_MAX_PACKETS_BEFORE_SPLICE = 2
_MAX_DTS_STEP_IN_DURATIONS = 1.5


def read_packets(
    path: Path, container: InputContainer, stream: av.VideoStream, error_log: DecodeErrorLog
) -> Generator[av.Packet]:
    """Yield the readable, non-empty packets of `stream`, and record evidence of others in `error_log`."""
    packets = _read_stream_packets(container, stream, error_log)
    with closing(packets), translate_os_errors(InputError, path):
        if container.format.name == "matroska,webm":
            yield from _validate_matroska_packets(path, packets, error_log)
        else:
            yield from packets


def _read_stream_packets(
    container: InputContainer, stream: av.VideoStream, error_log: DecodeErrorLog
) -> Generator[av.Packet]:
    is_gif = container.format.name == "gif"
    corruption_monitor = _CorruptionMonitor(error_log)
    packet_count = 0
    previous_packet = None
    for packet in _demux_all_streams(container, error_log):
        if packet.stream_index != stream.index:
            corruption_monitor.inspect_other_packet(packet)
            continue
        packet_count += packet.size > 0 or packet.dts is not None
        if packet.size == 0:  # A decoder treats an empty packet as the end of the stream.
            continue
        corruption_monitor.inspect_packet(packet, previous_packet)
        if is_gif:
            error_log.record_missing_frames(count_skipped_gif_frames(packet))
        if previous_packet is not None:
            yield previous_packet
        previous_packet = packet
    # A truncated last packet would make a threaded decoder drop the complete frames before it.
    if previous_packet is not None and not previous_packet.is_corrupt:
        yield previous_packet
    corruption_monitor.inspect_end()
    # Unlike the frame count in a header, the index lists each frame, so it is not an estimate.
    error_log.record_missing_frames(len(stream.index_entries) - packet_count)


def _validate_matroska_packets(
    path: Path, packets: Generator[av.Packet], error_log: DecodeErrorLog
) -> Generator[av.Packet]:
    with path.open("rb") as file:
        validator = MatroskaValidator(file)
        for packet in packets:
            if validator.skips_data_before(packet):
                error_log.record_container_error()
            yield packet
        if validator.skips_data_before(None):
            error_log.record_container_error()


class _CorruptionMonitor:
    """Records the demuxer's corruption flags as errors, except at a splice of two complete MPEG-TS files.

    At a splice, a keyframe follows the flag within `_MAX_PACKETS_BEFORE_SPLICE`, and no time is missing.
    """

    def __init__(self, error_log: DecodeErrorLog) -> None:
        self._error_log = error_log
        self._packets_since_flag: int | None = None
        self._ends_in_partial_packet = False

    def inspect_packet(self, packet: av.Packet, previous_packet: av.Packet | None) -> None:
        self._ends_in_partial_packet = False
        if self._packets_since_flag is None:
            self._packets_since_flag = 0 if packet.is_corrupt else None
            return
        self._packets_since_flag += 1
        if self._packets_since_flag > _MAX_PACKETS_BEFORE_SPLICE or _has_dts_gap(previous_packet, packet):
            self._error_log.record_container_error()
        elif packet.is_keyframe:
            self._packets_since_flag = None

    def inspect_other_packet(self, packet: av.Packet) -> None:
        """A corrupt audio packet costs no frame, unless the file is truncated there."""
        self._ends_in_partial_packet |= packet.is_corrupt

    def inspect_end(self) -> None:
        if self._packets_since_flag is not None or self._ends_in_partial_packet:
            self._error_log.record_container_error()


def _has_dts_gap(previous_packet: av.Packet | None, packet: av.Packet) -> bool:
    if previous_packet is None or previous_packet.dts is None or packet.dts is None:
        return False
    return packet.dts - previous_packet.dts > _MAX_DTS_STEP_IN_DURATIONS * (previous_packet.duration or 0)


def _demux_all_streams(container: InputContainer, error_log: DecodeErrorLog) -> Generator[av.Packet]:
    """Read every stream, because the file may be truncated inside an audio packet."""
    failure_count = 0
    while failure_count < _MAX_CONSECUTIVE_FAILURES:
        try:
            for packet in container.demux():
                if failure_count and packet.size:
                    error_log.record_container_error()
                failure_count = 0
                yield packet
        except av.FFmpegError:
            # The boundary that closes a multipart JPEG file is reported as invalid data.
            if container.format.name != "mpjpeg":
                error_log.record_container_error()
            failure_count += 1
        else:
            return
