"""Callback types through which long operations report progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

ProgressCallback = Callable[[], None]
"""Called once for each completed unit of work."""
ProgressFactory = Callable[[str, int | None], AbstractContextManager[ProgressCallback]]
"""Takes a description and the total unit count (None if unknown), and yields the callback."""
BatchProgressCallback = Callable[[float, int], None]
"""Takes the newly completed work as a fraction of one clip and as a frame count. Must be thread-safe."""


def _ignore_arguments(*_: object) -> None:
    pass


def ignore_progress(*_: object) -> AbstractContextManager[Any]:
    """A `ProgressFactory` whose callback does nothing."""
    return nullcontext(_ignore_arguments)


@dataclass(frozen=True, kw_only=True)
class ProgressCallbacks:
    """Hooks through which a caller observes a job.

    Attributes:
        track_loading: Entered while the model loads.
        track_frames: Entered for a single clip, with its name and estimated frame count.
        track_batch: Entered for a batch, with its clip count.
        on_warning: Receives each one-line warning that does not belong to a clip's result.
    """

    track_loading: Callable[[], AbstractContextManager[object]] = ignore_progress
    track_frames: ProgressFactory = ignore_progress
    track_batch: Callable[[int], AbstractContextManager[BatchProgressCallback]] = ignore_progress
    on_warning: Callable[[str], None] = _ignore_arguments


NO_PROGRESS = ProgressCallbacks()
