import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from movseg.segmentation.cropping import CROP_MARGIN_CELLS, find_crops, get_cell_slices

GRID_WIDTH, GRID_HEIGHT = 32, 18


def make_mask(points_xy):
    mask = np.zeros((4 * GRID_HEIGHT, 4 * GRID_WIDTH), bool)
    for x, y in points_xy:
        mask[y, x] = True
    return mask


def test_find_crops_separates_distant_objects_and_clips_to_the_frame():
    margin = CROP_MARGIN_CELLS
    assert find_crops(make_mask([])) == []
    assert find_crops(make_mask([(3, 0), (80, 43)])) == [
        (0, 0, 1 + margin, 1 + margin),
        (20 - margin, 10 - margin, 21 + margin, 11 + margin),
    ]


@given(st.lists(st.tuples(st.integers(0, 4 * GRID_WIDTH - 1), st.integers(0, 4 * GRID_HEIGHT - 1))))
def test_find_crops_covers_each_candidate_and_its_margin_once(points_xy):
    cover_counts = np.zeros((GRID_HEIGHT, GRID_WIDTH), int)
    for crop in find_crops(make_mask(points_xy)):
        cover_counts[get_cell_slices(crop, 1)] += 1
    assert cover_counts.max() <= 1
    rows, columns = np.indices(cover_counts.shape)
    for x, y in points_xy:
        assert cover_counts[np.maximum(abs(rows - y // 4), abs(columns - x // 4)) <= CROP_MARGIN_CELLS].all()
