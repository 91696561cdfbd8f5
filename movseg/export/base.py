"""The interface between a job and its exporters."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from movseg.errors import InputError
from movseg.export.options import ExportOptions
from movseg.matting.estimator import Matte, MatteEstimator
from movseg.tracking.base import TrackedFrame
from movseg.tracking.counting import LineCounter
from movseg.tracking.selection import TrackSelection
from movseg.tracking.summary import TrackSummary
from movseg.video.base import FileSource, Source
from movseg.video.decode_errors import DecodeError
from movseg.video.frame import Frame

if TYPE_CHECKING:
    from movseg.tracking.classifier import TrackClassifier


class OutputSink(Protocol):
    """A directory in which files are created atomically. Names are relative POSIX paths."""

    @property
    def path(self) -> Path: ...

    def has_file(self, name: str) -> bool:
        """Return True if an earlier run of the same job wrote `name`."""

    def create_file(self, name: str, *, in_place: bool = False) -> AbstractContextManager[Path]:
        """Yield a temporary path that becomes `name` if the block succeeds, or the final path."""

    def write_bytes(self, name: str, data: bytes) -> None: ...


@dataclass(kw_only=True, eq=False)
class ExportContext:
    """What the exporters of one job share.

    Attributes:
        output: The output directory.
        source: The job's input.
        options: The export options.
        thread_count: Decoder threads for reading `source` again. None means the decoder's default.
        classifier: Present if `options.label` is set. A track's label is final only after its last frame.
        is_live: Whether the run cannot be repeated, so that its files must stay readable if it is killed.
        selection: The tracks to export. None means all, and masks as they are.
        force_tracking: Whether to fill `tracks` even if no export needs them.
        has_motion: Whether the frames so far contain an event.
        tracks: The selected tracks so far, by id.
        line_counters: The crossings so far of each of `options.lines`.
        audio_errors: Errors that exporters encountered while decoding the audio of `source`.
    """

    output: OutputSink
    source: Source
    options: ExportOptions
    thread_count: int | None = None
    classifier: "TrackClassifier | None" = None
    is_live: bool = False
    selection: TrackSelection | None = None
    force_tracking: bool = False
    has_motion: bool = field(default=False, init=False)
    tracks: dict[int, TrackSummary] = field(default_factory=dict, init=False)
    line_counters: list[LineCounter] = field(init=False)
    audio_errors: list[DecodeError] = field(default_factory=list, init=False)
    _full_resolution_frames: Generator[Frame] | None = field(default=None, init=False)
    _full_resolution_frame: Frame | None = field(default=None, init=False)
    _matte_estimator: MatteEstimator = field(default_factory=MatteEstimator, init=False)
    _indexed_matte: tuple[int, Matte] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.line_counters = [LineCounter(line) for line in self.options.lines]

    @property
    def file_source(self) -> FileSource:
        """`source`, for the exporters that do not support live input."""
        if not isinstance(self.source, FileSource):
            raise InputError("an export requires a file, got a live source", path=self.source.location)
        return self.source

    def prepare_full_resolution_images(self) -> None:
        """Save `read_full_resolution_image` a second decoding, if possible. Call it on opening an export."""
        if isinstance(self.source, FileSource) and not self.is_live:
            self.source.retains_decoded_frames = True

    def read_full_resolution_image(self, frame: Frame) -> np.ndarray:
        """Return the (H, W, 3) uint8 RGB image of `frame` at `frame.size`.

        Frame indices must not decrease between calls. A large frame is decoded again unless the source has
        retained it, because carrying RGB images through the segmenter's buffers would take gigabytes.
        """
        if frame.image.shape[1::-1] == frame.size:
            return frame.image
        while self._full_resolution_frame is None or self._full_resolution_frame.index < frame.index:
            self._full_resolution_frame = self._read_full_resolution_frame(frame)
        return self._full_resolution_frame.image

    def estimate_matte(self, tracked_frame: TrackedFrame) -> Matte:
        """Return the frame's matte, which all exporters share. Call it for every frame, in order."""
        frame = tracked_frame.frame
        if self._indexed_matte is None or self._indexed_matte[0] != frame.index:
            can_decode_again = isinstance(self.source, FileSource) and not self.is_live
            image = self.read_full_resolution_image(frame) if can_decode_again else frame.image
            self._indexed_matte = frame.index, self._matte_estimator.estimate_matte(image, tracked_frame.mask)
        return self._indexed_matte[1]

    def decode_full_resolution_frames(
        self, start_index: int, *, high_bit_depth: bool = False
    ) -> Generator[Frame]:
        """Decode the source again from `start_index`.

        Raises:
            InputError: If the caller reads past the last frame. Callers request only frames that the job has
                already decoded, so this means that the file has changed.
        """
        source = self.file_source
        yield from source.frames(
            start_index=start_index,
            full_size=True,
            high_bit_depth=high_bit_depth,
            thread_count=self.thread_count,
        )
        raise InputError("file changed while it was being read", path=source.path)

    def record_audio_error(self, error: DecodeError) -> None:
        """Add `error` to `audio_errors`, unless another exporter has reported it."""
        if error not in self.audio_errors:
            self.audio_errors.append(error)

    def close(self) -> None:
        if self._full_resolution_frames is not None:
            self._full_resolution_frames.close()

    def _read_full_resolution_frame(self, frame: Frame) -> Frame:
        """Return `frame` at full resolution if it was retained, or else the second decoder's next frame."""
        if frame.load_full_size_image:
            return replace(frame, image=frame.load_full_size_image())
        if self._full_resolution_frames is None:
            self._full_resolution_frames = self.decode_full_resolution_frames(frame.index)
        return next(self._full_resolution_frames)


FrameWriter = Callable[[TrackedFrame], None]
"""Receives every frame of the job in order, also on resuming. It has objects only with tracking."""

ExporterFactory = Callable[[ExportContext], AbstractContextManager[FrameWriter]]
"""Opens an export. It completes its files when the block exits without an exception."""
