"""The disk cache of training. A record is one safetensors file of named arrays, written atomically."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from movseg.storage.output_file import write_atomically

RECORD_SUFFIX = ".safetensors"
JPEG_QUALITY = 96

Arrays = dict[str, np.ndarray]
ImageCodec = Literal["jpg", "png"]
"""Compression of a uint8 image of shape (H, W) or (H, W, 3). Only "png" is lossless."""

_ENCODER_OPTIONS: dict[ImageCodec, tuple[int, ...]] = {
    "jpg": (
        cv2.IMWRITE_JPEG_QUALITY,
        JPEG_QUALITY,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ),
    "png": (),
}


def write_record(
    path: Path, arrays: Mapping[str, np.ndarray], codecs: Mapping[str, ImageCodec] | None = None
) -> None:
    """Write a record, creating its parent directories.

    Args:
        path: The record's file.
        arrays: Numeric or boolean arrays of any shape, by name.
        codecs: The codec of each array that is stored as a compressed image. The rest are stored raw.
    """
    codecs = codecs or {}
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    for name, codec in codecs.items():
        _, stored[name] = cv2.imencode(f".{codec}", stored[name], _ENCODER_OPTIONS[codec])
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(stored, metadata=dict(codecs) or None))


def read_record(path: Path, names: Iterable[str] | None = None) -> Arrays:
    """Read the arrays `names` of a record, or all of them, and decode the compressed images."""
    arrays = {}
    with safe_open(path, "np") as file:
        codecs = file.metadata() or {}
        for name in file.keys() if names is None else names:
            array = file.get_tensor(name)
            arrays[name] = np.asarray(cv2.imdecode(array, cv2.IMREAD_UNCHANGED)) if name in codecs else array
    return arrays


def load_or_compute(
    path: Path,
    compute: Callable[[], Mapping[str, np.ndarray]],
    codecs: Mapping[str, ImageCodec] | None = None,
) -> Arrays:
    """Read the record at `path`, first writing the result of `compute` there if it does not exist.

    The result is always read from the file, so a cache miss returns the same values as a hit, even with a
    lossy codec. The keys are in alphabetical order.
    """
    if not path.exists():
        write_record(path, compute(), codecs)
    return read_record(path)
