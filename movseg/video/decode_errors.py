"""Records of what could not be decoded, and their messages."""

from dataclasses import dataclass, field, replace
from enum import Enum


class DecodeErrorKind(Enum):
    """Each value is the template of the message. They are reported in this order."""

    UNDECODABLE_FRAMES = "{frames} could not be decoded, {time_range}"
    CORRUPT_FRAMES = "{frames} decoded with errors, {time_range}"
    BROKEN_FILE = "the file is cut short or damaged after {first_time}"
    BROKEN_STREAM = "the stream is cut short or damaged after {first_time}"
    MISSING_FRAMES = "{frames} that the file should hold could not be read"
    MISSING_STREAM_FRAMES = "{frames} that the stream should hold could not be read"
    UNDECODABLE_IMAGE = "{file_name} could not be decoded"
    UNDECODABLE_AUDIO = "some or all of the audio could not be decoded, and is omitted"
    CAMERA_STOPPED = "the camera stopped sending images"


@dataclass(frozen=True, slots=True)
class DecodeError:
    """All occurrences of one kind of error in a source, or one undecodable image. `str` gives its message."""

    kind: DecodeErrorKind
    frame_count: int = 0
    first_seconds: float = 0.0
    last_seconds: float = 0.0
    file_name: str = ""

    def __str__(self) -> str:
        first_time = f"{self.first_seconds:.2f} s"
        last_time = f"{self.last_seconds:.2f} s"
        time_range = (
            f"near {first_time}" if first_time == last_time else f"between {first_time} and {last_time}"
        )
        frames = "1 frame" if self.frame_count == 1 else f"{self.frame_count} frames"
        return self.kind.value.format(
            frames=frames, first_time=first_time, time_range=time_range, file_name=self.file_name
        )


@dataclass(slots=True)
class DecodeErrorLog:
    """The errors of one read of a video, aggregated by kind, so that its size is bounded."""

    is_live: bool = False
    time_seconds: float = 0.0
    """The time of the latest decoded frame, to which the next error is attributed."""
    _errors: dict[DecodeErrorKind, DecodeError] = field(default_factory=dict)

    @property
    def errors(self) -> list[DecodeError]:
        return [self._errors[kind] for kind in DecodeErrorKind if kind in self._errors]

    def record_error(self, kind: DecodeErrorKind, frame_count: int = 1) -> None:
        """Add `frame_count` frames at the current time to the error of `kind`."""
        error = self._errors.get(kind, DecodeError(kind, first_seconds=self.time_seconds))
        total_count = error.frame_count + frame_count
        self._errors[kind] = replace(error, frame_count=total_count, last_seconds=self.time_seconds)

    def record_container_error(self) -> None:
        """Record that the container is truncated or corrupt at the current time."""
        self.record_error(DecodeErrorKind.BROKEN_STREAM if self.is_live else DecodeErrorKind.BROKEN_FILE, 0)

    def record_missing_frames(self, frame_count: int) -> None:
        """Record frames that the container lists or holds, and that yielded neither an image nor an error."""
        if frame_count > 0:
            kind = DecodeErrorKind.MISSING_STREAM_FRAMES if self.is_live else DecodeErrorKind.MISSING_FRAMES
            self.record_error(kind, frame_count)
