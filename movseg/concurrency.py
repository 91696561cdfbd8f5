"""Ordered parallel maps and prefetching with bounded buffers, and limits on CPU use."""

import atexit
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from queue import SimpleQueue
from threading import Event, Semaphore, Thread
from typing import TypeVar

import cv2

T = TypeVar("T")
U = TypeVar("U")

READER_JOIN_TIMEOUT_SECONDS = 1.0
"""How long closing a prefetcher waits for a read in progress. A blocked read cannot be interrupted."""
MAX_CONCURRENT_TASKS_PER_MAP = 8
"""More would outrun the writers and only fill memory."""
QUEUED_TASKS_PER_MAP = 2
"""Submitted beyond those that can run, so that a worker that finishes finds its next task."""


def get_cpu_count() -> int:
    """Return the number of cores available to this process, given its affinity and container quota."""
    return cv2.getNumberOfCPUs()


@contextmanager
def limit_opencv_threads(thread_count: int) -> Generator[None]:
    """Set OpenCV's process-wide thread count inside the block. Do not yield to a caller inside it."""
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(thread_count)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)


@contextmanager
def limit_torch_threads(thread_count: int) -> Generator[None]:
    """Set the calling thread's torch thread count inside the block. Do not yield to a caller inside it."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


class CpuLimiter:
    """Limits the number of threads that compute at the same time to `slot_count`."""

    def __init__(self, slot_count: int) -> None:
        self.slot_count = slot_count
        self._semaphores_by_pid: dict[int, Semaphore] = {}

    @contextmanager
    def acquire_slot(self) -> Generator[None]:
        """Hold a slot inside the block. Not reentrant; the block must not wait for another slot's work."""
        # A forked child needs a new semaphore: the threads that held its parent's slots do not exist in it.
        with self._semaphores_by_pid.setdefault(os.getpid(), Semaphore(self.slot_count)):
            yield

    def limit_iterator(self, items: Generator[T]) -> Generator[T]:
        """Yield `items`, none of which may be None, and hold a slot while each is produced."""
        with closing(items):
            yield from iter(self.acquire_slot()(items.__next__), None)


def iter_batches(items: Iterable[T], batch_size: int) -> Generator[list[T]]:
    """Yield lists of `batch_size` consecutive items. The last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, batch_size)):
        yield batch


@contextmanager
def closing_if_generator(items: Iterable[T]) -> Generator[Iterable[T]]:
    """Like `contextlib.closing`, for an iterable that may not be a generator."""
    try:
        yield items
    finally:
        if isinstance(items, Generator):
            items.close()


@contextmanager
def create_worker_pool(thread_count: int) -> Generator[Executor]:
    """Yield a thread pool whose queued tasks are cancelled on exit."""
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_threads(
    function: Callable[[T], U], items: Iterable[T], thread_count: int = 1, max_pending: int | None = None
) -> Generator[U]:
    """Yield `function(item)` in order, computed ahead in new threads, and close `items`."""
    with closing_if_generator(items), ThreadPoolExecutor(thread_count) as executor:
        yield from map_bounded(function, items, executor, max_pending or 2 * thread_count)


def map_bounded(
    function: Callable[[T], U],
    items: Iterable[T],
    executor: Executor,
    max_pending: int,
    get_weight: Callable[[T], int] = lambda item: 1,
) -> Generator[U]:
    """Yield `function(item)` in order, with at most `max_pending` calls queued or running in `executor`.

    An item that holds more memory than usual can count as `get_weight(item)` calls.
    """
    pending: deque[tuple[Future[U], int]] = deque()
    try:
        for item in items:
            pending.append((executor.submit(function, item), get_weight(item)))
            while sum(weight for _, weight in pending) >= max_pending:
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        for future, _ in pending:
            future.cancel()


def prefetch(items: Iterable[T], max_pending: int) -> Generator[T]:
    """Yield `items`, which a reader thread reads up to `max_pending` ahead and closes.

    An exception in `items` is raised here, after the items that precede it.
    """
    with closing(_Prefetcher(items, max_pending, READER_JOIN_TIMEOUT_SECONDS)) as prefetcher:
        yield from prefetcher


class _Prefetcher(Iterable[T]):
    """A reader thread and its queue. Unlike a generator, it can be stopped while another thread reads it."""

    def __init__(
        self,
        items: Iterable[T],
        max_pending: int,
        join_timeout_seconds: float,
        get_weight: Callable[[T], int] = lambda item: 1,
    ) -> None:
        self._get_weight = get_weight
        self._queue: SimpleQueue[tuple[T, int] | BaseException | None] = SimpleQueue()
        self._free_slots = Semaphore(max_pending - 1)
        self._stop_event = Event()
        self._join_timeout_seconds = join_timeout_seconds
        # A daemon, so that a blocked source does not prevent the interpreter from exiting.
        self._reader = Thread(target=self._read_items, args=[items], daemon=True)
        self._reader.start()
        # A daemon that is inside native code during interpreter finalization can abort the process.
        atexit.register(self.close)

    def __iter__(self) -> Iterator[T]:
        while (entry := self._queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry[0]
            self._free_slots.release(entry[1])

    def request_stop(self) -> None:
        """Stop the reader after its current read, and raise CancelledError in a waiting consumer."""
        self._stop_event.set()
        self._free_slots.release()
        self._queue.put(CancelledError())

    def close(self) -> None:
        atexit.unregister(self.close)
        self.request_stop()
        self._reader.join(self._join_timeout_seconds)

    def _read_items(self, items: Iterable[T]) -> None:
        try:
            with closing_if_generator(items):
                for item in items:
                    weight = self._get_weight(item)
                    self._queue.put((item, weight))
                    for _ in range(weight):
                        self._free_slots.acquire()
                        if self._stop_event.is_set():
                            return
            self._queue.put(None)
        except BaseException as error:
            self._queue.put(error)


class WorkerPool:
    """The threads of one pipeline run. Each task holds a slot of `cpu_limiter`. Close it after use."""

    def __init__(self, cpu_limiter: CpuLimiter) -> None:
        self.cpu_limiter = cpu_limiter
        self._executor = ThreadPoolExecutor(cpu_limiter.slot_count)
        self._prefetchers: list[_Prefetcher] = []

    def get_max_pending(self, batch_size: int = 1) -> int:
        """Return a bound on pending tasks that keeps the workers busy, for tasks of `batch_size` frames."""
        concurrent_task_count = min(self.cpu_limiter.slot_count // batch_size, MAX_CONCURRENT_TASKS_PER_MAP)
        return concurrent_task_count + QUEUED_TASKS_PER_MAP

    def submit_task(self, function: Callable[[T], U], item: T) -> Future[U]:
        """Start `function(item)` in a worker thread."""
        return self._executor.submit(self.cpu_limiter.acquire_slot()(function), item)

    def map_items(
        self,
        function: Callable[[T], U],
        items: Iterable[T],
        max_pending: int | None = None,
        get_weight: Callable[[T], int] = lambda item: 1,
    ) -> Generator[U]:
        """Yield `function(item)` in order, computed in worker threads as by `map_bounded`."""
        limited_function = self.cpu_limiter.acquire_slot()(function)
        max_pending = max_pending or self.get_max_pending()
        return map_bounded(limited_function, items, self._executor, max_pending, get_weight)

    def prefetch_items(
        self,
        items: Iterable[T],
        max_pending: int,
        join_timeout_seconds: float = READER_JOIN_TIMEOUT_SECONDS,
        get_weight: Callable[[T], int] = lambda item: 1,
    ) -> Iterator[T]:
        """Like `prefetch`, with a reader thread that runs until the pool is closed.

        An item counts as `get_weight(item)` pending items, which must be at least 1.
        """
        prefetcher = _Prefetcher(items, max_pending, join_timeout_seconds, get_weight)
        self._prefetchers.append(prefetcher)
        return iter(prefetcher)

    def close(self) -> None:
        # A reader may be waiting for another reader or for a task, so cancel everything before joining any.
        for prefetcher in self._prefetchers:
            prefetcher.request_stop()
        self._executor.shutdown(cancel_futures=True)
        for prefetcher in self._prefetchers:
            prefetcher.close()
