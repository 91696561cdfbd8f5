import numpy as np
import pytest

from movseg.export.overlay import OUTLINE_COLOR, draw_mask_overlay


@pytest.mark.parametrize("mask_scale", [1, 3])
def test_overlay_tints_and_outlines_only_the_foreground(mask_scale):
    image = np.full((40, 60, 3), 100, np.uint8)
    mask = np.zeros((40, 60), bool)
    mask[5:15, 5:15] = mask[25:, 45:] = True
    overlay = draw_mask_overlay(image, mask.repeat(mask_scale, 0).repeat(mask_scale, 1))
    assert np.array_equal((overlay != 100).any(2), mask)
    assert tuple(overlay[10, 10]) == tuple(overlay[30, 50]) == (162, 60, 111)
    assert tuple(overlay[5, 10]) == tuple(overlay[30, 45]) == OUTLINE_COLOR
    assert (image == 100).all()


def test_overlay_of_empty_mask_equals_image():
    assert (draw_mask_overlay(np.full((4, 6, 3), 100, np.uint8), np.zeros((4, 6), bool)) == 100).all()
