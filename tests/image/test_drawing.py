import cv2
import numpy as np
import pytest

from movseg.image.drawing import draw_caption, measure_caption


@pytest.mark.parametrize("bottom_left", [(50, 50), (199, 0), (-20, 50)])
def test_draw_caption_keeps_measured_rectangle_inside_image(bottom_left):
    image = np.zeros((100, 200, 3), np.uint8)
    draw_caption(image, "person 12", bottom_left, (255, 0, 0))
    assert cv2.boundingRect(image[..., 0])[2:] == pytest.approx(measure_caption(image, "person 12"), abs=1)
