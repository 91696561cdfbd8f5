"""Full-resolution masks, 255 for foreground and 0 for background: a PNG per frame, and `mask.mp4`."""

from collections.abc import Generator
from contextlib import contextmanager

import cv2
import numpy as np

from movseg.errors import InputError
from movseg.export.base import ExportContext, FrameWriter, OutputSink
from movseg.image.encoding import encode_png
from movseg.image.io import read_raw_image
from movseg.tracking.base import TrackedFrame
from movseg.video.frame import Frame
from movseg.video.writer import VideoWriter, open_video_writer


@contextmanager
def open_mask_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write an 8-bit grayscale PNG for each frame that has no valid one yet."""

    def write_frame(tracked_frame: TrackedFrame) -> None:
        frame = tracked_frame.frame
        if load_saved_mask(context.output, frame) is None:
            with context.output.create_file(get_mask_filename(frame.name)) as path:
                path.write_bytes(encode_mask(tracked_frame.mask))

    yield write_frame


@contextmanager
def open_mask_video_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write `mask.mp4` with the source's timestamps."""
    with open_preview_writer(context, "mask.mp4", context.source.size) as video:
        yield lambda tracked_frame: video.write_frame(mask_to_uint8(tracked_frame.mask), tracked_frame.frame)


@contextmanager
def open_preview_writer(context: ExportContext, name: str, size: tuple[int, int]) -> Generator[VideoWriter]:
    """Yield the writer of a preview video of (width, height). That of a live run survives a crash."""
    with (
        context.output.create_file(name, in_place=context.is_live) as path,
        open_video_writer(path, size, context.source.frame_rate, crash_safe=context.is_live) as video,
    ):
        yield video


def load_saved_mask(output: OutputSink, frame: Frame) -> np.ndarray | None:
    """Return the stored (H, W) bool mask of `frame`, or None if it is missing, corrupt or of another size."""
    filename = get_mask_filename(frame.name)
    if not output.has_file(filename):
        return None
    try:
        gray = read_raw_image(output.path / filename, cv2.IMREAD_GRAYSCALE)
    except InputError:  # After a power failure, a renamed file can be empty.
        return None
    return gray > 127 if gray.shape[::-1] == frame.size else None


def encode_mask(mask: np.ndarray) -> bytes:
    """Encode an (H, W) bool mask as an 8-bit grayscale PNG of 0 and 255."""
    return encode_png(mask_to_uint8(mask))


def mask_to_uint8(mask: np.ndarray) -> np.ndarray:
    """Convert a bool mask to 0 and 255."""
    return np.multiply(mask, 255, dtype=np.uint8)


def get_mask_filename(frame_name: str) -> str:
    return f"{frame_name}.png"
