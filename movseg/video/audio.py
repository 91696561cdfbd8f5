"""Reading a video file's audio on the time axis of its frames."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.stream import Discard, Disposition

from movseg.video.base import Source
from movseg.video.container import open_container
from movseg.video.decode_errors import DecodeError, DecodeErrorKind
from movseg.video.file import VideoFile
from movseg.video.timestamps import MAX_FRAME_RATE, create_normalizer, get_start_seconds, get_time_base

SAMPLE_RATE = 48000
_MAX_DRIFT_SECONDS = 0.02
"""A smaller timestamp error is rounding, and trimming or padding there would click."""
_PREROLL_SECONDS = 2
"""Packets this long before the requested samples are decoded, to initialize the decoder."""
_MIX_OPTIONS = {"rematrix_maxval": "1"}  # By default FFmpeg normalizes a mix only for integer samples.


class _Chunk(NamedTuple):
    start_sample: int
    samples: np.ndarray
    """(samples, channels) float32."""


class _StreamReader:
    """Reads one audio stream through a demuxer of its own."""

    def __init__(self, path: Path, stream_index: int, layout: av.AudioLayout) -> None:
        self.layout = layout
        self.has_errors = False
        self._start_seconds = 0.0
        self._chunks = self._resample_frames(self._decode_frames(path, stream_index))
        self._chunk: _Chunk | None = _Chunk(0, np.zeros((0, layout.nb_channels), np.float32))

    def read_samples(self, start: int, end: int) -> np.ndarray:
        self._start_seconds = start / SAMPLE_RATE
        samples = np.zeros((end - start, self.layout.nb_channels), np.float32)
        while self._chunk is not None:
            chunk_start, chunk = self._chunk
            chunk_end = chunk_start + len(chunk)
            low, high = max(start, chunk_start), min(end, chunk_end)
            if low < high:
                samples[low - start : high - start] = chunk[low - chunk_start : high - chunk_start]
            if chunk_end >= end:
                break
            self._chunk = next(self._chunks, None)
        return samples

    def close(self) -> None:
        self._chunks.close()

    def _resample_frames(self, timed_frames: Generator[tuple[av.AudioFrame, float]]) -> Generator[_Chunk]:
        resampler = av.AudioResampler()
        resampler_format = None
        expected_seconds = 0.0
        position = 0

        def resample_frame(frame: av.AudioFrame | None) -> Generator[_Chunk]:
            nonlocal position
            for resampled in resampler.resample(frame):
                yield _Chunk(position, resampled.to_ndarray().reshape(resampled.samples, -1))
                position += resampled.samples

        with closing(timed_frames):
            for frame, time_seconds in timed_frames:
                frame_format = frame.format.name, frame.layout.name, frame.sample_rate
                if (
                    frame_format != resampler_format
                    or abs(time_seconds - expected_seconds) > _MAX_DRIFT_SECONDS
                ):
                    yield from resample_frame(None)
                    resampler = av.AudioResampler(
                        "flt", self.layout, SAMPLE_RATE, options=_MIX_OPTIONS, threads=1
                    )
                    resampler_format = frame_format
                    expected_seconds = time_seconds
                    position = round(time_seconds * SAMPLE_RATE)
                expected_seconds += frame.samples / frame.sample_rate
                yield from resample_frame(frame)
        yield from resample_frame(None)

    def _decode_frames(self, path: Path, stream_index: int) -> Generator[tuple[av.AudioFrame, float]]:
        with open_container(path) as container:
            for other_stream in container.streams:
                other_stream.discard = Discard.default if other_stream.index == stream_index else Discard.all
            stream = next(stream for stream in container.streams.audio if stream.index == stream_index)
            normalizer = create_normalizer(container, stream, Fraction(MAX_FRAME_RATE))
            time_base = float(get_time_base(stream))
            offset_seconds = -float(get_start_seconds(container) or 0)
            has_started = False
            time_seconds = 0.0
            try:
                for packet in container.demux(stream):
                    # Priming samples have timestamps before the start of the file.
                    if packet.pts is not None and (has_started or packet.pts >= (stream.start_time or 0)):
                        has_started = True
                        packet_seconds = normalizer.normalize_timestamp(
                            packet.pts, packet.duration
                        ).time_seconds
                        offset_seconds = packet_seconds - packet.pts * time_base
                        if packet_seconds < self._start_seconds - _PREROLL_SECONDS:
                            continue
                    for frame in self._decode_packet(packet):
                        if frame.pts is not None:
                            time_seconds = frame.pts * time_base + offset_seconds
                        yield frame, time_seconds
                        time_seconds += frame.samples / frame.sample_rate
            except av.FFmpegError:
                self.has_errors = True

    def _decode_packet(self, packet: av.Packet[av.AudioStream]) -> list[av.AudioFrame]:
        try:
            return packet.decode()
        except av.FFmpegError:
            self.has_errors = True
            return []


class AudioTrack:
    """One audio stream, or several mono streams as the channels of one track.

    The rate is `SAMPLE_RATE`. Sample 0 is at time 0 of the frames, and gaps are silent.
    """

    def __init__(self, readers: list[_StreamReader]) -> None:
        self._readers = readers
        if len(readers) == 1:
            self.layout = readers[0].layout
        else:
            self.layout = av.AudioLayout("stereo" if len(readers) == 2 else f"{len(readers)} channels")

    def read_samples(self, start: int, end: int) -> np.ndarray:
        """Return samples `start` to `end` as (samples, channels) float32. Calls must not go backward."""
        return np.hstack([reader.read_samples(start, end) for reader in self._readers])


@dataclass(frozen=True)
class AudioReader:
    """All audio of a file."""

    tracks: list[AudioTrack]
    """The default track comes first."""


@contextmanager
def open_audio_reader(
    source: Source, on_error: Callable[[DecodeError], None]
) -> Generator[AudioReader | None]:
    """Yield a reader of the source's audio, or None if it has no decodable audio stream.

    Args:
        source: Any source. Only a video file has audio.
        on_error: Called on exit if some or all of the audio could not be decoded.
    """
    if not isinstance(source, VideoFile):
        yield None
        return
    with open_container(source.path) as container:
        streams = [stream for stream in container.streams.audio if stream.cctx and stream.cctx.channels]
        has_errors = bool(container.streams.audio) and not streams
        # Broadcast formats store each channel as a mono stream.
        is_split = all(stream.cctx.channels == 1 for stream in streams)
        if not is_split:
            streams.sort(key=lambda stream: Disposition.default not in stream.disposition)
        readers = [_StreamReader(source.path, stream.index, _get_layout(stream)) for stream in streams]
    groups = [readers] if is_split else [[reader] for reader in readers]
    with ExitStack() as stack:
        for reader in readers:
            stack.callback(reader.close)
        yield AudioReader([AudioTrack(group) for group in groups]) if readers else None
    if has_errors or any(reader.has_errors for reader in readers):
        on_error(DecodeError(DecodeErrorKind.UNDECODABLE_AUDIO))


def _get_layout(stream: av.AudioStream) -> av.AudioLayout:
    channel_count = stream.cctx.channels
    return (
        stream.cctx.layout
        if channel_count > 2
        else av.AudioLayout("mono" if channel_count == 1 else "stereo")
    )
