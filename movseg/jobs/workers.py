"""Worker processes that each hold a model, for the chunks of a long video."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import Connection
from threading import Lock, Thread
from typing import Protocol, TypeVar

import cv2

from movseg.concurrency import get_cpu_count
from movseg.jobs.task import SegmenterGetter, SegmenterLoader
from movseg.networks.runtime.factory import get_max_gpu_process_count, select_device
from movseg.segmentation import factory
from movseg.segmentation.base import VideoSegmenter
from movseg.segmentation.settings import Settings

T = TypeVar("T")

THREADS_PER_CPU_WORKER = 4
THREADS_PER_GPU_WORKER = 2
"""With more threads in one process, they wait for the GIL."""
MIN_AUTO_CHUNK_FRAMES = 480
"""A shorter chunk does not repay a worker's start and the frames that adjacent chunks both compute."""


class ChunkWorkers(Protocol):
    """Processes, on this machine or a cluster, that run functions with a segmenter.

    Attributes:
        min_chunk_frames: Shortest chunk that is worth sending.
        is_remote: Whether even a clip that is too short to split must be sent.
    """

    min_chunk_frames: int
    is_remote: bool

    @property
    def worker_count(self) -> int:
        """Number of functions that run at the same time."""

    def submit_call(self, function: Callable[[SegmenterGetter], T]) -> Future[T]:
        """Call the picklable `function` in a worker."""


class ProcessWorkers:
    """Local `ChunkWorkers`, which share the cores. They start on demand and end with `close` or this process.

    Args:
        settings: The model's settings. `threads` is the total for all workers.
        worker_count: None selects it from the number of cores and the free GPU memory.
    """

    is_remote = False

    def __init__(self, settings: Settings, worker_count: int | None) -> None:
        thread_count = settings.threads or get_cpu_count()
        self.min_chunk_frames = MIN_AUTO_CHUNK_FRAMES if worker_count is None else 1
        self._settings = settings
        self._thread_count = thread_count
        self._requested_count = worker_count
        self._lock = Lock()
        self._executor: ProcessPoolExecutor | None = None

    @cached_property
    def worker_count(self) -> int:
        """Computed on demand, because querying a GPU imports torch."""
        if self._requested_count:
            return self._requested_count
        if self._device == "cpu":
            return max(1, self._thread_count // THREADS_PER_CPU_WORKER)
        max_count = get_max_gpu_process_count(self._device)
        return max(1, min(self._thread_count // THREADS_PER_GPU_WORKER, max_count))

    @cached_property
    def _device(self) -> str:
        return select_device(self._settings.device)

    def submit_call(self, function: Callable[[SegmenterGetter], T]) -> Future[T]:
        with self._lock:
            if self._executor is None:
                context = multiprocessing.get_context("spawn")  # Neither threads nor CUDA survive a fork.
                exit_receiver, self._exit_sender = context.Pipe(duplex=False)
                # A thread that waits for the GPU holds a slot without using a core.
                thread_count = self._thread_count // self.worker_count + (self._device != "cpu")
                settings = replace(self._settings, threads=max(1, thread_count))
                arguments = factory.load_segmenter, settings, exit_receiver
                self._executor = ProcessPoolExecutor(
                    self.worker_count, context, _initialize_worker, arguments
                )
            return self._executor.submit(_call_in_worker, function)

    def close(self) -> None:
        """End the workers without waiting for their calls."""
        with self._lock:
            if self._executor is not None:
                self._exit_sender.close()
                self._executor.shutdown()


_worker_loader: SegmenterLoader
"""Set only in a worker process."""


def _initialize_worker(
    load_segmenter: Callable[[Settings], VideoSegmenter], settings: Settings, exit_receiver: Connection
) -> None:
    global _worker_loader
    _worker_loader = SegmenterLoader(settings, load_segmenter)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the parent too.
    cv2.setNumThreads(1)
    Thread(target=_exit_with_parent, args=[exit_receiver], daemon=True).start()


def _exit_with_parent(exit_receiver: Connection) -> None:
    with suppress(EOFError, OSError):
        exit_receiver.recv()
    os._exit(0)


def _call_in_worker(function: Callable[[SegmenterGetter], T]) -> T:
    return function(_worker_loader.get_segmenter)
