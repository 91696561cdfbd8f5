import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice

import cv2
import pytest

from movseg.concurrency import CpuLimiter, WorkerPool, limit_opencv_threads, map_bounded, prefetch


def test_prefetch_keeps_order_and_bound():
    source = count()
    items = prefetch(source, 3)
    assert list(islice(items, 5)) == [0, 1, 2, 3, 4]
    items.close()
    assert next(source) <= 5 + 3


@pytest.mark.parametrize(("weight", "expected_read_count"), [(1, 6), (2, 3), (9, 1)])
def test_map_bounded_reads_ahead_by_weight(weight, expected_read_count):
    source = count()
    with ThreadPoolExecutor(1) as executor:
        assert next(map_bounded(str, source, executor, 6, lambda item: weight)) == "0"
    assert next(source) == expected_read_count


def test_prefetch_items_does_not_read_past_a_heavy_item():
    source = count()
    with closing(WorkerPool(CpuLimiter(1))) as pool:
        items = pool.prefetch_items(source, 4, get_weight=lambda item: 9)
        assert list(islice(items, 3)) == [0, 1, 2]
    assert next(source) == 3


def test_prefetch_raises_source_error_after_preceding_items():
    items = prefetch((1 / value for value in (1, 2, 0)), 3)
    assert list(islice(items, 2)) == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_prefetch_closes_source_generator():
    source = (value for value in count())
    with closing(prefetch(source, 2)) as items:
        next(items)
    assert next(source, "closed") == "closed"


def test_worker_pool_closes_while_source_is_blocked():
    unblock_event = threading.Event()
    is_read_complete = False

    def read_blocking_source():
        nonlocal is_read_complete
        yield 1
        unblock_event.wait(60)
        is_read_complete = True

    with closing(WorkerPool(CpuLimiter(1))) as pool:
        upstream = pool.prefetch_items(read_blocking_source(), 2, join_timeout_seconds=0)
        assert next(pool.prefetch_items(upstream, 2)) == 1
    assert not is_read_complete
    unblock_event.set()


def test_cpu_limiter_bounds_pool_workers_and_other_threads_together():
    limiter = CpuLimiter(2)
    active_tasks, active_counts = [], []

    def run_task(_):
        active_tasks.append(None)
        time.sleep(0.002)
        active_counts.append(len(active_tasks))
        active_tasks.pop()

    with closing(WorkerPool(limiter)) as pool, ThreadPoolExecutor(6) as executor:
        other_results = executor.map(limiter.acquire_slot()(run_task), range(24))
        assert len([*pool.map_items(run_task, range(24)), *other_results]) == 48
    assert max(active_counts) <= 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="requires fork")
def test_cpu_limiter_has_free_slots_in_forked_child():
    limiter = CpuLimiter(1)
    with limiter.acquire_slot():
        child = multiprocessing.get_context("fork").Process(target=limiter.acquire_slot()(int), daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


def test_limit_opencv_threads_restores_previous_count():
    previous_count = cv2.getNumThreads()
    with limit_opencv_threads(1):
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == previous_count
