"""Decoding OpenEXR and DPX, which Pillow does not read, with FFmpeg."""

import re
import struct
from typing import cast

import av
import numpy as np

HEADER_BYTE_COUNT = 65536

_EXR_MAGIC = b"\x76\x2f\x31\x01"
_DPX_BYTE_ORDERS = {b"SDPX": ">", b"XPDS": "<"}
_DPX_SIZE_OFFSET = 772
_EXR_TILED_FLAG, _EXR_MULTIPART_FLAG = 0x200, 0x1000
_EXR_ATTRIBUTE = re.compile(rb"([^\0]+)\0[^\0]+\0(.{4})", re.DOTALL)  # Name, type and size.
_EXR_CHANNEL = re.compile(rb"([^\0]+)\0.{16}", re.DOTALL)
_MAX_LEVEL = 65535


def is_cinema_image(header: bytes) -> bool:
    """Return True if a file that starts with `header` is an OpenEXR or DPX image."""
    return header[:4] == _EXR_MAGIC or header[:4] in _DPX_BYTE_ORDERS


def parse_cinema_size(header: bytes) -> tuple[int, int]:
    """Return (width, height). Raises `KeyError` or `struct.error` if `header` is malformed."""
    if header[:4] == _EXR_MAGIC:
        attributes, _ = _parse_exr_header(header)
        left, top, right, bottom = struct.unpack("<4i", attributes[b"displayWindow"])
        return right - left + 1, bottom - top + 1
    width, height = struct.unpack_from(f"{_DPX_BYTE_ORDERS[header[:4]]}2I", header, _DPX_SIZE_OFFSET)
    return width, height


def decode_cinema_image(data: bytes) -> np.ndarray:
    """Decode a file to (H, W, 3) uint16 RGB. OpenEXR's linear light is clipped at 1 and encoded as sRGB."""
    is_exr = data[:4] == _EXR_MAGIC
    decoder = cast(av.VideoCodecContext, av.CodecContext.create("exr" if is_exr else "dpx", "r"))
    decoder.thread_count = 1
    decoder.options = {"err_detect": "explode"}
    if is_exr:
        attributes, table_offset = _parse_exr_header(data)
        _validate_exr_length(data, table_offset)
        decoder.options["layer"] = _select_exr_layer(attributes[b"channels"])
    (frame,) = decoder.decode(av.Packet(data))
    if not is_exr:
        return frame.reformat(format="rgb48le", threads=1).to_ndarray().copy()
    # OpenEXR's alpha is premultiplied, so the color planes are already composited on black.
    dtype = np.dtype(f"<f{frame.format.components[0].bits // 8}")
    planes = [
        np.asarray(plane).view(dtype).reshape(frame.height, -1)[:, : frame.width] for plane in frame.planes
    ]
    rgb_order = (2, 0, 1) if frame.format.is_rgb else (0, 0, 0)
    light = np.nan_to_num(np.dstack([planes[index] for index in rgb_order]).astype(np.float32)).clip(0, 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.round(signal * _MAX_LEVEL).astype(np.uint16)


def _parse_exr_header(data: bytes) -> tuple[dict[bytes, bytes], int]:
    """Return the first header's attributes by name, and the offset of the byte after it."""
    attributes = {}
    offset = 8
    while match := _EXR_ATTRIBUTE.match(data, offset):
        offset = match.end() + int.from_bytes(match[2], "little")
        attributes[match[1]] = data[match.end() : offset]
    return attributes, offset + 1


def _validate_exr_length(data: bytes, table_offset: int) -> None:
    """Raise `ValueError` or `struct.error` if chunks are missing, which FFmpeg would fill with black."""
    (flags,) = struct.unpack_from("<I", data, 4)
    if flags & _EXR_MULTIPART_FLAG:
        return
    # The table of chunk offsets ends where the first chunk begins.
    chunk_offsets: list[int] = []
    table_end = len(data)
    while table_offset < table_end:
        chunk_offsets += struct.unpack_from("<Q", data, table_offset)
        table_end = min(table_end, chunk_offsets[-1])
        table_offset += 8
    size_offset = max(chunk_offsets) + (16 if flags & _EXR_TILED_FLAG else 4)
    (chunk_size,) = struct.unpack_from("<I", data, size_offset)
    if table_end == 0 or size_offset + 4 + chunk_size > len(data):
        raise ValueError("the OpenEXR file is truncated")


def _select_exr_layer(channel_list: bytes) -> str:
    """Return the layer with the rendered image: the unnamed one, a `Combined` pass, or else the first."""
    names = [name.decode().rpartition(".") for name in _EXR_CHANNEL.findall(channel_list)]
    layers = [layer for layer, _, channel in names if channel == "R"]
    return min(layers, key=lambda layer: (layer != "", not layer.endswith("Combined")), default="")
