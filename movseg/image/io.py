"""Reading image files.

Pillow reads users' images, because it gives the size before it allocates and raises on corrupt data,
where OpenCV prints. Python opens every file, because OpenCV cannot open every path on every system.
"""

import io
import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from movseg.errors import InputError, ignore_warnings, translate_os_errors
from movseg.image.cinema import HEADER_BYTE_COUNT, decode_cinema_image, is_cinema_image, parse_cinema_size
from movseg.image.metadata import count_pages, parse_capture_time
from movseg.image.transforms import SIZE_LIMIT_TEXT, composite_on_black, validate_frame_size

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1")
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_JPEG_START = b"\xff\xd8"
_JPEG_RESTART_MARKERS = [bytes([0xFF, code]) for code in range(0xD0, 0xD8)]
_JPEG_PADDING_BYTE_COUNT = 64
_JPEG_END = b"\xff\xd9"
_PNG_BIT_DEPTH_OFFSET = 24
_SIGNATURE_BYTE_COUNT = 32


class CorruptImageError(InputError):
    """A file is readable, but does not contain a complete image."""


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """What an image file's header states.

    Attributes:
        size: Upright (width, height).
        bit_depth: Bits per color sample that `read_display_image` can keep.
        page_count: Pages, views or animation frames, of which only one is read. Thumbnails do not count.
        is_animated: Whether the pages are an animation.
        capture_time: EXIF date and time of capture. Naive unless EXIF states a UTC offset.
    """

    size: tuple[int, int]
    bit_depth: int
    page_count: int = 1
    is_animated: bool = False
    capture_time: datetime | None = None


def read_image_info(path: Path) -> ImageInfo:
    """Read an image's header. It raises the errors of `read_display_image`."""
    with _open_image_file(path) as (file, signature):
        if is_cinema_image(signature):
            size = parse_cinema_size(file.read(HEADER_BYTE_COUNT))
            validate_frame_size(size, path)
            return ImageInfo(size, bit_depth=16)
        with _open_pillow_image(file, signature, path) as image:
            # The override for PNG decodes the whole file, in case EXIF follows the pixels.
            exif = Image.Image.getexif(image)
            # Pillow reports a TIFF's size upright already.
            orientation = None if image.format == "TIFF" else exif.get(ExifTags.Base.Orientation)
            return ImageInfo(
                size=image.size[::-1] if orientation in _TRANSPOSING_ORIENTATIONS else image.size,
                bit_depth=16 if _is_16_bit(image, signature) else 8,
                capture_time=parse_capture_time(exif),
                is_animated=image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False),
                page_count=count_pages(image),
            )


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the upright (width, height), from the header alone."""
    return read_image_info(path).size


def read_display_image(path: Path, *, high_bit_depth: bool = False) -> np.ndarray:
    """Decode an image as a viewer displays it.

    Returns:
        (H, W, 3) RGB, upright and composited on black: uint16 if `high_bit_depth`, or else uint8.

    Raises:
        CorruptImageError: If the file is not a complete image.
        InputError: If the file is unreadable or exceeds the size limit.
    """
    with _open_image_file(path) as (file, signature):
        if is_cinema_image(signature):
            data = file.read()
            validate_frame_size(parse_cinema_size(data), path)
            rgb = decode_cinema_image(data)
        else:
            try:
                rgb = _decode_pillow_image(file, signature, path, high_bit_depth)
            except OSError:
                if not signature.startswith(_JPEG_START):
                    raise
                file.seek(0)
                rgb = _decode_unterminated_jpeg(file.read(), path)
    if high_bit_depth:
        return rgb if rgb.dtype == np.uint16 else rgb.astype(np.uint16) * 257
    return rgb if rgb.dtype == np.uint8 else (rgb >> 8).astype(np.uint8)


def is_image_intact(path: Path) -> bool:
    """Return True if a JPEG has its header and end marker, or a PNG's checksums match, without decoding.

    False means only that the image must be decoded to tell.
    """
    with (
        suppress(CorruptImageError),
        _open_image_file(path) as (file, signature),
        _open_pillow_image(file, signature, path) as image,
    ):
        if image.format == "PNG":
            image.verify()
            return True
        file.seek(-len(_JPEG_END), os.SEEK_END)
        return image.format in ("JPEG", "MPO") and file.read() == _JPEG_END
    return False


def read_raw_image(path: Path, flags: int = cv2.IMREAD_COLOR_RGB) -> np.ndarray:
    """Decode an image with OpenCV's `IMREAD_*` flags: by default to upright (H, W, 3) uint8 RGB."""
    with translate_os_errors(InputError, path):
        data = np.frombuffer(path.read_bytes(), np.uint8)
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None:
        raise InputError("not a readable image", path=path)
    return image


def _decode_pillow_image(file: BinaryIO, signature: bytes, path: Path, high_bit_depth: bool) -> np.ndarray:
    with _open_pillow_image(file, signature, path) as image:
        Image.Image.getexif(image)  # Caches the same EXIF that `read_image_info` sees.
        if high_bit_depth and image.mode == "RGB" and _is_16_bit(image, signature):
            image.load()  # Pillow detects corrupt data, but keeps only 8 bits.
            return read_raw_image(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit gray, which `convert` would clip at 255.
            return cv2.cvtColor(np.asarray(image).astype(np.uint16), cv2.COLOR_GRAY2RGB)
        if image.mode == "F":
            return cv2.cvtColor((np.asarray(image).clip(0, 1) * 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
        if image.has_transparency_data:
            return composite_on_black(np.asarray(image.convert("RGBA")))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_unterminated_jpeg(data: bytes, path: Path) -> np.ndarray:
    """Decode a JPEG that lacks only its end marker. If more is missing, the image depends on the padding."""
    images = []
    for filler in b"\x00", b"\x55":
        padding = b"".join(filler * _JPEG_PADDING_BYTE_COUNT + marker for marker in _JPEG_RESTART_MARKERS)
        file = io.BytesIO(data.removesuffix(b"\xff") + padding + _JPEG_END)
        images.append(_decode_pillow_image(file, _JPEG_START, path, high_bit_depth=False))
    if not np.array_equal(images[0], images[1]):
        raise OSError("the JPEG is truncated")
    return images[0]


def _is_16_bit(image: Image.Image, signature: bytes) -> bool:
    if image.format == "PNG":
        return signature[_PNG_BIT_DEPTH_OFFSET] == 16
    return image.format == "TIFF" and 16 in np.ravel(image.getexif().get(ExifTags.Base.BitsPerSample, ()))


def _open_pillow_image(file: BinaryIO, signature: bytes, path: Path) -> Image.Image:
    if signature[4:8] == b"ftyp" and signature[8:12] in _HEIF_BRANDS and b"avif" not in signature:
        # Registering the plugin would change Pillow for the whole process.
        from pillow_heif import HeifImageFile

        image: Image.Image = HeifImageFile(file)
    else:
        # TGA has no signature, so other files would be mistaken for it.
        image = Image.open(
            file, formats=[*_PILLOW_FORMATS, "TGA"] if path.suffix.lower() == ".tga" else _PILLOW_FORMATS
        )
    validate_frame_size(image.size, path)
    return image


@contextmanager
def _open_image_file(path: Path) -> Generator[tuple[BinaryIO, bytes]]:
    """Yield the file and its first bytes, and translate the errors of decoding it."""
    with translate_os_errors(InputError, path):
        file = path.open("rb")
    try:
        # Pillow warns of malformed EXIF, which is harmless, and of sizes that are rejected anyway.
        with file, ignore_warnings(module=r"PIL\.(Image|TiffImagePlugin)$"):
            signature = file.read(_SIGNATURE_BYTE_COUNT)
            file.seek(0)
            yield file, signature
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"the image size exceeds {SIZE_LIMIT_TEXT}", path=path) from error
    except UnidentifiedImageError as error:
        raise CorruptImageError("not an image", path=path) from error
    except Exception as error:  # Pillow's parsers raise many types, from OSError to SyntaxError.
        raise CorruptImageError("the image is corrupt or truncated", path=path) from error
