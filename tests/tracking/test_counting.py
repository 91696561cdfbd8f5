import numpy as np
import pytest

from movseg.tracking.blobs import Blob
from movseg.tracking.counting import LineCounter
from tests.tracking.scenes import make_object


def count_crossings(line, centers):
    counter = LineCounter(line)
    for x, y in centers:
        counter.update_counts([make_object(1, Blob(x - 10, y - 10, np.ones((20, 20), bool)))])
    return counter.direction_counts


@pytest.mark.parametrize("reverses_line", [False, True])
@pytest.mark.parametrize(
    ("line", "centers", "expected"),
    [
        ((50, 0, 50, 100), [(20, 50), (80, 50)], {"right": 1}),
        ((50, 0, 60, 100), [(80, 50), (20, 50)], {"left": 1}),
        ((0, 50, 100, 50), [(50, 20), (50, 50), (50, 80), (50, 20)], {"down": 1, "up": 1}),
        ((50, 0, 50, 100), [(20, 50), (49, 50), (52, 50), (48, 50), (51, 50), (80, 50)], {"right": 1}),
        ((50, 0, 50, 100), [(20, 50), (52, 50), (20, 50)], {}),
        ((50, 0, 50, 40), [(20, 50), (80, 50), (80, 20)], {}),
    ],
)
def test_counter_counts_crossings_of_the_segment_by_direction(reverses_line, line, centers, expected):
    assert count_crossings(line[2:] + line[:2] if reverses_line else line, centers) == expected


def test_net_count_equals_change_of_side_for_random_walks():
    rng = np.random.default_rng(0)
    for _ in range(50):
        end_x = rng.choice([0, 100])
        counts = count_crossings((50, 0, 50, 100), [(x, 50) for x in [0, *rng.integers(40, 60, 30), end_x]])
        assert counts["right"] - counts["left"] == (end_x == 100)
