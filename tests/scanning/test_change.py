from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from movseg.scanning.change import ChangeGate
from movseg.scanning.sampling import sample_frames, sample_images
from movseg.video.arrays import frames_from_arrays
from tests.clips import make_texture
from tests.scanning.helpers import BACKGROUND, FRAME_SIZE, draw_square


def measure_changes(images, gate=None):
    gate = gate or ChangeGate(FRAME_SIZE, 7, None)
    return list(gate.measure_changes(sample_images(frames_from_arrays(images), gate.thumbnail_size)))


def list_changed_indices(samples):
    return [index for index, sample in enumerate(samples) if sample.change_map is not None]


def test_gate_marks_exactly_the_samples_with_a_moving_object():
    images = [draw_square(3 * index if 12 <= index < 17 else None) for index in range(30)]
    assert list_changed_indices(measure_changes(images)) == [12, 13, 14, 15, 16]


def test_gate_marks_an_object_that_moves_less_than_noise_between_samples():
    patch = draw_square(20, level=60, background=np.full_like(BACKGROUND, 100))
    patch[0] = 200
    images = [
        cv2.warpAffine(
            patch, np.float32([[1, 0, index / 16], [0, 1, 0]]), FRAME_SIZE, borderMode=cv2.BORDER_WRAP
        )
        for index in range(20)
    ]
    assert cv2.absdiff(images[9], images[10]).max() < 6
    assert 10 in list_changed_indices(measure_changes(images))


@pytest.mark.parametrize("gain", [0.8, 1.3])
def test_gate_ignores_an_exposure_ramp(gain):
    images = [cv2.convertScaleAbs(BACKGROUND, alpha=gain ** (index / 19)) for index in range(20)]
    assert list_changed_indices(measure_changes(images)) == []


def test_gate_ignores_a_single_step():
    assert list_changed_indices(measure_changes([BACKGROUND] * 12 + [make_texture(FRAME_SIZE, 1)] * 12)) == []


def test_gate_marks_a_single_step_in_a_time_lapse():
    gate = ChangeGate(FRAME_SIZE, 7, None)
    frames = frames_from_arrays([BACKGROUND] * 12 + [draw_square(30)] * 12, 1)
    samples = sample_frames(frames, SimpleNamespace(frame_rate=1, capture_time=None), gate.thumbnail_size)
    assert list_changed_indices(gate.measure_changes(samples)) == [12]


def test_gate_ignores_change_outside_the_zone():
    zone_mask = np.zeros(FRAME_SIZE[::-1], bool)
    zone_mask[40:] = True
    images = [draw_square(3 * index) for index in range(10)]
    assert list_changed_indices(measure_changes(images, ChangeGate(FRAME_SIZE, 7, zone_mask))) == []


def test_gate_tolerates_rejected_change_only_where_it_occurred():
    gate = ChangeGate(FRAME_SIZE, 7, None)
    flicker = measure_changes([draw_square(10, level=150 + 40 * (index % 2)) for index in range(5)], gate)
    elsewhere = measure_changes([draw_square(60, level=150 + 40 * (index % 2)) for index in range(5)], gate)
    gate.record_rejected_change(flicker, [(10, 20, 12, 12)])
    assert gate.is_novel(flicker[2])
    gate.record_rejected_change(flicker, [])
    assert not gate.is_novel(flicker[2])
    assert gate.is_novel(elsewhere[2])


def test_gate_uses_a_larger_thumbnail_for_a_smaller_min_area():
    assert ChangeGate((1280, 720), 922, None).thumbnail_size == (160, 90)
    assert ChangeGate((1280, 720), 50, None).thumbnail_size == (480, 270)
