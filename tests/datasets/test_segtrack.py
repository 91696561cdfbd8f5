import shutil

import cv2
import numpy as np
import pytest

from movseg.datasets.segtrack import read_segtrack
from movseg.errors import InputError
from tests.datasets.video_layouts import make_square_masks, write_segtrack


@pytest.fixture
def root(tmp_path):
    return write_segtrack(tmp_path)


def read_all_masks(sequence):
    return [sequence.read_ground_truth(index) for index in sequence.annotated_indices]


def test_read_segtrack_merges_objects_and_sorts_frames_numerically(root):
    (root / "JPEGImages/girl/Thumbs.db").touch()
    cheetah, girl = read_segtrack(root)
    assert [path.stem for path in girl.frame_paths] == ["8", "9", "10", "11"]
    assert np.array_equal(read_all_masks(girl), make_square_masks(4))
    assert np.array_equal(read_all_masks(cheetah), make_square_masks(3))


def test_read_segtrack_matches_masks_by_order_if_no_stem_matches(root):
    for path in list((root / "GroundTruth/girl").iterdir()):
        path.rename(path.with_stem(f"Comp_{path.stem}"))
    assert np.array_equal(read_all_masks(read_segtrack(root)[1]), make_square_masks(4))


def test_read_ground_truth_thresholds_gray_edges_at_128(root):
    cv2.imwrite(root / "GroundTruth/girl/8.bmp", np.array([[0, 1, 127, 128, 255]], np.uint8))
    assert read_segtrack(root)[1].read_ground_truth(0).tolist() == [[False, False, False, True, True]]


@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (lambda mask_root: shutil.rmtree(mask_root), "not a SegTrack v2 directory"),
        (lambda mask_root: shutil.rmtree(mask_root / "girl"), "girl: No such file"),
        (
            lambda mask_root: (mask_root / "girl/9.bmp").rename(mask_root / "girl/12.bmp"),
            "girl: no mask for frame 9",
        ),
        (lambda mask_root: (mask_root.parent / "JPEGImages/girl/9.png").touch(), "unique stems"),
        (
            lambda mask_root: cv2.imwrite(min(mask_root.glob("cheetah/2/*")), np.zeros((1, 64), np.uint8)),
            "size differs",
        ),
    ],
)
def test_read_segtrack_rejects_incomplete_dataset(root, corrupt_dataset, message):
    corrupt_dataset(root / "GroundTruth")
    with pytest.raises(InputError, match=message):
        read_all_masks(read_segtrack(root)[0])
