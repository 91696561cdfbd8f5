from contextlib import closing
from types import SimpleNamespace

import pytest

from movseg.concurrency import CpuLimiter, WorkerPool
from movseg.segmentation.batching import map_batches
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT


def list_batches(indices):
    with closing(WorkerPool(CpuLimiter(2))) as pool:
        return list(
            map_batches(pool, 5, lambda batch: [batch], indices, lambda index: [SimpleNamespace(index=index)])
        )


@pytest.mark.parametrize("first_index", [1, 7, BLOCK_FRAME_COUNT])
def test_map_batches_forms_the_same_batches_after_a_block_boundary(first_index):
    end_index = 2 * BLOCK_FRAME_COUNT + 3
    batches = list_batches(range(first_index, end_index))
    assert [index for batch in batches for index in batch] == list(range(first_index, end_index))
    expected_batches = [batch for batch in list_batches(range(end_index)) if batch[0] >= BLOCK_FRAME_COUNT]
    assert batches[-len(expected_batches) :] == expected_batches
    assert max(map(len, batches)) == 5
