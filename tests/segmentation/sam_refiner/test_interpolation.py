import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.benchmarks.metrics import compute_iou
from movseg.segmentation.sam_refiner.interpolation import SegmentedCrop, interpolate_logits, iter_bisections
from tests.scenes import make_moving_and_static_objects


@pytest.fixture(scope="module")
def scene():
    images, moving_masks, static_masks = make_moving_and_static_objects(3, (256, 192))
    return images, *(np.where(masks, np.float32(8), np.float32(-8)) for masks in (moving_masks, static_masks))


def test_interpolate_logits_follows_moving_object(scene):
    images, logits, _ = scene
    neighbors = (SegmentedCrop(images[index], logits[index]) for index in (0, 2))
    assert compute_iou(logits[0] > 0, logits[1] > 0) < 0.9
    assert compute_iou(interpolate_logits(images[1], *neighbors) > 0, logits[1] > 0) > 0.95


def test_interpolate_logits_returns_none_if_neighbors_segment_different_objects(scene):
    images, logits, other_logits = scene
    neighbors = SegmentedCrop(images[0], logits[0]), SegmentedCrop(images[2], other_logits[2])
    assert interpolate_logits(images[1], *neighbors) is None


@given(first_index=st.integers(-1, 3), length=st.integers(0, 20))
def test_iter_bisections_yields_each_index_once_after_its_neighbors(first_index, length):
    known_indices = {first_index, first_index + length}
    for before, index, after in iter_bisections(first_index, first_index + length):
        assert before < index < after
        assert {before, index, after} - known_indices == {index}
        known_indices.add(index)
    assert len(known_indices) == length + 1
