"""Opening the input of a live run: a camera, a URL, a pipe or a recording."""

import os
from fractions import Fraction
from pathlib import Path

from movseg.errors import InputError
from movseg.video.base import Source
from movseg.video.camera import CameraSource
from movseg.video.source import open_source
from movseg.video.stream import STANDARD_INPUT, URL_SCHEMES, StreamSource
from movseg.video.url import get_url_scheme, redact_url


def open_live_source(
    name: str | int | os.PathLike[str], *, frame_rate: Fraction | None = None
) -> tuple[Source, bool]:
    """Open a live input. Call it on the main thread, where macOS can ask for camera permission.

    Args:
        name: A camera index or device, a URL, `-` for standard input, a named pipe or any other input.
        frame_rate: Frames per second of an input without timestamps.

    Returns:
        The source, and whether it is a recording, which the caller must read at its own frame rate.
    """
    if isinstance(name, int) or (isinstance(name, str) and name.isdecimal()):
        return CameraSource(int(name)), False
    if name == "-":
        is_recording = os.path.isfile(0)  # noqa: PTH113
        return StreamSource(
            STANDARD_INPUT, "standard input", frame_rate, is_recording=is_recording
        ), is_recording
    if isinstance(name, str) and (scheme := get_url_scheme(name)):
        if scheme not in URL_SCHEMES:
            raise InputError(
                f"the URL must begin with one of {', '.join(URL_SCHEMES)}", path=redact_url(name)
            )
        return StreamSource(scheme + name[len(scheme) :], redact_url(name), frame_rate), False
    path = Path(name)
    if os.path.exists(path) and path.is_fifo():  # noqa: PTH110
        return StreamSource(f"file:{path}", str(path), frame_rate), False
    if os.path.exists(path) and path.is_char_device():  # noqa: PTH110
        return CameraSource(str(path)), False
    return open_source(path, frame_rate=frame_rate), True
