import cv2
import numpy as np
import pytest

import movseg
from movseg.benchmarks.metrics import compute_iou
from movseg.correction.clicks import parse_clicks
from movseg.correction.corrector import Corrector
from movseg.correction.tracks import ObjectTrack
from movseg.errors import InputError
from movseg.segmentation import factory
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.sam_refiner import predictor
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange, FrameRangeReader
from movseg.video.source import open_source
from tests.clips import write_image_directory
from tests.correction.shot_clips import get_square_center, make_shots, open_reader
from tests.fake_sam import FakeSamRuntime
from tests.fakes import FakeSegmenter
from tests.scenes import make_moving_and_static_objects

SETTINGS = Settings(device="cpu")


@pytest.fixture
def runtime(monkeypatch):
    runtime = FakeSamRuntime()
    monkeypatch.setattr(predictor, "load_sam_runtime", lambda *_: runtime)
    return runtime


def correct_masks(reader, include=None, exclude=None, masks=None, cache_directory=None):
    empty_mask = np.zeros(reader.source.size[::-1], bool)
    corrector = Corrector(parse_clicks(include, exclude), reader)
    with corrector.track_objects(SETTINGS, cache_directory) as corrections:
        return [
            corrections.correct_result(
                SegmentationResult(frame, masks[frame.index] if masks else empty_mask)
            ).mask
            for frame in reader.frames()
        ]


@pytest.mark.parametrize("frame_index", [3, 9, 14])
def test_include_adds_object_in_both_directions_only_within_shot(runtime, frame_index):
    images, expected_masks = make_shots(3, 12, 3)
    masks = correct_masks(open_reader(images), (frame_index, *get_square_center(frame_index)))
    assert min(map(compute_iou, masks[3:15], expected_masks[3:15])) > 0.9
    assert not np.any(masks[:3] + masks[15:])


def test_include_skips_occluded_frames_and_finds_object_again(runtime):
    images, expected_masks = make_shots(22, hidden_indices=range(6, 15), speed=9)
    masks = correct_masks(open_reader(images), (0, *get_square_center(0)))
    assert min(map(compute_iou, masks, expected_masks)) > 0.9


def test_include_interpolates_static_object_between_keyframes(runtime):
    images, expected_masks = make_shots(17, speed=0)
    masks = correct_masks(open_reader(images), (0, *get_square_center(0)))
    assert min(map(compute_iou, masks, expected_masks)) > 0.9
    assert runtime.call_counts["sam_memory_predictor"] <= 4


def test_include_takes_coordinates_at_full_size_above_working_size(runtime):
    images, expected_masks = make_shots(2)
    masks = correct_masks(open_reader([cv2.resize(image, (2560, 1440)) for image in images]), "0:300,700")
    assert compute_iou(masks[1][5::10, 5::10], expected_masks[1]) > 0.9


def test_exclude_removes_object_with_its_fringe_and_keeps_other_objects(runtime):
    images, square_masks = make_shots(6)
    other_mask = np.zeros_like(square_masks[0])
    other_mask[10:30, 200:202] = True
    masks = [other_mask | np.roll(mask, 1, (0, 1)) for mask in square_masks]
    corrected_masks = correct_masks(open_reader(images), None, (2, *get_square_center(2)), masks)
    assert all(np.array_equal(mask, other_mask) for mask in corrected_masks)


def test_track_objects_tracks_only_clicks_that_are_not_cached(runtime, tmp_path):
    images, _ = make_shots(4, 4)
    write_image_directory(tmp_path / "frames", images)
    reader = FrameRangeReader(open_source(tmp_path / "frames"), FrameRange())
    first_masks = correct_masks(reader, "1:32,70", cache_directory=tmp_path / "cache")
    masks = correct_masks(reader, ["1:32,70", "6:42,70"], cache_directory=tmp_path / "cache")
    assert runtime.call_counts["sam_point_predictor"] == 2
    assert np.array_equal(masks[:4], first_masks[:4])
    assert np.array_equal(masks, correct_masks(reader, ["1:32,70", "6:42,70"]))


def test_track_objects_does_not_reuse_interrupted_track(runtime, tmp_path, monkeypatch):
    write_image_directory(tmp_path / "frames", make_shots(6)[0])
    reader = FrameRangeReader(open_source(tmp_path / "frames"), FrameRange())
    write_logits = ObjectTrack.write_logits

    def write_until_interrupt(track, frame_index, logits):
        if frame_index == 3:
            raise KeyboardInterrupt
        write_logits(track, frame_index, logits)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ObjectTrack, "write_logits", write_until_interrupt)
        correct_masks(reader, "0:30,70", cache_directory=tmp_path / "cache")
    assert all(mask.any() for mask in correct_masks(reader, "0:30,70", cache_directory=tmp_path / "cache"))


def test_track_objects_warns_if_click_selects_nothing(runtime, caplog):
    masks = correct_masks(open_reader(make_shots(2, hidden_indices=[0, 1])[0]), "0:5,5")
    assert not np.any(masks)
    assert "include 0:5,5: no object was found" in caplog.text


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("3:256,0", "outside the frame of 256.144: X must be from 0 to 255"),
        ("3:0,144", "outside the frame"),
        ("3:-1,0", "outside the frame"),
        ("1:0,0", "outside the range from frame 2 to frame 6"),
        ("6:0,0", "outside the range"),
        ("0.24s:0,0", "outside the range"),
        ("8:0,0", "after the last frame"),
        ("1:00:0,0", "after the last frame"),
    ],
)
def test_corrector_rejects_click_outside_frame_or_range(value, message):
    with pytest.raises(InputError, match=message):
        Corrector(parse_clicks(value, None), open_reader(make_shots(8)[0], 2, 6))


def test_segment_applies_click_at_time_to_list_of_arrays(runtime, monkeypatch):
    monkeypatch.setattr(factory, "load_segmenter", FakeSegmenter)
    images, _ = make_shots(4, 4)
    results = list(movseg.segment(images, rate=10, start=1, include=("0.4s", 38, 70)))
    assert [result.index for result in results if result.mask.any()] == [4, 5, 6, 7]


def test_segment_rejects_invalid_click_before_loading_model(monkeypatch):
    monkeypatch.delattr(factory, "load_segmenter")
    images, _ = make_shots(2)
    with pytest.raises(InputError, match="outside the frame"):
        movseg.segment(images, exclude="0:999,0")
    with pytest.raises(ValueError, match="a list or an array, got list_iterator"):
        movseg.segment(iter(images), exclude="0:1,1")
    with pytest.raises(ValueError, match="live=True"):
        movseg.segment(images, live=True, exclude="0:1,1")


def test_pretrained_sam_includes_static_object_but_not_similar_moving_object():
    images, _, static_masks = make_moving_and_static_objects(5)
    y, x = np.argwhere(static_masks[2]).mean(0).astype(int)
    masks = correct_masks(open_reader(images), (2, x, y))
    assert min(map(compute_iou, masks, static_masks)) > 0.9
