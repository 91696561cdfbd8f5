"""Classifying a file by its content, without decoding it."""

import stat
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from movseg.errors import InputError, translate_os_errors
from movseg.image.listing import CAMERA_RAW_SUFFIXES, IMAGE_SUFFIXES, is_single_image
from movseg.video.container import AudioOnlyError, open_container, select_video_stream

# These only decide whether a file that could NOT be read is worth reporting.
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | frozenset(
    ".264 .265 .360 .3g2 .3gp .asf .av1 .avi .cin .cine .dav .divx .dv .f4v .flv .gif .h264 .h265 .hdr .hevc "  # noqa: SIM905
    ".insv .ivf .jxl .lrv .m2t .m2ts .m2v .m3u8 .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv "
    ".psd .rm .rmvb .tod .ts .vob .vro .webm .wmv .y4m .yuv".split()
)
_MEDIA_SIGNATURES = ((4, b"ftyp"), (4, b"mdat"), (8, b"AVI "), (0, b"\x1a\x45\xdf\xa3"), (0, b"\xff\xd8\xff"))
"""The byte offset and the bytes that begin MP4, MOV, AVI, Matroska and JPEG files."""
_HEAD_BYTE_COUNT = 16


class MediaKind(Enum):
    VIDEO = "video"
    IMAGE = "image"
    UNREADABLE = "unreadable"
    """It may be a video or an image, but is corrupt, unsupported, too large or inaccessible."""
    OTHER = "other"
    """Text, audio without the suffix of a video, or any other file without images."""


@dataclass(frozen=True)
class ProbeResult:
    kind: MediaKind
    reason: str = ""
    """Why the file is neither a video nor an image."""


def probe_file(path: Path) -> ProbeResult:
    """Classify a file from its headers. `open_source` may still find that no frame is decodable."""
    try:
        with translate_os_errors(InputError, path):
            if not stat.S_ISREG(path.stat().st_mode):
                return ProbeResult(MediaKind.OTHER, "not a regular file")
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTE_COUNT)
        reject_camera_raw(path)
        if is_single_image(path):
            return ProbeResult(MediaKind.IMAGE)
    except InputError as error:
        return ProbeResult(MediaKind.UNREADABLE, error.reason)
    has_media_suffix = path.suffix.lower() in _MEDIA_SUFFIXES
    try:
        container = open_container(path)
    except InputError as error:
        has_signature = any(head.startswith(signature, offset) for offset, signature in _MEDIA_SIGNATURES)
        is_media = has_signature or has_media_suffix
        reason = error.reason if head else "the file is empty"
        return ProbeResult(MediaKind.UNREADABLE if is_media else MediaKind.OTHER, reason)
    try:
        with container:
            select_video_stream(container, path)
    except AudioOnlyError as error:
        return ProbeResult(MediaKind.UNREADABLE if has_media_suffix else MediaKind.OTHER, error.reason)
    except InputError as error:
        return ProbeResult(MediaKind.UNREADABLE, error.reason)
    return ProbeResult(MediaKind.VIDEO)


def reject_camera_raw(path: Path) -> None:
    """Raise `InputError` for a camera raw file, whose embedded thumbnail would be mistaken for the image."""
    if path.suffix.lower() in CAMERA_RAW_SUFFIXES:
        raise InputError("camera raw files are not supported; convert it to JPEG, TIFF or ProRes", path=path)
