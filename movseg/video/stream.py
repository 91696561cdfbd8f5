"""A network stream or a pipe as a frame source."""

import os
import ssl
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from fractions import Fraction
from itertools import dropwhile
from typing import cast

import av
import certifi
from av.container import InputContainer

from movseg.errors import InputError, ignore_warnings
from movseg.image.transforms import get_working_size, validate_frame_size
from movseg.video.base import describe_frame_rate
from movseg.video.container import (
    DECODER_LIMITS,
    VIDEO_FORMATS,
    describe_skipped_streams,
    select_video_stream,
)
from movseg.video.conversion import RgbConverter, get_display_size
from movseg.video.decoding import LazyFrame, decode_packets, index_frames, translate_conversion_errors
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame, format_frame_name
from movseg.video.live_base import ARRIVAL_TIME_BASE, LiveClock, LiveSource
from movseg.video.timestamps import (
    FrameTiming,
    TimestampNormalizer,
    create_normalizer,
    get_time_base,
    has_timing,
    select_frame_rate,
    uses_dts,
)

URL_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtsp", "rtsps", "tcp", "udp")
STANDARD_INPUT = "pipe:0"
READ_TIMEOUT_SECONDS = 10.0
"""Applies to URLs. A pipe is read until it is closed."""
RECONNECT_TIMEOUT_SECONDS = 30.0
RECONNECT_INTERVAL_SECONDS = 1.0
_BYE_PROBE_COUNT = 50_000

# In microseconds. By default FFmpeg buffers up to 5 s of frames, which would hide their arrival times.
_SHORT_ANALYSIS = {"analyzeduration": "100000"}
_PIPE_OPTIONS = {"protocol_whitelist": "file,pipe", "format_whitelist": VIDEO_FORMATS} | _SHORT_ANALYSIS
_URL_OPTIONS = {
    "protocol_whitelist": ",".join([*URL_SCHEMES, "rtp", "tls"]),
    "format_whitelist": f"{VIDEO_FORMATS},rtsp",
    "rtsp_flags": "prefer_tcp",
    "tls_verify": "1",
    "formatprobesize": "16384",
}


class _Timeout:
    """Seconds that can change after `av.open`, which converts its read timeout before each packet."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __float__(self) -> float:
        return float(self.seconds)


class StreamSource(LiveSource):
    """Reads a pipe or a URL. `frames` connects, and reconnects to a URL whose stream breaks off.

    Args:
        address: What FFmpeg opens.
        location: A description without credentials.
        frame_rate: Frames per second of a stream without timestamps. None uses arrival times.
        is_recording: Whether a file is behind the pipe, so that arrival times mean nothing.
    """

    def __init__(
        self, address: str, location: str, frame_rate: Fraction | None = None, *, is_recording: bool = False
    ) -> None:
        super().__init__(location)
        self._address = address
        self._is_remote = address.partition(":")[0] in URL_SCHEMES
        self._requested_rate = frame_rate
        self._is_recording = is_recording
        self._warnings: list[str] = []
        self._byte_count: int | None = None
        self._has_ended_normally = False
        self._read_timeout = _Timeout(READ_TIMEOUT_SECONDS)

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def frames(self) -> Generator[Frame]:
        """Yield the frames. Indices and times continue after a reconnection, with a gap.

        Raises:
            InputError: If the first connection fails, or no frame arrives for `RECONNECT_TIMEOUT_SECONDS`.
        """
        previous_frame = None
        previous_arrival = time.monotonic()
        for frame in self._read_connection():
            previous_frame, previous_arrival = frame, time.monotonic()
            yield frame
        while previous_frame and self._is_remote and not self._has_ended_normally:
            self._error_log.time_seconds = previous_frame.time_seconds
            self._error_log.record_container_error()
            for frame in self._reconnect_stream(previous_frame, previous_arrival):
                previous_frame, previous_arrival = frame, time.monotonic()
                yield frame

    def _reconnect_stream(self, previous_frame: Frame, previous_arrival: float) -> Generator[Frame]:
        """Yield the frames of the first new connection that has any."""
        deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
        reason = "no new frame"
        while time.monotonic() < deadline:
            time.sleep(RECONNECT_INTERVAL_SECONDS)
            has_frames = False
            try:
                for frame in self._continue_timeline(previous_frame, previous_arrival):
                    has_frames = True
                    yield frame
            except InputError as error:
                reason = error.reason
            if has_frames or self._has_ended_normally:
                return
        reason = (
            f"the stream broke off, and reconnecting failed for {RECONNECT_TIMEOUT_SECONDS:g} s ({reason})"
        )
        raise InputError(reason, path=self.location)

    def _continue_timeline(self, previous_frame: Frame, previous_arrival: float) -> Generator[Frame]:
        previous_byte_count = self._byte_count
        offset_seconds = 0.0
        for frame in self._read_connection():
            if self._byte_count and self._byte_count == previous_byte_count:
                # A file on a server is sent again from its beginning.
                if frame.index > previous_frame.index:
                    yield frame
                continue
            gap_seconds = frame.gap_seconds
            if frame.index == 0:
                gap_seconds = time.monotonic() - previous_arrival
                offset_seconds = previous_frame.time_seconds + gap_seconds - frame.time_seconds
            index = previous_frame.index + 1 + frame.index
            time_seconds = frame.time_seconds + offset_seconds
            yield replace(
                frame,
                index=index,
                name=format_frame_name(index),
                time_seconds=time_seconds,
                gap_seconds=gap_seconds,
            )

    def _read_connection(self) -> Generator[Frame]:
        """Yield the frames of one connection, from index 0 and time 0."""
        with self._open_connection() as container, translate_conversion_errors(self.location):
            stream = select_video_stream(container, self.location)
            self._byte_count = container.size
            self._warnings = describe_skipped_streams(container, stream)
            get_timing = self._create_timer(container, stream)
            packets = dropwhile(lambda packet: not packet.is_keyframe, self._read_packets(container, stream))
            # Each additional decoder thread would add one frame of latency.
            frames = decode_packets(stream, packets, self._error_log, thread_count=1)
            converter = None
            for index, frame, timing in index_frames(frames, get_timing, self._error_log):
                if self.size == (0, 0):
                    self.size = get_display_size(frame, stream)
                    validate_frame_size(self.size, self.location)
                converter = converter or RgbConverter(get_working_size(self.size))
                yield LazyFrame(index, timing, frame, self, converter).to_frame()

    def _create_timer(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Callable[[av.VideoFrame], FrameTiming]:
        """Set `frame_rate`, and return a function that gives each decoded frame its timing."""
        if has_timing(container, stream):
            self.frame_rate = select_frame_rate(container, stream)
            self._warnings += describe_frame_rate(self._requested_rate, has_timing=True)
            clock = LiveClock(
                self, create_normalizer(container, stream, self.frame_rate), get_time_base(stream)
            )
            if uses_dts(container):
                return lambda frame: clock.normalize_timestamp(frame.dts, frame.duration)
            return lambda frame: clock.normalize_timestamp(frame.best_effort_timestamp, frame.duration)
        self.frame_rate = self._requested_rate or DEFAULT_FRAME_RATE
        clock = LiveClock(self, TimestampNormalizer(ARRIVAL_TIME_BASE, self.frame_rate), ARRIVAL_TIME_BASE)
        if self._requested_rate or self._is_recording or container.size:
            self.is_frame_rate_guessed = self._requested_rate is None
            self._warnings += describe_frame_rate(self._requested_rate, has_timing=False)
            return lambda _: clock.normalize_timestamp(None)
        return lambda _: clock.normalize_timestamp(time.perf_counter_ns())

    def _open_connection(self) -> InputContainer:
        if self._address == STANDARD_INPUT and os.isatty(0):
            raise InputError("is a terminal; pipe a video into it", path=self.location)
        start_time = time.monotonic()
        self._read_timeout.seconds = READ_TIMEOUT_SECONDS
        timeouts = READ_TIMEOUT_SECONDS, cast(float, self._read_timeout)
        try:
            # Which options apply is known only after connecting, since a URL may redirect.
            with ignore_warnings(message="The demuxer did not use these options"):
                return av.open(
                    self._address,
                    container_options=self._get_container_options(),
                    options=DECODER_LIMITS,
                    timeout=timeouts if self._is_remote else None,
                )
        except (av.InvalidDataError, av.ArgumentError, av.EOFError):
            reason = "not a video in a format that can be streamed, such as MPEG-TS or Matroska"
        except av.FFmpegError as error:
            reason = str(error.strerror)
        # RTSP reports a timeout as invalid data.
        if self._is_remote and time.monotonic() - start_time >= READ_TIMEOUT_SECONDS:
            reason = f"no response in {READ_TIMEOUT_SECONDS:g} s"
        # Raised outside the handler, because FFmpeg's error contains the URL.
        raise InputError(reason, path=self.location)

    def _get_container_options(self) -> dict[str, str]:
        if not self._is_remote:
            return _PIPE_OPTIONS
        # The TLS library in PyAV's wheel looks for certificates only where Red Hat keeps them.
        options = _URL_OPTIONS | {"ca_file": ssl.get_default_verify_paths().cafile or certifi.where()}
        return options | _SHORT_ANALYSIS if self._address.startswith("http") else options

    def _read_packets(self, container: InputContainer, stream: av.VideoStream) -> Generator[av.Packet]:
        """Unlike the reader of files, this buffers no packet and does not retry after an error."""
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError:
            if not self._is_remote:
                self._error_log.record_container_error()
        else:
            # Only a known length or a BYE tells the end of a stream from a closed connection.
            has_length = bool(container.size or container.duration)
            self._has_ended_normally = self._has_received_bye(container) or has_length

    def _has_received_bye(self, container: InputContainer) -> bool:
        """Return whether an RTSP stream that has reached its end was ended by an RTCP BYE.

        FFmpeg reports a BYE and a closed connection alike. But after a BYE it no longer reads the socket, so
        a further read with an expired timeout reports the end again instead of the timeout. The timeout
        expires only when FFmpeg's clock ticks during the read, so the read is repeated.
        """
        if container.format.name != "rtsp":
            return False
        self._read_timeout.seconds = 0.0
        try:
            for _ in range(_BYE_PROBE_COUNT):
                list(container.demux())
        except av.FFmpegError:
            return False
        return True
