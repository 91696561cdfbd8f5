import cv2
import numpy as np
import pytest

from movseg.benchmarks.scenarios import effects
from tests.clips import make_moving_square


@pytest.mark.parametrize(
    "transcode", [effects.transcode_h264, effects.transcode_jpeg, effects.downscale_frames]
)
def test_transcode_changes_images_and_keeps_labels_aligned(transcode):
    images = [
        cv2.resize(image, (854, 480), interpolation=cv2.INTER_NEAREST) for image in make_moving_square(6)
    ]
    frames = [(image, (image[..., 0] == 255).astype(np.int8)) for image in images]
    for original_image, (image, labels) in zip(images, transcode(frames), strict=True):
        assert not np.array_equal(image, original_image)
        assert np.count_nonzero((image.min(2) > 200) != labels) < 0.03 * np.count_nonzero(labels)
