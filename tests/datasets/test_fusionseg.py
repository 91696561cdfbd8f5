import shutil

import cv2
import numpy as np
import pytest

from movseg.datasets.fusionseg import read_fusionseg
from movseg.errors import InputError
from tests.datasets.video_layouts import SNIPPETS, make_square_masks, write_fusionseg


@pytest.mark.parametrize("separator", ["_", "-", "/"])
def test_read_fusionseg_matches_masks_to_frames(tmp_path, separator):
    snippets = read_fusionseg(write_fusionseg(tmp_path, separator=separator))
    assert {snippet.name: tuple(snippet.annotated_indices) for snippet in snippets} == SNIPPETS
    assert [path.name for path in snippets[0].frame_paths] == [f"00000{i}.JPEG" for i in range(6)]
    assert np.array_equal(snippets[0].read_ground_truth(2), make_square_masks(6)[2])


def test_read_ground_truth_resizes_mask_to_frame(tmp_path):
    snippet = read_fusionseg(write_fusionseg(tmp_path))[0]
    cv2.imwrite(snippet.mask_paths[0], 255 * make_square_masks(6)[0, ::2, ::2].astype(np.uint8))
    assert np.array_equal(snippet.read_ground_truth(0), make_square_masks(6)[0])


@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (lambda root: shutil.rmtree(root / "ground_truth"), "not a FusionSeg directory"),
        (lambda root: shutil.rmtree(root / "ILSVRC2015"), r"snippet \w+00000000 not found \(2 missing"),
        (
            lambda root: next(root.rglob("*00133004/000003.JPEG")).unlink(),
            "frame 000003 has a mask but no image",
        ),
        (lambda root: (root / "ground_truth/17_gt.png").touch(), "17_gt.png: expected an ImageNet VID"),
    ],
)
def test_read_fusionseg_rejects_incomplete_dataset(tmp_path, corrupt_dataset, message):
    corrupt_dataset(write_fusionseg(tmp_path))
    with pytest.raises(InputError, match=message):
        read_fusionseg(tmp_path)
