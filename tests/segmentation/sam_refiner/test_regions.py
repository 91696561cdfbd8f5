import numpy as np
import pytest

from movseg.segmentation.sam_refiner.regions import merge_logits

OBJECT = np.s_[20:60, 20:60]
ADJACENT = np.s_[20:60, 60:100]
DISTANT = np.s_[80:100, 80:100]


def make_logits(*regions, background_logit=-10):
    logits = np.full((120, 120), background_logit, np.float32)
    for slices, logit in regions:
        logits[slices] = logit
    return logits


def test_merge_logits_adds_uncertain_part_of_object():
    merged = merge_logits(make_logits((OBJECT, 6), (ADJACENT, -3)), make_logits((OBJECT, 8), (ADJACENT, 8)))
    assert (merged[OBJECT] > 0).all()
    assert (merged[ADJACENT] > 0).all()


def test_merge_logits_excludes_adjacent_static_object():
    merged = merge_logits(make_logits((OBJECT, 6)), make_logits((OBJECT, 8), (ADJACENT, 8)))
    assert (merged[ADJACENT] > 0).mean() < 0.1


def test_merge_logits_excludes_object_outside_coarse_mask():
    merged = merge_logits(
        make_logits((OBJECT, 6), background_logit=-1), make_logits((OBJECT, 8), (DISTANT, 8))
    )
    assert np.array_equal(merged > 0, make_logits((OBJECT, 1)) > 0)


@pytest.mark.parametrize(
    ("slices", "logit", "is_restored"),
    [(DISTANT, 3, True), (DISTANT, 1, False), (ADJACENT, 8, True), (ADJACENT, 3, False)],
)
def test_merge_logits_restores_omitted_region_only_if_confident(slices, logit, is_restored):
    merged = merge_logits(make_logits((OBJECT, 6), (slices, logit)), make_logits((OBJECT, 8)))
    assert (merged[slices] > 0).mean() == is_restored
