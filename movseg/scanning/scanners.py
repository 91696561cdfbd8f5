"""Opens the scanner that suits an input."""

from pathlib import Path

from movseg.errors import InputError, translate_os_errors
from movseg.scanning.options import ScanOptions
from movseg.scanning.stills import StillScanner
from movseg.scanning.video import VideoScanner
from movseg.video.file import VideoFile
from movseg.video.source import open_source

Scanner = StillScanner | VideoScanner


def open_scanner(path: Path, options: ScanOptions, thread_count: int | None = None) -> Scanner:
    """Validate a video, a directory of stills or one still.

    Raises:
        InputError: If the input is unreadable, or a zone exceeds a video's frames.
    """
    with translate_os_errors(InputError, path):
        is_directory = path.is_dir()
    if not is_directory:
        source = open_source(path, frame_rate=options.frame_rate)
        if isinstance(source, VideoFile):
            return VideoScanner(source, options, thread_count)
    return StillScanner(path, options, thread_count)
