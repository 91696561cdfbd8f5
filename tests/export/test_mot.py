import numpy as np
from PIL import Image

from tests.clips import write_image_directory
from tests.export.helpers import read_gray_image, run_export, write_diverging_objects


def test_palette_pngs_and_mot_rows_use_same_track_ids(tmp_path):
    run_export(write_diverging_objects(tmp_path / "in"), tmp_path, "objects", start=2, min_area=30)
    assert (tmp_path / "objects.csv").read_text().splitlines() == [
        "3,1,25,5,16,12,1,-1,-1,-1",
        "3,2,17,31,10,10,1,-1,-1,-1",
        "4,1,27,5,16,12,1,-1,-1,-1",
        "4,2,15,31,10,10,1,-1,-1,-1",
    ]
    image = Image.open(tmp_path / "objects/shot 3.png")
    index_map = np.array(image)
    assert (image.mode, index_map[10, 30], index_map[35, 18], index_map[42, 58]) == ("P", 1, 2, 0)
    assert np.array_equal(index_map[:, :50] > 0, read_gray_image(tmp_path / "shot 3.png")[:, :50] > 0)
    assert len(image.convert("RGB").getcolors()) == 3


def test_objects_csv_is_empty_for_static_scene(tmp_path):
    run_export(write_image_directory(tmp_path / "in", np.zeros((2, 8, 8, 3), np.uint8)), tmp_path, "objects")
    assert (tmp_path / "objects.csv").read_text() == ""
