"""Encoding one audio track of an output video."""

from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.container import OutputContainer

from movseg.video.audio import SAMPLE_RATE, AudioTrack

_OPUS_SURROUND_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_OPUS_DISCRETE_MAPPING = "255"
_MINUS_3_DB = 0.5**0.5


class AudioTrackWriter:
    """Adds a stream to `container`, and copies consecutive samples of `track` to it.

    Args:
        container: An output whose header has not been written.
        track: The samples.
        codec: Name of the encoder.
        downmix: Mix more than two channels to stereo.
    """

    def __init__(self, container: OutputContainer, track: AudioTrack, codec: str, *, downmix: bool) -> None:
        self._container = container
        self._track = track
        self._mix_matrix = (
            _build_stereo_matrix(track.layout) if downmix and track.layout.nb_channels > 2 else None
        )
        self._layout = track.layout.name if self._mix_matrix is None else "stereo"
        options = {}
        if codec == "libopus":
            self._layout = self._layout.removesuffix("(side)")  # Opus has one pair of surround channels.
            if self._layout not in _OPUS_SURROUND_LAYOUTS:
                options["mapping_family"] = _OPUS_DISCRETE_MAPPING
        self._stream = cast(
            av.AudioStream, container.add_stream(codec, SAMPLE_RATE, options, layout=self._layout)
        )
        self._sample_count = 0

    def write_samples(self, source_offset: int, end_sample: int) -> None:
        """Extend the stream to `end_sample`. Its sample 0 is the track's sample `source_offset`."""
        while self._sample_count < end_sample:
            chunk_end = min(end_sample, self._sample_count + SAMPLE_RATE)  # A gap may last for hours.
            samples = self._track.read_samples(source_offset + self._sample_count, source_offset + chunk_end)
            if self._mix_matrix is not None:
                samples = samples @ self._mix_matrix
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout=self._layout)
            frame.sample_rate = SAMPLE_RATE
            frame.pts = self._sample_count
            frame.time_base = Fraction(1, SAMPLE_RATE)
            self._container.mux(self._stream.encode(frame))
            self._sample_count = chunk_end

    def flush_encoder(self) -> None:
        self._container.mux(self._stream.encode(None))


def _build_stereo_matrix(layout: av.AudioLayout) -> np.ndarray:
    """Return (channels, 2) float32 gains. Each column sums to at most 1, so that the mix cannot clip.

    FFmpeg's mixer rejects channels without a position, such as those of a multitrack recorder.
    """
    gains = np.array([_get_stereo_gains(channel.name) for channel in layout.channels], np.float32)
    matrix: np.ndarray = gains / max(1, gains.sum(axis=0).max())
    return matrix


def _get_stereo_gains(channel_name: str) -> tuple[float, float]:
    if channel_name.startswith("LFE"):
        return 0, 0
    gain = 1 if channel_name in ("FL", "FR") else _MINUS_3_DB
    side = channel_name[-1]
    return (0 if side == "R" else gain), (0 if side == "L" else gain)
