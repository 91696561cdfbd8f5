"""Opening a video file without following references, and selecting its main stream."""

from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

from movseg.errors import InputError
from movseg.image.transforms import MAX_PIXEL_COUNT, MAX_SIDE_LENGTH, format_size, validate_frame_size

# Only self-contained formats. FFmpeg also reads playlists and scripts (hls, concat, sdp, image2 patterns),
# which open other files and hosts, and it renders text files as video.
VIDEO_FORMATS = (
    "apng,asf,av1,avi,cine,dhav,dv,flv,gif,h263,h264,hevc,ivf,jpeg_pipe,live_flv,m4v,matroska,mjpeg,mov,"
    "mpeg,mpegts,mpegvideo,mpjpeg,mxf,nut,obu,ogg,png_pipe,rm,ser,vc1,vvc,webp_anim,wtv,yuv4mpegpipe"
)
_AUDIO_FORMATS = "aac,ac3,aiff,amr,caf,flac,mp3,wav"  # Opened only to report that they contain no video.
_HEIC_BRANDS = ("heic", "heix", "mif1")
_THUMBNAIL_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails

DECODER_LIMITS = {"max_pixels": str(MAX_PIXEL_COUNT + 64 * MAX_SIDE_LENGTH)}
"""Stops a decoder before it allocates. The margin covers rows, which it pads to 64 pixels."""


class AudioOnlyError(InputError):
    """A container has audio, and no video stream."""


def open_container(path: Path) -> InputContainer:
    """Open `path` as a local file, even if its name resembles a URL or a pattern."""
    options = {"protocol_whitelist": "file", "format_whitelist": f"{VIDEO_FORMATS},{_AUDIO_FORMATS}"}
    try:
        return av.open(f"file:{path}", container_options=options, options=DECODER_LIMITS)
    except PermissionError as error:
        raise InputError(str(error.strerror), path=path) from error
    except av.FFmpegError as error:
        raise InputError("not a video in a supported format, or its header is damaged", path=path) from error


def select_video_stream(container: InputContainer, location: Path | str) -> av.VideoStream:
    """Return the main video stream: not cover art, a thumbnail track or a low-resolution proxy.

    Raises:
        InputError: If there is no decodable video stream, or its frame size exceeds the limit.
    """
    if container.metadata.get("major_brand") in _HEIC_BRANDS:
        # Its streams are tiles, and one tile would be mistaken for the image.
        raise InputError("the HEIC image is corrupt or unsupported", path=location)
    streams = _list_video_streams(container)
    if not streams:
        if container.streams.audio:
            raise AudioOnlyError("the file contains only audio", path=location)
        raise InputError("the file contains no video", path=location)
    decodable_streams = [stream for stream in streams if stream.cctx is not None]
    if not decodable_streams:
        raise InputError("the video codec is not supported", path=location)

    def rank_stream(stream: av.VideoStream) -> tuple[bool, bool, int]:
        # Muxers flag the first stream as the default automatically, so only a later flag is deliberate.
        is_explicit_default = Disposition.default in stream.disposition & ~streams[0].disposition
        return stream.frames != 1, is_explicit_default, stream.cctx.width * stream.cctx.height

    stream = max(decodable_streams, key=rank_stream)
    validate_frame_size((stream.cctx.width, stream.cctx.height), location)
    return stream


def describe_skipped_streams(container: InputContainer, selected: av.VideoStream) -> list[str]:
    """Return a warning for each video stream other than `selected`, such as a second lens or a proxy."""
    return [
        f"video stream {stream.index} ({_describe_stream(stream)}) is skipped; "
        f"only stream {selected.index} ({_describe_stream(selected)}) is read"
        for stream in _list_video_streams(container)
        if stream.index != selected.index
    ]


def _describe_stream(stream: av.VideoStream) -> str:
    return (
        "unsupported codec" if stream.cctx is None else format_size((stream.cctx.width, stream.cctx.height))
    )


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & _THUMBNAIL_DISPOSITIONS]
