import cv2
import numpy as np
import pytest

from movseg.segmentation.regions import find_regions


@pytest.mark.parametrize(
    ("rectangles_xywh", "expected_count"),
    [
        ([(10, 10, 12, 40), (26, 10, 12, 40), (10, 30, 28, 4)], 2),
        ([(10, 10, 12, 40), (26, 10, 12, 40), (42, 14, 12, 36), (10, 30, 44, 4)], 3),
        ([(10, 10, 16, 20), (10, 30, 6, 20), (20, 30, 6, 20)], 1),
        ([(10, 10, 60, 20), (10, 30, 8, 20), (62, 30, 8, 20)], 1),
        ([(10, 10, 30, 16), (50, 10, 30, 16)], 2),
    ],
    ids=["pair", "triple", "biped", "quadruped", "separate"],
)
def test_only_upright_shapes_side_by_side_are_split(rectangles_xywh, expected_count):
    foreground = np.zeros((64, 96), np.uint8)
    for rectangle in rectangles_xywh:
        cv2.rectangle(foreground, rectangle, 255, cv2.FILLED)
    coverage = cv2.resize(foreground, (48, 32), interpolation=cv2.INTER_AREA)
    region_map, boxes = find_regions(foreground, coverage)
    assert set(region_map[coverage > 0]) == set(range(expected_count))
    left, top, width, height = cv2.boundingRect(foreground)
    assert [*2 * boxes[:, :2].min(0), *2 * boxes[:, 2:].max(0)] == [left, top, left + width, top + height]
