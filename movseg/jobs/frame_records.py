"""One JSON record per frame with everything of a result but its pixels: timing, flags and instances.

Tracking a mask with its record gives the same ids and categories as tracking the original result.
"""

import base64
import sys
import zlib
from dataclasses import fields
from datetime import datetime
from typing import Any

import numpy as np

from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.instances import FrameInstances
from movseg.video.frame import Frame

FrameRecord = dict[str, Any]

_NO_IMAGE = np.empty((0, 0, 3), np.uint8)


def encode_record(result: SegmentationResult) -> FrameRecord:
    frame = result.frame
    record: FrameRecord = {"index": frame.index, "name": frame.name, "time_seconds": frame.time_seconds}
    optional_values = {
        "duration_seconds": frame.duration_seconds,
        "gap_seconds": min(frame.gap_seconds, sys.float_info.max),  # JSON has no infinity.
        "capture_time": frame.capture_time and frame.capture_time.isoformat(),
        "is_shot_start": result.is_shot_start,
        "is_duplicate": result.is_duplicate,
    }
    record.update((key, value) for key, value in optional_values.items() if value)
    if result.instances is not None:
        record["instances"] = {
            field.name: _encode_array(getattr(result.instances, field.name))
            for field in fields(FrameInstances)
        }
    return record


def decode_frame(record: FrameRecord, frame_size: tuple[int, int]) -> Frame:
    """Return the record's frame, with an empty image."""
    capture_time = record.get("capture_time")
    return Frame(
        index=record["index"],
        name=record["name"],
        time_seconds=record["time_seconds"],
        size=frame_size,
        image=_NO_IMAGE,
        duration_seconds=record.get("duration_seconds"),
        gap_seconds=record.get("gap_seconds", 0.0),
        capture_time=datetime.fromisoformat(capture_time) if capture_time else None,
    )


def decode_result(record: FrameRecord, frame: Frame, mask: np.ndarray) -> SegmentationResult:
    """Combine a record, which may be empty, with its frame and its (H, W) bool mask."""
    instances = None
    if "instances" in record:
        instances = FrameInstances(
            **{name: _decode_array(array) for name, array in record["instances"].items()}
        )
    return SegmentationResult(
        frame,
        mask,
        is_shot_start=record.get("is_shot_start", False),
        is_duplicate=record.get("is_duplicate", False),
        instances=instances,
    )


def _encode_array(array: np.ndarray) -> list[Any]:
    return [array.dtype.str, list(array.shape), base64.b64encode(zlib.compress(array.tobytes())).decode()]


def _decode_array(encoded_array: list[Any]) -> np.ndarray:
    dtype, shape, data = encoded_array
    return np.frombuffer(bytearray(zlib.decompress(base64.b64decode(data))), dtype).reshape(shape)
