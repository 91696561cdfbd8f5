"""The interface between the batch runner and the job that processes one clip."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from movseg.errors import InputError, MovsegError, OutputError, UsageError
from movseg.progress import BatchProgressCallback, ProgressCallback
from movseg.segmentation import factory
from movseg.segmentation.settings import Settings

if TYPE_CHECKING:
    from movseg.segmentation.base import VideoSegmenter

CLIP_ERRORS = (InputError, OutputError, UsageError)
"""The errors that end one clip's job, and not its batch."""

SegmenterGetter = Callable[[], "VideoSegmenter"]
"""Returns the worker's segmenter, and loads it on the first call."""


@dataclass(frozen=True, kw_only=True)
class ClipResult:
    """What every job reports about its clip. Each job extends it with its own findings.

    Attributes:
        decode_errors: One line for each kind of damage in the input.
        warnings: What the user should know about the input, although it is not damaged.
        was_already_complete: Whether the results were read from an earlier run's report.
    """

    input_path: Path | str
    output_directory: Path
    frame_count: int
    decode_errors: list[str]
    was_already_complete: bool
    warnings: list[str] = field(default_factory=list)

    def to_summary_cells(self) -> dict[str, str]:
        """Return the clip's cells of `summary.csv` by column name. Unknown columns are appended."""
        return {"frames": str(self.frame_count)}


ResultT = TypeVar("ResultT", bound=ClipResult, covariant=True)


class ClipJob(Protocol[ResultT]):
    """The work on one clip. Its constructor validates the input and the output directory."""

    @property
    def expected_frame_count(self) -> int | None:
        """Estimated number of `on_progress` calls, or None if unknown."""

    def run(self, get_segmenter: SegmenterGetter, on_progress: ProgressCallback, /) -> ResultT:
        """Write whatever the output directory lacks. An exception from `on_progress` cancels the job."""


class JobFactory(Protocol[ResultT]):
    """Constructs a job. It must be picklable, as a `functools.partial` of a job class is."""

    def __call__(
        self, input_path: Path, output_directory: Path, /, *, settings: Settings, other_inputs: Sequence[Path]
    ) -> ClipJob[ResultT]:
        """`other_inputs` are the batch's inputs inside `output_directory`, which must not be replaced."""


class SegmenterLoader:
    """Loads a segmenter at most once, for any number of threads."""

    def __init__(
        self, settings: Settings, load_segmenter: "Callable[[Settings], VideoSegmenter] | None" = None
    ) -> None:
        self._settings = settings
        self._load_segmenter = load_segmenter or factory.load_segmenter
        self._lock = Lock()
        self._segmenter: VideoSegmenter | None = None

    def get_segmenter(self) -> "VideoSegmenter":
        with self._lock:
            if self._segmenter is None:
                self._segmenter = self._load_segmenter(self._settings)
            return self._segmenter


@dataclass(frozen=True, kw_only=True)
class ClipTask(Generic[ResultT]):
    """A picklable description of one clip's job."""

    job_factory: JobFactory[ResultT]
    input_path: Path
    output_directory: Path
    other_inputs: Sequence[Path]
    settings: Settings

    def create_job(self) -> ClipJob[ResultT]:
        return self.job_factory(
            self.input_path, self.output_directory, settings=self.settings, other_inputs=self.other_inputs
        )

    def run_job(
        self, get_segmenter: SegmenterGetter, on_progress: BatchProgressCallback
    ) -> ResultT | MovsegError:
        """Return the result, or the error that concerns only this clip. A `SetupError` is raised."""
        try:
            job = self.create_job()
            fraction_per_frame = 1 / job.expected_frame_count if job.expected_frame_count else 0
            return job.run(get_segmenter, partial(on_progress, fraction_per_frame, 1))
        except CLIP_ERRORS as error:
            return error.with_traceback(None)


class TaskSubmitter(Protocol):
    """Starts a task on a local thread or on a cluster."""

    def __call__(
        self, task: ClipTask[ResultT], on_progress: BatchProgressCallback, /
    ) -> Future[ResultT | MovsegError]: ...
