import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from movseg.export.coco import encode_rle
from movseg.tracking.blobs import crop_blob
from tests.clips import write_image_directory
from tests.export.helpers import run_export, write_diverging_objects

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def test_pycocotools_reads_same_masks_boxes_and_areas(tmp_path):
    run_export(write_diverging_objects(tmp_path / "in"), tmp_path, "objects coco", min_area=30)
    coco = COCO(tmp_path / "coco.json")
    assert [image["file_name"] for image in coco.imgs.values()] == [f"shot {index}.png" for index in range(4)]
    assert len(coco.anns) == 8
    for annotation in coco.anns.values():
        index_map = np.array(
            Image.open(tmp_path / "objects" / coco.imgs[annotation["image_id"]]["file_name"])
        )
        assert np.array_equal(coco.annToMask(annotation), index_map == annotation["track_id"])
        assert rle.toBbox(annotation["segmentation"]).tolist() == annotation["bbox"]
        assert rle.area(annotation["segmentation"]) == annotation["area"]
        assert annotation["attributes"] == {
            "track_id": annotation["track_id"],
            "keyframe": True,
            "category": "other",
            "confidence": 0,
        }


def test_single_image_input_keeps_its_file_name(tmp_path):
    run_export(write_diverging_objects(tmp_path / "in") / "shot 1.png", tmp_path / "out", "coco")
    (image,) = json.loads((tmp_path / "out/coco.json").read_text())["images"]
    assert image["file_name"] == "shot 1.png"


def test_annotations_are_empty_for_static_scene(tmp_path):
    run_export(write_image_directory(tmp_path / "in", np.zeros((2, 8, 8, 3), np.uint8)), tmp_path, "coco")
    assert json.loads((tmp_path / "coco.json").read_text())["annotations"] == []


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=60)))
def test_encode_rle_matches_pycocotools(mask):
    assume(mask.any())
    blob = crop_blob(mask)
    assert encode_rle(blob, mask.shape[::-1]) == rle.encode(np.asfortranarray(mask))["counts"].decode()
