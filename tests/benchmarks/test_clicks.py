import numpy as np
import pytest

from movseg.benchmarks.clicks import compute_j_and_f, simulate_clicks
from movseg.correction.clicks import Click


@pytest.mark.parametrize("action", ["include", "exclude"])
def test_simulate_clicks_selects_center_of_thickest_error_in_scored_frames(action):
    errors, empty = np.zeros((2, 4, 40, 200), bool)
    errors[0] = errors[3] = True
    errors[1, :3] = True
    errors[2, 10:21, 50:61] = True
    masks, ground_truths = (empty, errors) if action == "include" else (errors, empty)
    assert simulate_clicks(masks, ground_truths) == [Click(action, 2, 55, 15)]


def test_simulate_clicks_returns_no_click_for_correct_masks():
    masks = np.ones((3, 8, 8), bool)
    assert simulate_clicks(masks, masks) == []


def test_compute_j_and_f_ignores_first_and_last_frame():
    ground_truths = np.zeros((4, 20, 20), bool)
    ground_truths[:, 5:15, 5:15] = True
    masks = np.zeros_like(ground_truths)
    masks[1] = ground_truths[1]
    assert compute_j_and_f(masks, ground_truths) == 50
