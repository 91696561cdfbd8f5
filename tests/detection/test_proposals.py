import numpy as np
import pytest

from movseg.detection.proposals import MAX_WINDOW_COUNT, generate_proposals, merge_superpixels
from movseg.image.boxes import compute_box_iou
from tests.shapes import make_shape_image


def test_generate_proposals_covers_the_object_with_a_mask_that_excludes_the_background():
    image, _, box_xyxy, expected_mask = make_shape_image(0)
    proposals = generate_proposals(image)
    assert len(proposals.superpixel_labels) == 8
    assert compute_box_iou(np.array([box_xyxy]), proposals.windows_xyxy).max() > 0.9

    (mask,) = proposals.compute_masks(np.add([box_xyxy], [-3, -3, 3, 3]), proposals.image_size)
    assert mask[expected_mask > 0].mean() > 0.9
    assert mask[expected_mask == 0].mean() < 0.05


def test_generate_proposals_covers_an_object_of_two_colors():
    image = np.full((90, 120, 3), 128, np.uint8)
    image[20:45, 30:70] = 250, 0, 0
    image[45:70, 30:70] = 0, 0, 250
    assert compute_box_iou(np.array([[30, 20, 70, 70]]), generate_proposals(image).windows_xyxy).max() > 0.9


def test_merge_superpixels_merges_the_most_similar_neighbors_first():
    merged_xyxy = merge_superpixels(
        np.array([[0, 0, 1, 1], [1, 0, 2, 1], [2, 0, 3, 1]]),
        np.array([[1, 0], [0, 1], [0, 1]]),
        areas=np.ones(3),
        adjacent_pairs=np.array([[0, 1], [1, 2]]),
        image_area=3,
    )
    assert merged_xyxy.tolist() == [[1, 0, 3, 1], [0, 0, 3, 1]]


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (700, 2), (150, 200)])
def test_generate_proposals_returns_windows_inside_an_image_of_any_shape(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    windows_xyxy = generate_proposals(noise).windows_xyxy
    assert 0 < len(windows_xyxy) <= MAX_WINDOW_COUNT
    assert (windows_xyxy >= 0).all()
    assert (windows_xyxy[:, 2:] <= np.add(shape[::-1], 1e-3)).all()
    assert (windows_xyxy[:, 2:] > windows_xyxy[:, :2]).all()
