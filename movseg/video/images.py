"""A sequence of image files as a frame source."""

from collections.abc import Generator
from contextlib import suppress
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import groupby, pairwise
from pathlib import Path

from movseg.errors import InputError
from movseg.image.io import CorruptImageError, ImageInfo, is_image_intact, read_display_image, read_image_info
from movseg.image.listing import IMAGE_SUFFIXES, get_image_stem, list_image_files
from movseg.image.transforms import format_size, get_working_size, resize_area
from movseg.video.base import FileSource, describe_frame_rate
from movseg.video.decode_errors import DecodeError, DecodeErrorKind
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame
from movseg.video.position import Position, is_position_reached
from movseg.video.timestamps import TimestampNormalizer, measure_frame_rate

_MICROSECONDS_PER_SECOND = 10**6
_MAX_IMAGES_PER_SECOND = 60
"""More images with one capture time are a video's frames that all inherited its date."""
_MAX_BACKWARD_STEP_FRACTION = 0.25
_MIN_DATED_FRACTION = 0.5


class ImageSequence(FileSource):
    """Reads image files of one size as frames.

    Args:
        path: The directory or single image that the user named.
        image_paths: The files in frame order, by frame name.
        frame_rate: Frames per second. None uses the EXIF capture times, if the images have them.

    Raises:
        InputError: If the images differ in size, or none is decodable.
    """

    def __init__(self, path: Path, image_paths: dict[str, Path], frame_rate: Fraction | None = None) -> None:
        self.path = path
        self.name = path.name
        self.frame_count: int | None = len(image_paths)
        self._image_paths = image_paths
        self._corrupt_paths: dict[int, Path] = {}
        infos = self._read_headers()
        first_info = next(iter(infos.values()))
        self.size = first_info.size
        self.bit_depth = first_info.bit_depth
        self.capture_time = first_info.capture_time
        self._capture_times = [
            infos[path].capture_time if path in infos else None for path in image_paths.values()
        ]
        timestamps = None if frame_rate else _convert_capture_times(self._capture_times)
        known_seconds = [
            timestamp / _MICROSECONDS_PER_SECOND for timestamp in timestamps or [] if timestamp is not None
        ]
        self.frame_rate = frame_rate or measure_frame_rate(known_seconds) or DEFAULT_FRAME_RATE
        self.is_frame_rate_guessed = not frame_rate and not timestamps and len(image_paths) > 1
        normalizer = TimestampNormalizer(Fraction(1, _MICROSECONDS_PER_SECOND), self.frame_rate)
        self._timings = [
            normalizer.normalize_timestamp(timestamp) for timestamp in timestamps or [None] * len(image_paths)
        ]
        self._warnings = _describe_skipped_pages(infos)
        if self.is_frame_rate_guessed:
            self._warnings += describe_frame_rate(None, has_timing=False)
        next(self.frames())

    @property
    def decode_errors(self) -> list[DecodeError]:
        return [
            DecodeError(DecodeErrorKind.UNDECODABLE_IMAGE, 1, file_name=path.name)
            for _, path in sorted(self._corrupt_paths.items())
        ]

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def count_frames(self, end: Position | None) -> int:
        return sum(
            end is None or not is_position_reached(end, index, timing.time_seconds)
            for index, timing in enumerate(self._timings)
        )

    def frames(
        self,
        *,
        start_index: int = 0,
        start_seconds: float = 0.0,
        full_size: bool = False,
        high_bit_depth: bool = False,
        thread_count: int | None = None,
    ) -> Generator[Frame]:
        image_size = self.size if full_size else get_working_size(self.size)
        is_seeking = self.should_seek(start_index, start_seconds)
        index = 0
        gap_seconds = 0.0
        for position, (name, path) in enumerate(self._image_paths.items()):
            timing = self._timings[position]
            gap_seconds += timing.gap_seconds
            is_requested = index >= start_index and is_position_reached(
                float(start_seconds), index, timing.time_seconds
            )
            # Skipped images are checked too, because a corrupt one gets no index.
            if is_requested or not is_seeking or not is_image_intact(path):
                try:
                    image = read_display_image(path, high_bit_depth=high_bit_depth)
                except CorruptImageError:
                    self._corrupt_paths[position] = path
                    continue
            if is_requested:
                yield Frame(
                    index=index,
                    name=name,
                    time_seconds=timing.time_seconds,
                    size=self.size,
                    image=image if image.shape[1::-1] == image_size else resize_area(image, image_size),
                    gap_seconds=gap_seconds,
                    capture_time=self._capture_times[position],
                )
            index += 1
            gap_seconds = 0.0
        if index == 0:
            raise make_undecodable_images_error(self.path)

    def _read_headers(self) -> dict[Path, ImageInfo]:
        """Return the valid headers, which must agree on the size."""
        infos: dict[Path, ImageInfo] = {}
        path_by_size: dict[tuple[int, int], Path] = {}
        for path in self._image_paths.values():
            with suppress(CorruptImageError):
                infos[path] = read_image_info(path)
                path_by_size.setdefault(infos[path].size, path)
            if len(path_by_size) > 1:
                examples = (f"{path.name} is {format_size(size)}" for size, path in path_by_size.items())
                raise InputError(f"the frames differ in size: {' and '.join(examples)}", path=self.path)
        if not infos:
            raise make_undecodable_images_error(self.path)
        return infos


def open_image_directory(directory: Path, frame_rate: Fraction | None = None) -> ImageSequence:
    """Open the images directly in `directory`. Each frame is named after its file's stem."""
    path_by_stem: dict[str, Path] = {}
    for path in require_image_files(directory):
        # Mask names that differ only in case are one file on macOS and Windows.
        first_path = path_by_stem.setdefault(get_image_stem(path).casefold(), path)
        if first_path != path:
            reason = f"{first_path.name} and {path.name} would share one mask; rename one"
            raise InputError(reason, path=directory)
    return ImageSequence(
        directory, {get_image_stem(path): path for path in path_by_stem.values()}, frame_rate
    )


def require_image_files(directory: Path) -> list[Path]:
    """Return `list_image_files(directory)`, or raise `InputError` if there are none."""
    paths = list_image_files(directory)
    if not paths:
        suffixes = " ".join(sorted(IMAGE_SUFFIXES))
        raise InputError(f"the directory contains no images ({suffixes})", path=directory)
    return paths


def make_undecodable_images_error(path: Path) -> InputError:
    """Return the error for an input whose images are all corrupt."""
    return InputError("no image could be decoded", path=path)


def _convert_capture_times(capture_times: list[datetime | None]) -> list[int | None] | None:
    """Return timestamps in microseconds, or None if the capture times do not describe the sequence.

    EXIF often has whole seconds only, so the images with one time are spread over up to a second.
    """
    dated_times = {position: time for position, time in enumerate(capture_times) if time}
    if len(dated_times) < max(2, _MIN_DATED_FRACTION * len(capture_times)):
        return None
    if not all(time.tzinfo for time in dated_times.values()):
        dated_times = {position: time.replace(tzinfo=None) for position, time in dated_times.items()}
    first_time = next(iter(dated_times.values()))
    offsets = {
        position: (time - first_time) // timedelta(microseconds=1) for position, time in dated_times.items()
    }
    groups = [(offset, list(positions)) for offset, positions in groupby(offsets, key=offsets.__getitem__)]
    steps = [later[0] - earlier[0] for earlier, later in pairwise(groups)]
    if sum(step < 0 for step in steps) > _MAX_BACKWARD_STEP_FRACTION * len(steps):
        return None
    timestamps: list[int | None] = [None] * len(capture_times)
    for (offset, positions), step in zip(groups, [*steps, 0], strict=True):
        if len(positions) > _MAX_IMAGES_PER_SECOND:
            return None
        interval = step if 0 < step < _MICROSECONDS_PER_SECOND else _MICROSECONDS_PER_SECOND
        for rank, position in enumerate(positions):
            timestamps[position] = offset + interval * rank // len(positions)
    return timestamps


def _describe_skipped_pages(infos: dict[Path, ImageInfo]) -> list[str]:
    paths = [path for path, info in infos.items() if info.page_count > 1]
    if not paths:
        return []
    warning = f"{paths[0].name} has {infos[paths[0]].page_count} pages, and only the first is read"
    return [warning if len(paths) == 1 else f"{warning}; {len(paths)} files have several pages"]
