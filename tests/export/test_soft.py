import cv2
import numpy as np
import pytest

from tests.clips import make_moving_square, write_image_directory
from tests.export.helpers import BrightnessSegmenter, read_gray_image, run_export
from tests.jobs.helpers import read_output_files


def test_matte_is_coverage_of_object_for_blurred_mask(tmp_path):
    images = make_moving_square(12)
    run_export(write_image_directory(tmp_path / "in", images), tmp_path, "soft")
    matte = cv2.imread(tmp_path / "soft/00005.png", cv2.IMREAD_UNCHANGED)
    assert np.array_equal(matte >= 128, images[5].min(2) == 255)
    assert (matte[18, 29], matte[30:].max()) == (255, 0)


def test_higher_threshold_shrinks_mask_but_matte_stays_on_edge_of_object(clip, tmp_path):
    mask_areas = []
    for threshold in (0.05, 0.5, 0.95):
        output = tmp_path / str(threshold)
        run_export(clip, output, "soft", segmenter=BrightnessSegmenter(threshold))
        mask_areas.append(np.count_nonzero(read_gray_image(output / "00005.png")))
        assert read_gray_image(output / "soft/00005.png").sum() / 255 == pytest.approx(144, abs=20)
    assert mask_areas[0] > 180 > mask_areas[1] > 110 > mask_areas[2] > 0


def test_rerun_restores_deleted_matte_exactly(clip, tmp_path):
    run_export(clip, tmp_path, "soft")
    path = tmp_path / "soft/00003.png"
    expected = path.read_bytes()
    path.unlink()
    run_export(clip, tmp_path, "soft")
    assert path.read_bytes() == expected


@pytest.mark.parametrize("size", [(64, 48), (1400, 200)])
def test_mattes_from_stored_masks_equal_those_of_fresh_run(tmp_path, size):
    input_directory = write_image_directory(tmp_path / "in", make_moving_square(4, size))
    run_export(input_directory, tmp_path / "fresh", "cutout soft", cutout_format="png")
    run_export(input_directory, tmp_path / "stored", "")
    segmenter = BrightnessSegmenter()
    run_export(input_directory, tmp_path / "stored", "soft", segmenter=segmenter)
    assert segmenter.seen_indices == []
    assert read_output_files(tmp_path / "stored/soft") == read_output_files(tmp_path / "fresh/soft")
    rgba = cv2.imread(tmp_path / "fresh/cutout/00003.png", cv2.IMREAD_UNCHANGED)
    assert np.array_equal(rgba[..., 3], read_gray_image(tmp_path / "stored/soft/00003.png"))
