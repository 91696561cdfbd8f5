import pytest

from movseg.correction import shots
from movseg.correction.shots import find_shot, iter_frames
from tests.correction.shot_clips import make_shots, open_reader


@pytest.mark.parametrize(
    "indices", [range(2, 9), range(9, 0, -1), range(3, 3), range(-1, -1, -1), range(0, -1, -1)]
)
def test_iter_frames_yields_indices_in_either_direction(indices, monkeypatch):
    monkeypatch.setattr(shots, "REVERSE_BLOCK_FRAME_COUNT", 4)
    images, _ = make_shots(10)
    frames = list(iter_frames(open_reader(images), indices))
    assert [frame.index for frame in frames] == list(indices)
    assert all((frame.image == images[frame.index]).all() for frame in frames)


@pytest.mark.parametrize(
    ("frame_counts", "expected_shots"),
    [
        ((1,), [range(1)]),
        ((3, 2, 3), [range(3), range(3, 5), range(5, 8)]),
        ((1, 3, 1), [range(1), range(1, 4), range(4, 5)]),
        ((2, 1, 1, 2), [range(2), range(2, 6)]),  # Consecutive discontinuities are fast motion.
    ],
)
def test_find_shot_returns_same_range_from_every_frame_of_shot(frame_counts, expected_shots):
    reader = open_reader(make_shots(*frame_counts)[0])
    for shot in expected_shots:
        assert [find_shot(reader, index) for index in shot] == [shot] * len(shot)


def test_find_shot_stays_inside_frame_range():
    assert find_shot(open_reader(make_shots(8)[0], 2, 6), 4) == range(2, 6)
