"""Encoding videos: BT.709 in limited range, with the frames' timing and no location, date or title."""

import math
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import (
    ColorPrimaries,
    ColorRange,
    Colorspace,
    ColorTrc,
    VideoReformatter,
)

from movseg.errors import OutputError
from movseg.image.transforms import downsample_2x, format_size
from movseg.profiling import profile_section
from movseg.video.audio import SAMPLE_RATE, AudioReader
from movseg.video.audio_writer import AudioTrackWriter
from movseg.video.frame import Frame
from movseg.video.metadata import Timecode
from movseg.video.timestamps import MAX_STEP_SECONDS

_PREVIEW_TIMESCALE = 90000
_RGB_TO_YUV = np.array(
    [[0.1826, 0.6142, 0.062, 16], [-0.1006, -0.3386, 0.4392, 128], [0.4392, -0.3989, -0.0403, 128]]
)
"""BT.709 in limited range. The last column is the offset."""
_INPUT_FORMATS = {(3, 1): "rgb24", (4, 1): "rgba", (3, 2): "rgb48le", (4, 2): "rgba64le"}
"""By channel count and bytes per sample."""
_FRAGMENTED_MP4_OPTIONS = {
    "movflags": "delay_moov+default_base_moof",
    "frag_duration": "500000",
    "flush_packets": "1",
}
_STREAMED_WEBM_OPTIONS = {"cluster_time_limit": "500", "flush_packets": "1"}
_MIN_TIMESCALE = 24000
_MAX_RATE_DENOMINATOR = 3600
_SNAP_TOLERANCE_SECONDS = 0.0011
"""Matroska rounds times to milliseconds, and editors need a constant frame rate to be exactly constant."""


@dataclass(frozen=True)
class EncoderConfig:
    """An output format. `options` must disable encoder delay, so that packets can be given durations."""

    muxer: str
    codec: str
    pixel_format: str
    options: Mapping[str, str]
    audio_codec: str
    is_preview: bool = False
    """A preview shows each frame at its `time_seconds`. Other videos start at time 0."""


# A constant quantizer avoids the analysis pass of rate control.
PREVIEW_H264 = EncoderConfig(
    "mp4", "libx264", "yuv420p", {"preset": "ultrafast", "tune": "zerolatency", "qp": "30"}, "aac", True
)
CLIP_H264 = EncoderConfig(
    "mp4", "libx264", "yuv420p", {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}, "aac"
)
PRORES = EncoderConfig(
    "mov",
    "prores_ks",
    "yuva444p10le",
    {"profile": "4444", "vendor": "apl0", "flags": "+qscale", "global_quality": "472"},
    "pcm_s24le",
)
VP9 = EncoderConfig(
    "webm",
    "libvpx-vp9",
    "yuva420p",
    {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "6", "lag-in-frames": "0"},
    "libopus",
)


class VideoWriter:
    """Encodes frames, and the audio that accompanies them, into an open container."""

    def __init__(
        self,
        path: Path,
        container: OutputContainer,
        size: tuple[int, int],
        frame_rate: Fraction,
        config: EncoderConfig,
        audio: AudioReader | None,
        timecode: Timecode | None,
    ) -> None:
        self._path = path
        self._container = container
        self._size = size
        self._config = config
        self._timecode = timecode
        if config.is_preview:
            self._frame_rate = frame_rate
            self._time_base = Fraction(1, _PREVIEW_TIMESCALE)
        else:
            self._frame_rate = frame_rate.limit_denominator(_MAX_RATE_DENOMINATOR)
            numerator = self._frame_rate.numerator
            self._time_base = Fraction(1, numerator * math.ceil(_MIN_TIMESCALE / numerator))
        # 4:2:0 is the only H.264 format that every player takes, and it cannot have an odd size.
        is_h264 = config.codec == "libx264"
        self._padding = (size[0] % 2, size[1] % 2) if is_h264 else (0, 0)
        self._video_stream = self._add_video_stream()
        tracks = audio.tracks if audio else []
        self._audio_writers = [
            AudioTrackWriter(container, track, config.audio_codec, downmix=is_h264)
            for track in (tracks[:1] if is_h264 else tracks)
        ]
        self._reformatter = VideoReformatter()
        self._start_seconds: float | None = None
        self._previous_pts = -1

    @profile_section("writing")
    def write_frame(self, image: np.ndarray, frame: Frame) -> None:
        """Append an image at the time of `frame`, and the audio up to the end of `frame`.

        Args:
            image: (H, W, 3) RGB or (H, W, 4) RGBA of uint8 or uint16. H.264 also takes (H, W) uint8 gray.
            frame: Provides the time and the duration.
        """
        if image.shape[1::-1] != self._size:
            raise ValueError(
                f"an image of shape {image.shape} does not fit a {format_size(self._size)} video"
            )
        if self._start_seconds is None:
            self._start_seconds = 0.0 if self._config.is_preview else frame.time_seconds
            if self._timecode:
                self._video_stream.metadata["timecode"] = self._timecode.format_label(frame.time_seconds)
        # Images may be taken days apart, which is more than a container can store between two frames.
        latest_seconds = float(max(0, self._previous_pts) * self._time_base) + MAX_STEP_SECONDS
        if self._previous_pts >= 0 and frame.time_seconds - self._start_seconds > latest_seconds:
            self._start_seconds = frame.time_seconds - latest_seconds
        if any(self._padding):
            image = cv2.copyMakeBorder(image, 0, self._padding[1], 0, self._padding[0], cv2.BORDER_REPLICATE)
        pts = max(self._previous_pts + 1, self._to_ticks(frame.time_seconds - self._start_seconds))
        duration = max(
            1, self._to_ticks(min(frame.duration_seconds or float(1 / self._frame_rate), MAX_STEP_SECONDS))
        )
        self._previous_pts = pts
        with _translate_ffmpeg_errors(self._path):
            video_frame = self._convert_image(image)
            video_frame.pts = pts
            video_frame.time_base = self._time_base
            # The ProRes encoder takes these tags from the frame.
            video_frame.color_primaries = ColorPrimaries.BT709
            video_frame.color_trc = ColorTrc.BT709
            end_sample = round((pts + duration) * self._time_base * SAMPLE_RATE)
            for audio_writer in self._audio_writers:
                audio_writer.write_samples(round(self._start_seconds * SAMPLE_RATE), end_sample)
            for packet in self._video_stream.encode(video_frame):
                packet.duration = duration
                self._container.mux(packet)

    def flush_audio(self) -> None:
        """Write the samples that the audio encoder has buffered."""
        for audio_writer in self._audio_writers:
            audio_writer.flush_encoder()

    def _add_video_stream(self) -> av.VideoStream:
        stream = self._container.add_stream(self._config.codec, self._frame_rate, dict(self._config.options))
        stream = cast(av.VideoStream, stream)
        stream.time_base = self._time_base
        encoder = stream.cctx
        encoder.width = self._size[0] + self._padding[0]
        encoder.height = self._size[1] + self._padding[1]
        encoder.pix_fmt = self._config.pixel_format
        encoder.colorspace = Colorspace.ITU709
        encoder.color_range = ColorRange.MPEG
        encoder.color_primaries = ColorPrimaries.BT709
        encoder.color_trc = ColorTrc.BT709
        encoder.time_base = self._time_base
        encoder.thread_count = 1
        return stream

    def _convert_image(self, image: np.ndarray) -> av.VideoFrame:
        if self._config.pixel_format == "yuv420p" and image.dtype == np.uint8 and image.shape[2:] != (4,):
            return _convert_to_yuv420(image)
        return self._reformatter.reformat(
            av.VideoFrame.from_ndarray(image, format=_INPUT_FORMATS[image.shape[2], image.itemsize]),
            format=self._config.pixel_format,
            dst_color_range=ColorRange.MPEG,
            dst_colorspace=Colorspace.ITU709,
            threads=1,
        )

    def _to_ticks(self, seconds: float) -> int:
        snapped_time = round(seconds * self._frame_rate) / self._frame_rate
        if not self._config.is_preview and abs(snapped_time - seconds) < _SNAP_TOLERANCE_SECONDS:
            return round(snapped_time / self._time_base)
        return round(seconds * self._time_base.denominator)


@contextmanager
def open_video_writer(
    path: Path,
    size: tuple[int, int],
    frame_rate: Fraction,
    config: EncoderConfig = PREVIEW_H264,
    *,
    audio: AudioReader | None = None,
    timecode: Timecode | None = None,
    crash_safe: bool = False,
) -> Generator[VideoWriter]:
    """Yield a writer of the file `path`, whatever its suffix. The file is complete when the block ends.

    Args:
        path: Output file, which is replaced.
        size: (width, height) of every image.
        frame_rate: Nominal frames per second.
        config: Container and codecs.
        audio: The source's audio, to be copied for the duration of the frames.
        timecode: The source's timecode. The video starts with the label of its own first frame.
        crash_safe: Write fragments of half a second, so that the file is readable if the process is killed.

    Raises:
        OutputError: If encoding or writing fails.
    """
    # Without `bitexact`, WebM gets random ids, and equal runs would give different files.
    options = {} if config.is_preview else {"fflags": "+bitexact"}
    if config.muxer != "webm":
        # The movie timescale quantizes the start time, and defaults to milliseconds.
        options["movie_timescale"] = str(_PREVIEW_TIMESCALE if config.is_preview else SAMPLE_RATE)
    if crash_safe:
        options |= _STREAMED_WEBM_OPTIONS if config.muxer == "webm" else _FRAGMENTED_MP4_OPTIONS
    with _translate_ffmpeg_errors(path):
        container = av.open(f"file:{path}", "w", format=config.muxer, container_options=options)
    try:
        with _translate_ffmpeg_errors(path):
            writer = VideoWriter(path, container, size, frame_rate, config, audio, timecode)
        yield writer
        with _translate_ffmpeg_errors(path):
            writer.flush_audio()
            container.close()
    finally:
        with suppress(av.FFmpegError):  # A failure to close must not hide the error that ended the block.
            container.close()


def _convert_to_yuv420(image: np.ndarray) -> av.VideoFrame:
    """Convert uint8 gray or RGB of an even size. FFmpeg's scaler is slower at this, and tints gray."""
    frame = av.VideoFrame(image.shape[1], image.shape[0], "yuv420p")
    luma, *chroma = (np.asarray(plane).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes)
    if image.ndim == 2:
        cv2.convertScaleAbs(image, luma, alpha=219 / 255, beta=16)
        for plane in chroma:
            plane.fill(128)
    else:
        channels = cv2.split(cv2.transform(image, _RGB_TO_YUV))
        luma[:] = channels[0]
        for plane, channel in zip(chroma, channels[1:], strict=True):
            plane[:] = downsample_2x(channel)
    return frame


@contextmanager
def _translate_ffmpeg_errors(path: Path) -> Generator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise OutputError(str(error.strerror), path=path) from error
