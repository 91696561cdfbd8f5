import cv2
import numpy as np
import pytest

from movseg.datasets.fbms import read_fbms
from movseg.errors import InputError
from tests.datasets.video_layouts import make_square_masks, write_fbms

DEFINITION = "Testset/cats01/GroundTruth/cats01Def.dat"


@pytest.mark.parametrize(
    ("directory", "split"), [("Testset", "test"), ("TestSet/Data", "test"), ("Trainingset", "train")]
)
def test_read_fbms_reads_annotated_indices_from_definition_file(tmp_path, directory, split):
    cats, tennis = read_fbms(write_fbms(tmp_path, directory), split)
    assert (cats.annotated_indices, tennis.annotated_indices) == ([0, 1, 3], [0, 4])
    assert tennis.frame_paths[4].name == "tennis458.jpg"
    assert np.array_equal(tennis.read_ground_truth(4), make_square_masks(5)[4])


def test_read_regions_maps_colors_to_regions_and_reads_weights(tmp_path):
    cats = read_fbms(write_fbms(tmp_path), "test")[0]
    white_red_blue_and_unknown = [[(255, 255, 255), (0, 0, 255), (255, 0, 0), (9, 9, 9)]]
    cv2.imwrite(cats.label_paths[1], np.array(white_red_blue_and_unknown, np.uint8))
    cv2.imwrite(cats.label_paths[1].with_suffix(".pgm"), np.array([[255, 51, 0, 255]], np.uint8))
    region_ids, weights = cats.read_regions(1)
    assert (region_ids.tolist(), weights.tolist()) == ([[0, 1, 2, 0]], [[1, 0.2, 0, 1]])
    assert cats.read_ground_truth(1).tolist() == [[False, True, True, False]]


def test_read_fbms_accepts_crlf_and_byte_order_mark(tmp_path):
    expected = read_fbms(write_fbms(tmp_path), "test")
    for path in [*tmp_path.rglob("*.dat"), *tmp_path.rglob("*.bmf")]:
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert read_fbms(tmp_path, "test") == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cats01.bmf", "cats01.bmf: No such file"),
        ("cats01_0003.jpg", "frame cats01_0003 is missing"),
        ("GroundTruth/cats01Def.dat", "cats01Def.dat: No such file"),
        ("GroundTruth/cats01_0002_gt.pgm", "cats01_0002_gt.pgm: annotation not found"),
    ],
)
def test_read_fbms_reports_missing_file(tmp_path, name, message):
    (write_fbms(tmp_path) / "Testset/cats01" / name).unlink()
    with pytest.raises(InputError, match=message):
        read_fbms(tmp_path, "test")


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[: text.rindex("Frame number")], "incomplete definition"),
        (lambda text: text.replace("number:\n3", "number:\n5"), "labels frame 5, but the last frame is 4"),
    ],
)
def test_read_fbms_rejects_corrupt_definition_file(tmp_path, corrupt_text, message):
    path = write_fbms(tmp_path) / DEFINITION
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(InputError, match=f"cats01Def.dat: {message}"):
        read_fbms(tmp_path, "test")


def test_read_fbms_reports_missing_split(tmp_path):
    with pytest.raises(InputError, match="not an FBMS-59 directory: expected Trainingset/"):
        read_fbms(write_fbms(tmp_path), "train")
