"""Runs a pipeline step on batches in worker threads, with a bounded number of frames in flight."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import TypeVar

from movseg.concurrency import WorkerPool, iter_batches
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT
from movseg.video.frame import Frame

T = TypeVar("T")
U = TypeVar("U")

TYPICAL_FRAMES_PER_ITEM = 6
"""An item with more frames, as in a static scene, counts as several pending items."""
PREFETCHED_BATCH_COUNT = 2


def compute_pending_weight(frame_count: int, batch_size: int = 1) -> int:
    """Return as how many pending tasks a batch counts that keeps `frame_count` frames in memory."""
    return math.ceil(frame_count / (TYPICAL_FRAMES_PER_ITEM * batch_size))


def map_batches(
    pool: WorkerPool,
    batch_size: int,
    function: Callable[[list[T]], list[U]],
    items: Iterable[T],
    get_frames: Callable[[T], Sequence[Frame]],
) -> Iterator[U]:
    """Yield the results of `function` on batches of `items`, which a new thread reads.

    No batch crosses a block boundary, so a resumed run forms the same batches as an uninterrupted one.
    `get_frames` returns the frames that an item keeps in memory.
    """

    def get_weight(batch: list[T]) -> int:
        return compute_pending_weight(sum(len(get_frames(item)) for item in batch), batch_size)

    def run_batch(batch: list[T]) -> tuple[list[U], int]:
        return function(batch), get_weight(batch)

    blocks = groupby(items, lambda item: get_frames(item)[0].index // BLOCK_FRAME_COUNT)
    batches = chain.from_iterable(iter_batches(block_items, batch_size) for _, block_items in blocks)
    results = pool.map_items(run_batch, batches, pool.get_max_pending(batch_size), get_weight)
    prefetched_results = pool.prefetch_items(results, PREFETCHED_BATCH_COUNT, get_weight=lambda pair: pair[1])
    return chain.from_iterable(batch_results for batch_results, _ in prefetched_results)
