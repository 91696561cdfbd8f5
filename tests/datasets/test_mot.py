import shutil
from pathlib import Path

import pytest

from movseg.datasets.mot import read_mot, read_track_boxes
from movseg.errors import InputError
from tests.datasets.layouts import write_mot_sequence


@pytest.mark.parametrize(
    ("directory", "expected_names"), [(".", ["a", "b"]), ("train", ["a", "b"]), ("train/b", ["b"])]
)
def test_read_mot_accepts_dataset_split_or_sequence(tmp_path, monkeypatch, directory, expected_names):
    for name in ("a", "b"):
        write_mot_sequence(tmp_path / "train" / name, 2)
    monkeypatch.chdir(tmp_path / directory)
    assert [sequence.name for sequence in read_mot(Path())] == expected_names


@pytest.mark.parametrize(
    ("removed_directory", "message"), [("gt", "b: no ground truth"), ("img1", "b: no frames")]
)
def test_read_mot_rejects_incomplete_sequence(tmp_path, removed_directory, message):
    for name in ("a", "b"):
        write_mot_sequence(tmp_path / name, 2)
    shutil.rmtree(tmp_path / "b" / removed_directory)
    with pytest.raises(InputError, match=message):
        read_mot(tmp_path)


@pytest.mark.parametrize(
    ("trailing_columns", "is_scored", "is_distractor"),
    [
        pytest.param("", True, False, id="six columns"),
        pytest.param(",1,7,8,0", True, False, id="MOT15 world coordinates"),
        pytest.param(",0,-1,-1,-1", False, False, id="MOT15 ignored"),
        pytest.param(",1,1,0.5", True, False, id="MOT16 pedestrian"),
        pytest.param(",1,3,0.5", False, False, id="MOT16 car"),
        pytest.param(",0,7,1", False, True, id="MOT16 static person"),
        pytest.param(",1,-1,-1,-1,dog", True, False, id="text label"),
    ],
)
def test_read_track_boxes_interprets_trailing_columns(tmp_path, trailing_columns, is_scored, is_distractor):
    path = tmp_path / "gt.txt"
    path.write_text(f"2, 9,1.5,-2,30,40{trailing_columns}\n\n", "utf-8-sig", newline="\r\n")
    boxes = read_track_boxes(path)
    assert (boxes.frame_numbers.tolist(), boxes.track_ids.tolist()) == ([2], [9])
    assert boxes.boxes_xywh.tolist() == [[1.5, -2, 30, 40]]
    assert (boxes.is_scored.tolist(), boxes.is_distractor.tolist()) == ([is_scored], [is_distractor])


@pytest.mark.parametrize("row", ["1,2,3", "frame,id,x,y,w,h", "0,2,1,1,5,5", "1,2,nan,1,5,5", "1,1,9,9,5,5"])
def test_read_track_boxes_reports_line_of_invalid_row(tmp_path, row):
    (tmp_path / "gt.txt").write_text(f"1,1,1,1,5,5\n{row}\n")
    with pytest.raises(InputError, match=r"gt\.txt: line 2: "):
        read_track_boxes(tmp_path / "gt.txt")
