import pytest

import movseg
from tests.scanning.helpers import write_card, write_passages

pytestmark = pytest.mark.usefixtures("segmenter")


def test_scan_yields_events_with_thumbnails_and_writes_nothing(tmp_path):
    video = write_passages(tmp_path / "a.mp4", 5, [(2, 3)])
    (event,) = movseg.scan(video, pad_seconds=0)
    assert (event.path, event.categories, event.thumbnail.shape) == (video, ["other"], (427, 640, 3))
    assert (event.start_seconds, event.end_seconds) == pytest.approx((2, 3), abs=0.15)
    assert list(tmp_path.iterdir()) == [video]


def test_scan_warns_of_an_unreadable_file_and_continues(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"no video")
    video = write_passages(tmp_path / "b.mp4", 2, [(0, 2)])
    with pytest.warns(movseg.DamagedInputWarning, match=r"a\.mp4"):
        assert [event.path for event in movseg.scan(tmp_path)] == [video]


def test_scan_warns_of_undecided_stills(tmp_path):
    with pytest.warns(movseg.UndecidedInputWarning) as records:
        (event,) = movseg.scan(write_card(tmp_path))
    assert event.files == ("IMG_2.JPG", "IMG_3.JPG", "IMG_4.JPG")
    assert records[0].message.paths == [tmp_path / "IMG_5.JPG"]


def test_scan_raises_at_once_for_a_single_unreadable_input(tmp_path):
    with pytest.raises(movseg.InputError):
        movseg.scan(tmp_path / "missing.mp4")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "inputs must hold a path"),
        (0, {}, "live=True"),
        ("a.mp4", {"keep": "2"}, "only categories"),
        ("a.mp4", {"roi": (1, 2, 3)}, "roi requires"),
    ],
)
def test_scan_rejects_invalid_arguments(inputs, options, message):
    with pytest.raises(ValueError, match=message):
        movseg.scan(inputs, **options)
