"""Sends tasks to a Dask cluster whose machines see the same files under the same absolute paths."""

import logging
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar
from uuid import UUID, uuid4

import cv2

from movseg.errors import MovsegError, SetupError
from movseg.extras import make_missing_extra_error
from movseg.jobs.task import ClipTask, ResultT, SegmenterGetter, SegmenterLoader
from movseg.jobs.workers import MIN_AUTO_CHUNK_FRAMES
from movseg.progress import BatchProgressCallback
from movseg.segmentation.settings import Settings

try:
    from distributed import Client, KilledWorker
except ImportError as error:
    raise make_missing_extra_error("cluster", "--cluster") from error

T = TypeVar("T")

CONNECT_TIMEOUT_SECONDS = 10

_loader_lock = Lock()


@contextmanager
def connect_to_cluster(
    address: str, settings: Settings, on_warning: Callable[[str], None]
) -> Generator["ClusterWorkers"]:
    """Yield the workers of the scheduler at `address`, which load the model of `settings`.

    Raises:
        SetupError: If no scheduler responds at `address`, or a machine has a different movseg version.
    """
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        reason = "no Dask scheduler responds at this address (expected the form tcp://host:8786)"
        raise SetupError(reason, path=address) from error
    with client:  # Closing the client cancels the tasks that have not started.
        if not _validate_workers(client, address):
            on_warning(f"{address}: has no workers yet; waiting for one")
        client.forward_logging("movseg", logging.WARNING)
        yield ClusterWorkers(client, address, settings)


def _validate_workers(client: Client, address: str) -> list[str]:
    """Check the movseg version of the scheduler and the workers, and return the workers' addresses."""
    local_version = version("movseg")
    worker_versions = client.run(version, "movseg", on_error="return")
    try:
        scheduler_version = client.run_on_scheduler(version, "movseg")
    except ImportError:
        scheduler_version = None
    for remote_address, remote_version in {address: scheduler_version, **worker_versions}.items():
        if remote_version != local_version:
            installed = f"movseg {remote_version}" if isinstance(remote_version, str) else "no movseg"
            raise SetupError(f"has {installed}; install movseg {local_version} there", path=remote_address)
    return list(worker_versions)


class ClusterWorkers:
    """Runs the clips of a batch or, as `ChunkWorkers`, one clip's chunks. A dead worker's go to another."""

    is_remote = True
    min_chunk_frames = MIN_AUTO_CHUNK_FRAMES

    def __init__(self, client: Client, address: str, settings: Settings) -> None:
        self.worker_count = max(1, sum(client.nthreads().values()))
        self._executor = client.get_executor(pure=False)
        self._address = address
        self._settings = _make_settings_absolute(settings)
        self._batch_id = uuid4()

    def submit_call(self, function: Callable[[SegmenterGetter], T]) -> Future[T]:
        """Call `function` in a worker. If every worker that tries it dies, it raises `BrokenExecutor`."""
        local_future: Future[T] = Future()

        def copy_result(remote_future: Future[T]) -> None:
            if not local_future.set_running_or_notify_cancel():
                return
            if remote_future.cancelled():
                reason = "the scheduler disconnected; repeat the command to resume"
                local_future.set_exception(SetupError(reason, path=self._address))
            elif error := remote_future.exception():
                local_future.set_exception(BrokenExecutor() if isinstance(error, KilledWorker) else error)
            else:
                local_future.set_result(remote_future.result())

        remote_future = self._executor.submit(_call_on_worker, function, self._batch_id, self._settings)
        remote_future.add_done_callback(copy_result)
        return local_future

    def submit_task(
        self, task: ClipTask[ResultT], on_progress: BatchProgressCallback
    ) -> Future[ResultT | MovsegError]:
        """Submit `task`. Its frames are reported only when it completes."""
        local_future: Future[ResultT | MovsegError] = Future()

        def copy_result(remote_future: Future[ResultT | MovsegError]) -> None:
            try:
                result = _get_task_result(task, remote_future)
            except BaseException as error:
                local_future.set_exception(error)
                return
            local_future.set_result(result)
            if not isinstance(result, MovsegError) and not result.was_already_complete:
                with suppress(CancelledError):
                    on_progress(0, result.frame_count)

        remote_task = replace(
            task,
            input_path=task.input_path.absolute(),
            output_directory=task.output_directory.absolute(),
            other_inputs=[path.absolute() for path in task.other_inputs],
            settings=self._settings,
        )
        self.submit_call(partial(_run_task, remote_task)).add_done_callback(copy_result)
        return local_future


def _get_task_result(
    task: ClipTask[ResultT], remote_future: Future[ResultT | MovsegError]
) -> ResultT | MovsegError:
    """Return the remote result, with the paths as the user typed them."""
    try:
        result = remote_future.result()
    except BrokenExecutor:
        reason = "every worker that ran this clip died, possibly for lack of memory"
        return MovsegError(reason, path=task.input_path)
    if not isinstance(result, MovsegError):
        return replace(result, input_path=task.input_path, output_directory=task.output_directory)
    if result.path == task.input_path.absolute():
        result.path = task.input_path
    return result


def _make_settings_absolute(settings: Settings) -> Settings:
    """A worker has a different working directory."""
    paths: dict[str, Any] = {
        name: value.absolute() for name, value in vars(settings).items() if isinstance(value, Path)
    }
    return replace(settings, **paths)


def _run_task(task: ClipTask[ResultT], get_segmenter: SegmenterGetter) -> ResultT | MovsegError:
    return task.run_job(get_segmenter, lambda clip_fraction, frame_count: None)


def _call_on_worker(function: Callable[[SegmenterGetter], T], batch_id: UUID, settings: Settings) -> T:
    cv2.setNumThreads(1)  # The segmenter's worker pool occupies the cores.
    with _loader_lock:
        loader = _get_worker_loader(batch_id, settings)
    return function(loader.get_segmenter)


@lru_cache(maxsize=2)
def _get_worker_loader(batch_id: UUID, settings: Settings) -> SegmenterLoader:
    """Share a model among a batch's tasks. The next batch may have new weights under the same path."""
    return SegmenterLoader(settings)
