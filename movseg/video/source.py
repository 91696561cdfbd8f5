"""Opening a video file, a directory of images or a single image."""

import os
import stat
from fractions import Fraction
from pathlib import Path

from movseg.errors import InputError, translate_os_errors
from movseg.image.listing import is_single_image
from movseg.video.base import FileSource
from movseg.video.file import VideoFile
from movseg.video.frame import format_frame_name
from movseg.video.images import ImageSequence, open_image_directory
from movseg.video.probe import reject_camera_raw


def open_source(path: str | os.PathLike[str], *, frame_rate: Fraction | None = None) -> FileSource:
    """Validate an input and read its size and frame rate.

    Args:
        path: A video file, a directory of images or an image.
        frame_rate: Frames per second of images, or of a raw stream that states none.

    Raises:
        InputError: If `path` is missing, unreadable, not a video or an image, or exceeds the size limit.
    """
    path = Path(path)
    with translate_os_errors(InputError, path):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return open_image_directory(path, frame_rate)
        if not stat.S_ISREG(status.st_mode):
            raise InputError("a pipe or a device cannot be read; save the video to a file first", path=path)
        if status.st_size == 0:
            raise InputError("the file is empty", path=path)
        reject_camera_raw(path)
        if is_single_image(path):
            return ImageSequence(path, {format_frame_name(0): path}, frame_rate)
        return VideoFile(path, frame_rate)
