import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.correction.tracks import Correction, CorrectionSet, ObjectTrack, remove_object
from movseg.segmentation.base import SegmentationResult
from movseg.video.arrays import frames_from_arrays

SHAPE = (90, 160)
boxes = st.tuples(st.integers(0, 80), st.integers(0, 150), st.integers(1, 60), st.integers(1, 60))


def make_mask(top, left, height, width):
    mask = np.zeros(SHAPE, bool)
    mask[top : top + height, left : left + width] = True
    return mask


def make_correction(action, mask, directory):
    track = ObjectTrack(directory / action)
    with track.write_atomically() as partial_track:
        partial_track.write_logits(0, np.where(mask, 5.0, -5.0))
    return Correction(action, track, mask.sum())


def make_result(mask):
    return SegmentationResult(next(frames_from_arrays([np.zeros((*SHAPE, 3), np.uint8)])), mask, mask - 0.5)


@pytest.mark.parametrize(("outer_action", "inner_action"), [("include", "exclude"), ("exclude", "include")])
def test_correct_result_lets_smaller_object_decide_overlap(outer_action, inner_action, tmp_path):
    outer_mask, inner_mask = make_mask(10, 10, 70, 70), make_mask(30, 30, 20, 20)
    corrections = [
        make_correction(inner_action, inner_mask, tmp_path),
        make_correction(outer_action, outer_mask, tmp_path),
    ]
    result = make_result(make_mask(20, 20, 20, 20))
    corrected = CorrectionSet(corrections).correct_result(result)
    assert np.array_equal(
        corrected.mask, inner_mask if inner_action == "include" else outer_mask & ~inner_mask
    )
    assert corrected.logits is None
    assert np.array_equal(result.mask, make_mask(20, 20, 20, 20))


def test_correct_result_returns_same_result_if_no_pixel_changes(tmp_path):
    result = make_result(make_mask(0, 0, 9, 9))
    corrections = CorrectionSet([make_correction("exclude", make_mask(40, 40, 9, 9), tmp_path)])
    assert corrections.correct_result(result) is result


def test_remove_object_keeps_adjacent_object_whole():
    kept_mask, object_mask = make_mask(20, 20, 40, 40), make_mask(20, 60, 40, 40)
    assert np.array_equal(remove_object(kept_mask | object_mask, object_mask), kept_mask)


@given(first_box=boxes, second_box=boxes, object_box=boxes)
def test_remove_object_adds_nothing_and_removes_only_pixels_near_object(first_box, second_box, object_box):
    mask, object_mask = make_mask(*first_box) | make_mask(*second_box), make_mask(*object_box)
    remaining_mask = remove_object(mask, object_mask)
    top, left, height, width = object_box
    distant_mask = ~make_mask(max(top - 8, 0), max(left - 8, 0), height + 16, width + 16)
    assert not (remaining_mask & (object_mask | ~mask)).any()
    assert np.array_equal(remaining_mask & distant_mask, mask & distant_mask)
