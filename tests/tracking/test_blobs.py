import cv2
import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from movseg.tracking.blobs import find_blobs, merge_blobs


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=16)))
def test_find_blobs_partitions_mask_into_connected_components(mask):
    blobs = find_blobs(mask, 1)
    areas = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    assert [blob.area for blob in blobs] == sorted(areas, reverse=True)
    if blobs:
        union = merge_blobs(blobs)
        assert np.array_equal(union.mask, mask[union.slices])


def test_find_blobs_finds_component_inside_hole_and_skips_small_one():
    mask = np.pad(np.pad(np.ones((2, 2), bool), 2), 1, constant_values=True)
    assert [blob.box_xywh for blob in find_blobs(mask, 4)] == [(0, 0, 8, 8), (3, 3, 2, 2)]
    assert len(find_blobs(mask, 5)) == 1
