"""Flow files in the Middlebury and KITTI formats, and directories of them."""

import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import cv2
import numpy as np

from movseg.errors import InputError, translate_os_errors
from movseg.flow.base import FlowFormatName
from movseg.flow.ops import compose_flows, fill_invalid_flow, invert_flow, resize_flow
from movseg.image.encoding import encode_png
from movseg.image.io import read_raw_image
from movseg.image.transforms import format_size
from movseg.video.frame import Frame

FLO_HEADER = struct.Struct("<4sII")
"""Magic number, width and height. Little-endian float32 (u, v) pairs follow in row-major order."""
FLO_MAGIC = b"PIEH"
FLO_BYTES_PER_PIXEL = 8
MAX_VALID_DISPLACEMENT = 1e6
"""In pixels. A `.flo` file marks invalid pixels with a much larger value."""

KITTI_OFFSET = 1 << 15
KITTI_SCALE = 64

BACKWARD_DIRECTORY_NAME = "backward"
"""The subdirectory for the flow from each frame to the previous one."""
MAX_ASPECT_RATIO_MISMATCH = 1.15
"""Tools round sizes to their network's stride. A larger mismatch means another video, or a rotated one."""


def write_flo(path: Path, flow: np.ndarray) -> None:
    """Write an (H, W, 2) flow, in pixels, as a Middlebury `.flo` file."""
    height, width, _ = flow.shape
    with path.open("wb") as file:
        file.write(FLO_HEADER.pack(FLO_MAGIC, width, height))
        file.write(np.ascontiguousarray(flow, "<f4").data)


def read_flo(path: Path) -> np.ndarray:
    """Read a Middlebury `.flo` file as a read-only (H, W, 2) float32 flow, in pixels."""
    data = path.read_bytes()
    if len(data) >= FLO_HEADER.size:
        magic, width, height = FLO_HEADER.unpack_from(data)
        if magic == FLO_MAGIC and len(data) == FLO_HEADER.size + FLO_BYTES_PER_PIXEL * width * height:
            return np.frombuffer(data, "<f4", offset=FLO_HEADER.size).reshape(height, width, 2)
    raise InputError(f"truncated or invalid .flo file ({len(data)} bytes)", path=path)


def write_kitti(path: Path, flow: np.ndarray) -> None:
    """Write an (H, W, 2) flow, in pixels, as a 16-bit PNG with u in red, v in green and validity in blue.

    Displacements outside [-512, 512) are not representable and are marked invalid.
    """
    quantized = np.rint(flow * KITTI_SCALE + KITTI_OFFSET)
    valid_mask = ((quantized >= 0) & (quantized < 2 * KITTI_OFFSET)).all(2, keepdims=True)
    channels = np.dstack([np.where(valid_mask, quantized, KITTI_OFFSET), valid_mask])
    path.write_bytes(encode_png(channels.astype(np.uint16)))


def read_kitti(path: Path) -> np.ndarray:
    """Read a KITTI flow PNG as an (H, W, 2) float32 flow, in pixels, with NaN at invalid pixels."""
    bgr = read_raw_image(path, cv2.IMREAD_UNCHANGED)
    if bgr.dtype != np.uint16 or bgr.shape[2:] != (3,):
        reason = f"not a KITTI flow file: expected 3 uint16 channels, got {bgr.dtype} of shape {bgr.shape}"
        raise InputError(reason, path=path)
    flow = (bgr[..., :0:-1].astype(np.float32) - KITTI_OFFSET) / KITTI_SCALE
    flow[bgr[..., 0] == 0] = np.nan
    return flow


@dataclass(frozen=True)
class FlowFormat:
    suffix: str
    read_file: Callable[[Path], np.ndarray]
    write_file: Callable[[Path, np.ndarray], None]


FORMATS: dict[FlowFormatName, FlowFormat] = {
    "flo": FlowFormat(".flo", read_flo, write_flo),
    "kitti": FlowFormat(".png", read_kitti, write_kitti),
}
FORMATS_BY_SUFFIX = {file_format.suffix: file_format for file_format in FORMATS.values()}


def read_flow(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read a flow file in the format that its suffix selects.

    Returns:
        The (H, W, 2) float32 flow in pixels, with 0 at invalid pixels, and the (H, W) bool validity mask.

    Raises:
        InputError: If the file is unreadable or malformed.
    """
    with translate_os_errors(InputError, path):
        flow = FORMATS_BY_SUFFIX[path.suffix.lower()].read_file(path)
    if flow.min(initial=0) > -MAX_VALID_DISPLACEMENT and flow.max(initial=0) < MAX_VALID_DISPLACEMENT:
        return flow, np.ones(flow.shape[:2], bool)
    in_range = np.abs(flow) < MAX_VALID_DISPLACEMENT
    valid_mask = in_range[..., 0] & in_range[..., 1]
    return np.where(valid_mask[..., None], flow, np.float32(0)), valid_mask


class FlowDirectory:
    """Precomputed flow files from any tool, each named after the source frame of its flow.

    Raises:
        InputError: If `path` is unreadable or contains no flow files.
    """

    def __init__(self, path: Path) -> None:
        self._forward_directory = path
        self._backward_directory = path / BACKWARD_DIRECTORY_NAME
        self._forward_paths = _list_flow_files(path)
        if not self._forward_paths:
            raise InputError(f"directory contains no flow files ({' '.join(FORMATS_BY_SUFFIX)})", path=path)
        has_backward_directory = self._backward_directory.is_dir()
        self._backward_paths = _list_flow_files(self._backward_directory) if has_backward_directory else {}
        self.file_paths = [*self._forward_paths.values(), *self._backward_paths.values()]

    def read_composed_flow(
        self, frames: Sequence[Frame], size: tuple[int, int], *, bidirectional: bool = False
    ) -> list[np.ndarray]:
        """Compose the flow from the first to the last of consecutive `frames`.

        Args:
            frames: At least two consecutive frames.
            size: (width, height) of the result.
            bidirectional: Whether to also return the backward flow. Without backward files, it is
                approximated by inverting the forward flow.

        Returns:
            The forward flow and, if requested, the backward flow: (height, width, 2) float32, in pixels.

        Raises:
            InputError: If a file is missing, malformed or has another aspect ratio than its frame.
        """
        forward_flow = _compose_files(self._forward_directory, self._forward_paths, frames[:-1], size)
        if not bidirectional:
            return [forward_flow]
        if not self._backward_paths:
            return [forward_flow, invert_flow(forward_flow)]
        backward_flow = _compose_files(self._backward_directory, self._backward_paths, frames[:0:-1], size)
        return [forward_flow, backward_flow]


def hash_file_metadata(paths: Iterable[Path]) -> str:
    """Return 16 hexadecimal digits that depend on the files' names, sizes and modification times."""
    digest = hashlib.sha256()
    for path in paths:
        with translate_os_errors(InputError, path):
            status = path.stat()
        digest.update(os.fsencode(f"{path.name}/{status.st_size}/{status.st_mtime_ns}/"))
    return digest.hexdigest()[:16]


def _list_flow_files(directory: Path) -> dict[str, Path]:
    """Map stems to flow files. A PNG with the stem of a `.flo` file is assumed to be its visualization."""
    with translate_os_errors(InputError, directory):
        paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    paths_by_stem: dict[str, Path] = {}
    for suffix in reversed(FORMATS_BY_SUFFIX):
        paths_by_stem |= {path.stem: path for path in paths if path.suffix.lower() == suffix}
    return paths_by_stem


def _compose_files(
    directory: Path, paths_by_stem: dict[str, Path], source_frames: Sequence[Frame], size: tuple[int, int]
) -> np.ndarray:
    flows = (_read_frame_flow(directory, paths_by_stem, frame, size) for frame in source_frames)
    return reduce(compose_flows, flows)


def _read_frame_flow(
    directory: Path, paths_by_stem: dict[str, Path], frame: Frame, size: tuple[int, int]
) -> np.ndarray:
    path = paths_by_stem.get(frame.name)
    if path is None:
        expected_names = " or ".join(frame.name + suffix for suffix in FORMATS_BY_SUFFIX)
        raise InputError(f"missing flow file {expected_names}", path=directory)
    flow, valid_mask = read_flow(path)
    if not valid_mask.any():
        raise InputError("flow file has no valid pixels", path=path)
    height, width = valid_mask.shape
    mismatch = (width / height) / (frame.size[0] / frame.size[1])
    if not 1 / MAX_ASPECT_RATIO_MISMATCH <= mismatch <= MAX_ASPECT_RATIO_MISMATCH:
        flow_size, frame_size = format_size((width, height)), format_size(frame.size)
        raise InputError(
            f"flow size {flow_size} has another aspect ratio than frame size {frame_size}", path=path
        )
    return resize_flow(fill_invalid_flow(flow, valid_mask), size)
