"""The interfaces of frame sources."""

from collections.abc import Generator
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Protocol, runtime_checkable

from movseg.video.decode_errors import DecodeError
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame
from movseg.video.metadata import Timecode
from movseg.video.position import Position

_MIN_SEEK_PIXEL_COUNT = 10**8
"""Decoding fewer pixels than this takes a fraction of a second."""
_MIN_FRAME_COST_PIXELS = 50_000


class Source(Protocol):
    """Any input. A live source can be read once; its first frame sets `size` and `frame_rate`."""

    name: str
    """The file name, or a description without credentials, such as `camera 0`."""
    size: tuple[int, int]
    """Display (width, height) of every frame."""
    frame_rate: Fraction
    """Nominal frames per second."""
    frame_count: int | None
    """An estimate, for progress reporting only."""
    is_frame_rate_guessed: bool = False
    """True if neither the input nor the caller states the frame rate, so that times may be wrong."""
    capture_time: datetime | None = None
    """Start of the recording. Naive unless the input states a UTC offset."""
    timecode: Timecode | None = None
    bit_depth: int = 8
    """Bits per color sample in the input."""

    @property
    def location(self) -> Path | str:
        """The `path` of errors about this source."""

    @property
    def decode_errors(self) -> list[DecodeError]:
        """What could not be decoded, according to the call of `frames` that has read furthest."""

    @property
    def losses(self) -> list[str]:
        """The message of each of `decode_errors`."""
        return [str(error) for error in self.decode_errors]

    @property
    def warnings(self) -> list[str]:
        """Messages about an intact input: a stream or page that is skipped, or a guessed frame rate."""
        return []

    def frames(self) -> Generator[Frame]:
        """Yield the decodable frames in presentation order, with consecutive indices."""


@runtime_checkable
class FileSource(Source, Protocol):
    """A validated input on disk. It keeps no file open, and can be read any number of times."""

    path: Path
    allows_seeking: bool = True
    """False decodes the frames before a late start too, which finds every decode error among them."""
    has_hidden_errors: bool = False
    """True if a seek may miscount the frames of a damaged file, unless another read decodes what it skips."""
    retains_decoded_frames: bool = False
    """True sets `Frame.load_full_size_image` where that costs little memory. Call those on one thread."""

    @property
    def location(self) -> Path | str:
        return self.path

    def frames(
        self,
        *,
        start_index: int = 0,
        start_seconds: float = 0.0,
        full_size: bool = False,
        high_bit_depth: bool = False,
        thread_count: int | None = None,
    ) -> Generator[Frame]:
        """Yield the decodable frames in presentation order, with consecutive indices.

        Args:
            start_index: Skip the frames with a lower index.
            start_seconds: Skip the frames with an earlier time.
            full_size: Keep each image at `size` instead of downsampling it to 720p.
            high_bit_depth: Yield uint16 images, from 0 to 65535, instead of uint8.
            thread_count: Maximum number of decoder threads. None allows one per CPU.
        """

    def count_frames(self, end: Position | None) -> int:
        """Count the frames before `end` without decoding them. Undecodable frames are included."""

    def should_seek(self, start_index: int, start_seconds: float) -> bool:
        """Return False if the input has decode errors, or the skipped frames are quick to decode."""
        skipped_count = max(start_index, start_seconds * self.frame_rate)
        pixel_count = skipped_count * max(self.size[0] * self.size[1], _MIN_FRAME_COST_PIXELS)
        return self.allows_seeking and not self.decode_errors and pixel_count >= _MIN_SEEK_PIXEL_COUNT


def describe_frame_rate(requested_rate: Fraction | None, *, has_timing: bool) -> list[str]:
    """Return a warning if the frame rate is guessed, or `requested_rate` is ignored."""
    if has_timing and requested_rate:
        return [f"rate {requested_rate} is ignored, because the input has timestamps"]
    if not has_timing and not requested_rate:
        return [
            f"the input states no frame rate; {DEFAULT_FRAME_RATE} frames per second is assumed (set --rate)"
        ]
    return []
