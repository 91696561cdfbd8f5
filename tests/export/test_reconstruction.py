import cv2
import numpy as np
import pytest

from movseg.export.reconstruction import compute_static_mask
from tests.clips import make_moving_square, write_image_directory
from tests.export.helpers import read_gray_image, run_export
from tests.jobs.helpers import read_output_files


def test_colmap_writes_full_resolution_image_and_mask_that_excludes_object_with_margin(tmp_path):
    images = make_moving_square(3, (1400, 200))
    run_export(write_image_directory(tmp_path / "in", images), tmp_path, "colmap", start=1)
    image = cv2.imread(tmp_path / "colmap/images/00001.jpg", cv2.IMREAD_COLOR_RGB)
    assert np.abs(image.astype(int) - images[1]).mean() < 2
    mask = read_gray_image(tmp_path / "colmap/masks/00001.jpg.png")
    assert set(np.unique(mask)) == {0, 255}
    assert cv2.boundingRect(~mask) == pytest.approx((675 - 29, 50 - 29, 50 + 58, 50 + 58), abs=1)


def test_every_thins_both_exports_from_first_frame_of_range(clip, tmp_path):
    run_export(clip, tmp_path, "colmap nerfstudio", start=1, every=5)
    colmap, nerfstudio = read_output_files(tmp_path / "colmap"), read_output_files(tmp_path / "nerfstudio")
    assert len(colmap) == len(nerfstudio) == 6
    for name in ("00001", "00006", "00011"):
        assert nerfstudio[f"images/{name}.jpg"] == colmap[f"images/{name}.jpg"]
        assert nerfstudio[f"masks/{name}.png"] == colmap[f"masks/{name}.jpg.png"]
    assert cv2.imread(tmp_path / "nerfstudio/masks/00006.png", cv2.IMREAD_UNCHANGED).shape == (48, 64)
    assert len(list(tmp_path.glob("0*.png"))) == 11


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("box_count", [0, 1, 4])
def test_static_mask_is_complement_of_dilated_mask(seed, box_count):
    mask = np.zeros((600, 800), bool)
    for x, y, side in np.random.default_rng(seed).integers([0, 0, 1], [800, 600, 300], (box_count, 3)):
        mask[y : y + side, x : x + side] = True
    expected = 255 - 255 * cv2.dilate(mask.view(np.uint8), np.ones((41, 41), np.uint8))
    assert np.array_equal(compute_static_mask(mask), expected)
