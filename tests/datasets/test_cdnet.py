from pathlib import Path

import pytest

from movseg.datasets.cdnet import read_cdnet
from movseg.errors import InputError
from tests.datasets.layouts import write_cdnet_video

NAMES = ["baseline/highway", "baseline/office", "shadow/cubicle"]


@pytest.fixture
def root(tmp_path):
    for name in NAMES:
        write_cdnet_video(tmp_path / "dataset" / name)
    return tmp_path / "dataset"


@pytest.mark.parametrize(
    ("working_directory", "sequence_count"), [("..", 3), (".", 3), ("baseline", 2), ("baseline/highway", 1)]
)
def test_read_cdnet_returns_the_same_names_from_any_directory_level(
    root, monkeypatch, working_directory, sequence_count
):
    monkeypatch.chdir(root / working_directory)
    sequences = read_cdnet(Path())
    assert [sequence.name for sequence in sequences] == NAMES[:sequence_count]
    assert (sequences[0].annotated_indices, len(sequences[0].frame_paths)) == ([2, 3, 4, 5], 6)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("input/in000002.jpg", None, "input: in000002.jpg is missing"),
        ("input/in000006.jpg", None, "selects frames 3 to 6, but the input directory has 5"),
        ("groundtruth/gt000004.png", None, "gt000004.png: annotation not found"),
        ("temporalROI.txt", None, "temporalROI.txt: No such file"),
        ("temporalROI.txt", "3", "expected the numbers of the first and last"),
    ],
)
def test_read_cdnet_rejects_incomplete_video(root, file, text, message):
    path = root / "baseline/office" / file
    path.write_text(text) if text else path.unlink()
    with pytest.raises(InputError, match=message):
        read_cdnet(root)


def test_read_cdnet_rejects_other_directory(tmp_path):
    with pytest.raises(InputError, match="absent: not a CDnet"):
        read_cdnet(tmp_path / "absent")
