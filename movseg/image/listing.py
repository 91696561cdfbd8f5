"""Decides which files are images, and their order in a directory."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av

from movseg.errors import InputError
from movseg.image.io import CorruptImageError, read_image_info

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .dpx .exr .heic .heif .hif .jfif .jp2 .jpe .jpeg .jpg .pgm .png .pnm .ppm .tga "  # noqa: SIM905
    ".tif .tiff .webp".split()
)
CAMERA_RAW_SUFFIXES = frozenset(
    ".ari .arw .braw .cr2 .cr3 .crm .dng .nef .orf .pef .r3d .raf .rw2 .srw".split()  # noqa: SIM905
)
_IMAGE_STREAM_OPTIONS = {"format_whitelist": "jpeg_pipe,mjpeg,png_pipe", "protocol_whitelist": "file"}


def list_image_files(directory: Path) -> list[Path]:
    """Return the image files directly in `directory`, in natural order, without hidden files.

    They are the files with one of `IMAGE_SUFFIXES`, even if corrupt. Only if there are none are other files
    tested by content: beside proper images, they are backups and thumbnails.
    """
    paths = [
        path
        for path in directory.iterdir()
        # A broken link is a missing frame.
        if not path.name.startswith(".") and (path.is_file() or not path.exists())
    ]
    image_paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    return sorted(image_paths or filter(_is_readable_image, paths), key=_get_natural_sort_key)


def get_image_stem(path: Path) -> str:
    """Return the file name without its suffix, if that is an image suffix: `frame.0001` has none."""
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def is_single_image(path: Path) -> bool:
    """Return True if the file's content is an image, and not an animation or a stream of images."""
    try:
        if read_image_info(path).is_animated:
            return False
    except CorruptImageError:
        return False
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    # An MJPEG or PNG stream begins like one image.
    with (
        suppress(av.FFmpegError),
        av.open(f"file:{path}", container_options=_IMAGE_STREAM_OPTIONS) as container,
    ):
        return len(list(islice((packet for packet in container.demux() if packet.size), 2))) < 2
    return True


def _get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", get_image_stem(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _is_readable_image(path: Path) -> bool:
    with suppress(InputError):
        return path.suffix.lower() not in CAMERA_RAW_SUFFIXES and is_single_image(path)
    return False
