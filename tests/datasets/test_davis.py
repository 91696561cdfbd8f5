import shutil

import cv2
import numpy as np
import pytest

from movseg.datasets.base import read_mask
from movseg.datasets.davis import read_davis
from movseg.errors import InputError
from tests.datasets.layouts import PNG_GRAY_ALPHA, encode_raw_png, write_davis


@pytest.mark.parametrize("year", [2016, 2017])
def test_read_davis_returns_the_2016_split_with_merged_objects(tmp_path, year):
    root = write_davis(tmp_path, year)
    camel, cows = read_davis(root, "val")
    assert (camel.name, len(camel.frame_paths), cows.name, len(cows.mask_paths)) == ("camel", 6, "cows", 4)
    assert camel.frame_paths[2] == root / "JPEGImages/480p/camel/00002.jpg"
    assert [sequence.name for sequence in read_davis(root, "train")] == ["bear"]
    square = np.zeros((48, 64), bool)
    square[12:24, :12] = True
    assert np.array_equal(camel.read_ground_truth(0), square)


def test_read_mask_ignores_opaque_alpha(tmp_path):
    (tmp_path / "a.png").write_bytes(
        encode_raw_png(np.array([[[0, 255], [255, 255]]], np.uint8), PNG_GRAY_ALPHA)
    )
    assert read_mask(tmp_path / "a.png").tolist() == [[False, True]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_mask_accepts_values_0_and_1(tmp_path, dtype):
    cv2.imwrite(tmp_path / "a.png", np.array([[0, 1]], dtype))
    assert read_mask(tmp_path / "a.png").tolist() == [[False, True]]


def test_read_davis_rejects_other_directory(tmp_path):
    with pytest.raises(InputError, match="not a DAVIS directory"):
        read_davis(tmp_path, "val")


def test_read_davis_rejects_incomplete_dataset(tmp_path):
    root = write_davis(tmp_path)
    (root / "Annotations/480p/cows/00002.png").unlink()
    with pytest.raises(InputError, match="frame 00002 of cows lacks"):
        read_davis(root, "val")
    shutil.rmtree(root / "JPEGImages/480p/camel")
    with pytest.raises(InputError, match="camel: no frames"):
        read_davis(root, "val")
    (root / "ImageSets/480p/val.txt").write_text("")
    with pytest.raises(InputError, match="lists no sequences"):
        read_davis(root, "val")
