"""Transient progress displays on stderr. They are disabled unless stderr is a terminal."""

import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from movseg.cli.messages import print_warning
from movseg.progress import BatchProgressCallback, ProgressCallback, ProgressCallbacks

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn, Task

ROUNDING_EPSILON = 1e-6
"""Initial clip count. Fractions sum to slightly less than 1, and the bar rounds its count down."""


@contextmanager
def show_progress_bar(
    description: str, total: int | None, *, quiet: bool = False, unit: str = "frames"
) -> Generator[ProgressCallback]:
    """Show a progress bar, and yield the function that advances it by one `unit`."""
    with _build_progress_bar(lambda task: f"{task.speed or 0:.1f} {unit}/s", quiet=quiet) as bar:
        task_id = bar.add_task(description, total=total)
        yield partial(bar.advance, task_id)


@contextmanager
def show_loading_spinner(*, quiet: bool = False) -> Generator[None]:
    from rich import progress

    columns = (
        progress.SpinnerColumn("line"),
        progress.TextColumn("Loading the model. The first run downloads and optimizes it"),
        progress.TimeElapsedColumn(),
    )
    with _build_display(*columns, quiet=quiet) as display:
        display.add_task("", total=None)
        yield


class ProgressDisplay:
    """The displays of a command that processes one clip or a batch.

    Attributes:
        callbacks: The hooks to pass to the job.
    """

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._batch_bar: Progress | None = None
        self.callbacks = ProgressCallbacks(
            track_loading=partial(show_loading_spinner, quiet=quiet),
            track_frames=partial(show_progress_bar, quiet=quiet),
            track_batch=self._show_batch_bar,
            on_warning=print_warning,
        )

    @contextmanager
    def suspend_display(self) -> Generator[None]:
        """Hide the batch's progress bar while the caller prints."""
        if self._batch_bar:
            self._batch_bar.stop()
        yield
        if self._batch_bar:
            self._batch_bar.start()

    @contextmanager
    def _show_batch_bar(self, clip_count: int) -> Generator[BatchProgressCallback]:
        """The bar counts clips, because their frame counts are not known in advance."""

        def format_speed(_: "Task") -> str:
            return f"{bar.tasks[-1].speed or 0:.1f} frames/s"

        def advance_bar(clip_fraction: float, frame_count: int) -> None:
            bar.advance(clips_task_id, clip_fraction)
            bar.advance(frames_task_id, frame_count)

        with _build_progress_bar(format_speed, quiet=self._quiet) as bar:
            clips_task_id = bar.add_task("Clips", total=clip_count)
            bar.advance(clips_task_id, ROUNDING_EPSILON)
            frames_task_id = bar.add_task("", total=None, visible=False)
            self._batch_bar = bar
            try:
                yield advance_bar
            finally:
                self._batch_bar = None


def _build_progress_bar(format_speed: Callable[["Task"], str], *, quiet: bool) -> "Progress":
    from rich import progress
    from rich.table import Column
    from rich.text import Text

    class SpeedColumn(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(format_speed(task), style="progress.data.speed")

    return _build_display(
        progress.TextColumn("{task.description}", markup=False, table_column=Column(max_width=30)),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        SpeedColumn(),
        progress.TimeRemainingColumn(),
        quiet=quiet,
    )


def _build_display(*columns: "ProgressColumn", quiet: bool) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        *columns,
        console=Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        disable=quiet or not sys.stderr.isatty(),
    )
