"""Alpha mattes at full resolution: the cut-out's alpha channel alone."""

from collections.abc import Generator
from contextlib import contextmanager

from movseg.export.base import ExportContext, FrameWriter
from movseg.image.encoding import encode_png
from movseg.tracking.base import TrackedFrame


@contextmanager
def open_matte_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write an 8-bit grayscale matte per frame in `soft/`."""
    context.prepare_full_resolution_images()

    def write_frame(tracked_frame: TrackedFrame) -> None:
        alpha = context.estimate_matte(tracked_frame).alpha
        context.output.write_bytes(f"soft/{tracked_frame.frame.name}.png", encode_png(alpha))

    yield write_frame
