import numpy as np
import pytest

from movseg.datasets.voc import load_voc_split
from movseg.errors import InputError
from movseg.progress import ignore_progress
from tests.shapes import IMAGE_SIZE, make_shape_image, write_shapes_dataset

voc_ablation = pytest.importorskip("movseg.benchmarks.voc_ablation")


@pytest.fixture
def segmented_samples(tmp_path):
    return load_voc_split(write_shapes_dataset(tmp_path / "shapes", 4, 0), "trainval")


def test_compute_ground_truth_masks_masks_only_windows_that_match_an_object(segmented_samples):
    _, _, box_xyxy, expected_mask = make_shape_image(0)
    windows_xyxy = np.array([box_xyxy, (0, 0, *IMAGE_SIZE)])
    masks = voc_ablation.compute_ground_truth_masks(segmented_samples[0], windows_xyxy, IMAGE_SIZE)
    assert np.array_equal(masks[0], expected_mask)
    assert (masks[1] == 1).all()


def test_run_voc_ablation_rejects_a_dataset_without_training_images(segmented_samples, tmp_path):
    with pytest.raises(InputError, match="got 4 images and 0 such classes"):
        voc_ablation.run_voc_ablation(segmented_samples, tmp_path / "cache", 1, ignore_progress)
