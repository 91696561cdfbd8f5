"""Checks for formats in which FFmpeg reads a corrupt file as a valid, shorter one."""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av

_TAIL_BYTE_COUNT = 1024
_GIF_FRAME_START = re.compile(rb"!\xf9\x04....\x00[,!]", re.DOTALL)
_TS_PACKET_SIZES = (188, 192, 204)

# Matroska element IDs (RFC 9559).
_SEGMENT, _CLUSTER, _BLOCK_GROUP = 0x18538067, 0x1F43B675, 0xA0
_BLOCKS = (0xA1, 0xA3)
_MAX_HEADER_BYTE_COUNT = 4 + 8 + 1  # The ID, the size and the first byte of a block's track number.


def is_truncated(path: Path, format_name: str) -> bool:
    """Return True if `path` is an AVI, GIF or MPEG-TS file whose end is missing."""
    with path.open("rb") as file:
        head = file.read(8)
        file_size = file.seek(0, os.SEEK_END)
        file.seek(max(0, file_size - _TAIL_BYTE_COUNT))
        tail = file.read()
    match format_name:
        case "avi":  # The length in the header is all ones if the file was streamed.
            return file_size < int.from_bytes(head[4:], "little") + 8 < 2**32
        case "gif":
            return not tail.rstrip(b"\0\r\n ").endswith(b"\0;")
        case "mpegts":
            return all(file_size % packet_size for packet_size in _TS_PACKET_SIZES)
    return False


def count_skipped_gif_frames(packet: av.Packet) -> int:
    """After corrupt data, FFmpeg puts the remaining frames in one packet, and decodes only the first."""
    return max(0, len(_GIF_FRAME_START.findall(bytes(packet))) - 1)


class _Block(NamedTuple):
    end_position: int
    track_number: int


class MatroskaValidator:
    """Follows the demuxer through a Matroska file, to detect the data that it skips.

    FFmpeg resynchronizes after corrupt elements and treats truncation as the end of the file. It reports
    both only in its log, whose level is process-wide and cannot be changed safely while threads decode.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._blocks = _iter_matroska_blocks(file)
        self._block = _Block(0, 0)
        self._track_number: int | None = None

    def skips_data_before(self, packet: av.Packet | None) -> bool:
        """Return True if data was skipped since the previous video packet. None is the end of the file."""
        position = float("inf") if packet is None else packet.pos or 0
        has_skipped_block = False
        try:
            while self._block.end_position <= position:
                self._block = next(self._blocks)
                is_skipped = self._block.end_position <= position
                has_skipped_block |= is_skipped and self._block.track_number == self._track_number
        except StopIteration:
            return has_skipped_block
        except ValueError:
            return True
        self._track_number = self._block.track_number
        return has_skipped_block


def _iter_matroska_blocks(file: BinaryIO) -> Generator[_Block]:
    """Yield the blocks in file order. Raises `ValueError` at a malformed or truncated element."""
    file_size = file.seek(0, os.SEEK_END)
    position = 0
    segment_end = cluster_end = file_size
    while position < segment_end:
        file.seek(position)
        header = file.read(_MAX_HEADER_BYTE_COUNT)
        element_id, id_length = _read_variable_integer(header, max_length=4)
        marked_size, size_length = _read_variable_integer(header[id_length:], max_length=8)
        size_mask = (1 << 7 * size_length) - 1
        is_size_known = marked_size & size_mask != size_mask
        data_position = position + id_length + size_length
        end_position = data_position + (marked_size & size_mask) if is_size_known else segment_end
        if element_id == _SEGMENT:
            # A recorder that was interrupted leaves the size at 0.
            segment_end = end_position if end_position > data_position else file_size
        elif element_id == _CLUSTER:
            cluster_end = end_position
        elif not is_size_known or end_position > file_size or position < cluster_end < end_position:
            raise ValueError(f"element {element_id:#x} at byte {position} exceeds its parent")
        elif element_id in _BLOCKS and end_position > data_position:
            yield _Block(end_position, header[id_length + size_length])
        position = data_position if element_id in (_SEGMENT, _CLUSTER, _BLOCK_GROUP) else end_position


def _read_variable_integer(data: bytes, max_length: int) -> tuple[int, int]:
    """Return an EBML integer, with its length marker, and its length in bytes."""
    length = 9 - int.from_bytes(data[:1]).bit_length()
    if length > min(max_length, len(data)):
        raise ValueError(f"invalid EBML integer {data[:max_length]!r}")
    return int.from_bytes(data[:length]), length
