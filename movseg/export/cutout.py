"""The foreground at full resolution with straight (not premultiplied) alpha."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from movseg.export.base import ExportContext, FrameWriter
from movseg.image.encoding import encode_png
from movseg.matting.foreground import render_cutout
from movseg.tracking.base import TrackedFrame
from movseg.video.audio import open_audio_reader
from movseg.video.frame import Frame
from movseg.video.writer import PRORES, VP9, open_video_writer

ENCODER_CONFIGS = {"prores": PRORES, "webm": VP9}


@contextmanager
def open_cutout_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write RGBA PNGs, or a video with the source's timecode and audio."""
    context.prepare_full_resolution_images()
    with _open_color_reader(context) as read_image, _open_rgba_writer(context) as write_rgba:

        def write_frame(tracked_frame: TrackedFrame) -> None:
            rgba = render_cutout(read_image(tracked_frame.frame), context.estimate_matte(tracked_frame))
            write_rgba(rgba, tracked_frame.frame)

        yield write_frame


@contextmanager
def _open_color_reader(context: ExportContext) -> Generator[Callable[[Frame], np.ndarray]]:
    """Yield a function from each frame to its image, which is uint16 if ProRes can keep more than 8 bits."""
    if context.options.cutout_format != "prores" or context.source.bit_depth <= 8:
        yield context.read_full_resolution_image
        return
    with ExitStack() as stack:
        frames: Generator[Frame] | None = None

        def read_image(frame: Frame) -> np.ndarray:
            nonlocal frames
            if frames is None:
                frames = context.decode_full_resolution_frames(frame.index, high_bit_depth=True)
                stack.enter_context(closing(frames))
            return next(decoded.image for decoded in frames if decoded.index == frame.index)

        yield read_image


@contextmanager
def _open_rgba_writer(context: ExportContext) -> Generator[Callable[[np.ndarray, Frame], None]]:
    if context.options.cutout_format == "png":
        yield lambda rgba, frame: context.output.write_bytes(f"cutout/{frame.name}.png", encode_png(rgba))
        return
    source = context.file_source
    config = ENCODER_CONFIGS[context.options.cutout_format]
    with (
        open_audio_reader(source, context.record_audio_error) as audio,
        context.output.create_file(f"cutout.{config.muxer}") as path,
        open_video_writer(
            path, source.size, source.frame_rate, config, audio=audio, timecode=source.timecode
        ) as video,
    ):
        yield video.write_frame
