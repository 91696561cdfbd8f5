"""Independent images of any sizes, from an image file, a directory or a video."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from movseg.errors import InputError, translate_os_errors
from movseg.image.io import CorruptImageError, read_display_image
from movseg.image.listing import get_image_stem, is_single_image
from movseg.image.transforms import get_working_size, resize_area
from movseg.video.arrays import frames_from_arrays
from movseg.video.base import FileSource
from movseg.video.decode_errors import DecodeError, DecodeErrorKind
from movseg.video.images import make_undecodable_images_error, require_image_files
from movseg.video.source import open_source


@dataclass(frozen=True)
class InputImage:
    file_name: str | None
    """None for an array."""
    frame_index: int | None
    """None unless the image is a frame of a video."""
    stem: str
    """Unique within its input."""
    size: tuple[int, int]
    """Display (width, height)."""
    image: np.ndarray
    """(H, W, 3) uint8 RGB, downsampled to 720p if `size` is larger."""


def image_from_array(array: Any) -> InputImage:
    """Validate and copy an (H, W, 3) uint8 RGB array."""
    (frame,) = frames_from_arrays([array])
    return InputImage(None, None, frame.name, frame.size, frame.image)


class ImageSource:
    """Reads images from an image file, a directory or a video.

    Args:
        path: Input file or directory.
        frame_stride: Interval between the images that are read; 1 reads all.

    Raises:
        InputError: If `path` is unreadable or contains no images.
    """

    def __init__(self, path: Path, frame_stride: int) -> None:
        self.path = path
        self._frame_stride = frame_stride
        self._image_errors: list[DecodeError] = []
        self._video: FileSource | None = None
        self.warnings: list[str] = []
        """One message for each stream or page of an input file that is skipped."""
        with translate_os_errors(InputError, path):
            self._image_paths = require_image_files(path) if path.is_dir() else [path]
        if not path.is_dir():
            source = open_source(path)
            self._video = None if is_single_image(path) else source
            # Such a source has one stream, and its frame rate does not matter here.
            self.warnings = [] if source.is_frame_rate_guessed else source.warnings
        total_count = self._video.frame_count if self._video else len(self._image_paths)
        self.image_count = total_count and len(range(0, total_count, frame_stride))
        """An estimate, for progress reporting only."""

    @property
    def losses(self) -> list[str]:
        """One message for each decode error that `iter_images` has met."""
        return self._video.losses if self._video else [str(error) for error in self._image_errors]

    def iter_images(self) -> Generator[InputImage]:
        """Yield every `frame_stride`-th image, skipping those that are undecodable."""
        return self._iter_video_frames(self._video) if self._video else self._iter_image_files()

    def _iter_video_frames(self, video: FileSource) -> Generator[InputImage]:
        with closing(video.frames()) as frames:
            for frame in islice(frames, 0, None, self._frame_stride):
                yield InputImage(self.path.name, frame.index, frame.name, frame.size, frame.image)

    def _iter_image_files(self) -> Generator[InputImage]:
        self._image_errors = []
        stem_counts = Counter(get_image_stem(path).casefold() for path in self._image_paths)
        for path in self._image_paths[:: self._frame_stride]:
            try:
                image = read_display_image(path)
            except CorruptImageError:
                self._image_errors.append(
                    DecodeError(DecodeErrorKind.UNDECODABLE_IMAGE, 1, file_name=path.name)
                )
                continue
            stem = get_image_stem(path)
            stem = path.name if stem_counts[stem.casefold()] > 1 else stem
            size = image.shape[1], image.shape[0]
            yield InputImage(path.name, None, stem, size, resize_area(image, get_working_size(size)))
        if len(self._image_errors) == self.image_count:
            raise make_undecodable_images_error(self.path)
