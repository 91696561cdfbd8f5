"""Encoding arrays as PNG and JPEG."""

import struct

import cv2
import numpy as np
from isal import isal_zlib

from movseg.profiling import profile_section

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOR_TYPES = {1: 0, 3: 2, 4: 6}
"""By channel count."""
_PNG_PALETTE_COLOR_TYPE = 3
_PNG_FILTER_NONE, _PNG_FILTER_UP = 0, 2
_JPEG_QUALITY = 95


@profile_section("writing")
def encode_png(image: np.ndarray, *, palette: bytes | None = None) -> bytes:
    """Encode an (H, W) gray, (H, W, 3) RGB or (H, W, 4) RGBA image of uint8 or uint16 as PNG.

    ISA-L compresses several times faster than the zlib in OpenCV and Pillow.

    Args:
        image: The pixels.
        palette: Up to 256 RGB triples. `image` is then (H, W) uint8 indices into them.
    """
    height, width = image.shape[:2]
    channel_count = image.shape[2] if image.ndim == 3 else 1
    rows = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    # Each scanline starts with its filter type. Masks compress best unfiltered.
    scanlines = np.empty((height, 1 + rows.shape[1]), np.uint8)
    scanlines[:, 0] = _PNG_FILTER_NONE if channel_count == 1 else _PNG_FILTER_UP
    scanlines[:, 1:] = rows
    if channel_count > 1:
        scanlines[1:, 1:] -= rows[:-1]
    color_type = _PNG_PALETTE_COLOR_TYPE if palette else _PNG_COLOR_TYPES[channel_count]
    chunks = [(b"IHDR", struct.pack(">2I5B", width, height, 8 * image.itemsize, color_type, 0, 0, 0))]
    if palette:
        chunks.append((b"PLTE", palette))
    chunks += (b"IDAT", isal_zlib.compress(scanlines.data)), (b"IEND", b"")
    return _PNG_SIGNATURE + b"".join(_pack_png_chunk(name, data) for name, data in chunks)


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode an (H, W, 3) uint8 RGB image as JPEG."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def _pack_png_chunk(name: bytes, data: bytes) -> bytes:
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(name))
    return len(data).to_bytes(4) + name + data + checksum.to_bytes(4)
