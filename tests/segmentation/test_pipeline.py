import logging
import threading
import weakref
from contextlib import closing
from dataclasses import replace
from itertools import cycle, islice

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.benchmarks.metrics import compute_iou
from movseg.concurrency import limit_opencv_threads
from movseg.errors import SetupError
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT
from movseg.segmentation.pipeline import Segmenter
from movseg.segmentation.settings import Settings
from movseg.video.arrays import frames_from_arrays
from tests.scenes import make_background, make_moving_and_static_objects

LOOPING_IMAGES, _, _ = make_moving_and_static_objects(48, (96, 96), pan_speed=0, object_speed=2)


def predict_masks(segmenter, images):
    return np.array([result.mask for result in segmenter.run(frames_from_arrays(images))])


def test_run_segments_moving_object_but_not_similar_static_object(segmenter):
    images, moving_masks, static_masks = make_moving_and_static_objects(20)
    masks = predict_masks(segmenter, images)
    assert min(map(compute_iou, masks, moving_masks)) > 0.8
    assert masks[static_masks].mean() < 0.02


@pytest.mark.parametrize("pan_speed", [0, 3])
def test_run_returns_empty_masks_for_static_scene(segmenter, pan_speed):
    (panorama,), _, _ = make_moving_and_static_objects(1, (540, 270))
    images = [panorama[:, pan_speed * index : pan_speed * index + 480] for index in range(12)]
    assert not predict_masks(segmenter, images).any()


def test_run_resets_state_at_shot_boundary(segmenter):
    images, moving_masks, _ = make_moving_and_static_objects(9)
    (static_image,), _, _ = make_moving_and_static_objects(1, seed=7)
    results = list(segmenter.run(frames_from_arrays(images + [static_image] * 6)))
    assert [result.index for result in results if result.is_shot_start] == [0, 9]
    assert compute_iou(results[8].mask, moving_masks[8]) > 0.8
    assert not any(result.mask.any() for result in results[9:])


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (641, 17), (64, 48), (1921, 1081)])
@pytest.mark.parametrize("frame_count", [1, 2])
def test_run_returns_masks_at_frame_size(segmenter, size, frame_count):
    images = [cv2.resize(make_background((64, 48), seed), size) for seed in range(frame_count)]
    masks = predict_masks(segmenter, images)
    assert (masks.shape, masks.dtype) == ((frame_count, *size[::-1]), bool)


@pytest.mark.parametrize("method_name", ["run", "run_live"])
def test_segmenter_yields_nothing_for_empty_input(segmenter, method_name):
    assert list(getattr(segmenter, method_name)([])) == []


@pytest.mark.parametrize("method_name", ["run", "run_live"])
def test_segmenter_applies_threshold_once(segmenter, method_name):
    frames = list(frames_from_arrays(LOOPING_IMAGES[:2]))
    low_threshold_segmenter = Segmenter(Settings(device="cpu", threshold=0.2))
    *_, default_result = getattr(segmenter, method_name)(frames)
    *_, result = getattr(low_threshold_segmenter, method_name)(frames)
    np.testing.assert_allclose(result.logits, default_result.logits + np.log(4), atol=1e-5)


@settings(max_examples=6)
@given(
    shots=st.lists(st.tuples(st.integers(1, 70), st.sampled_from([1, 1, 2, 20])), min_size=1, max_size=4),
    first_index=st.integers(0, BLOCK_FRAME_COUNT),
    completed_fraction=st.floats(0.5, 1),
)
def test_resumed_run_equals_uninterrupted_run(coarse_segmenter, shots, first_index, completed_fraction):
    images = []
    for seed, (length, repeat_count) in enumerate([*shots, (2 * BLOCK_FRAME_COUNT, 1)]):
        shot, _, _ = make_moving_and_static_objects(length, (96, 96), seed=seed, pan_speed=1, object_speed=2)
        images += [shot[index // repeat_count] for index in range(length)]
    frames = [replace(frame, index=first_index + frame.index) for frame in frames_from_arrays(images)]
    expected_results = list(coarse_segmenter.run(frames))
    assert [result.frame for result in expected_results] == frames

    missing_index = first_index + int(completed_fraction * (len(frames) - 1))
    resume_index = coarse_segmenter.get_resume_index(missing_index)
    resumed_results = coarse_segmenter.run(frame for frame in frames if frame.index >= resume_index)
    actual_results = [result for result in resumed_results if result.index >= missing_index]
    for actual, expected in zip(actual_results, expected_results[missing_index - first_index :], strict=True):
        np.testing.assert_array_equal(actual.logits, expected.logits)


@pytest.mark.parametrize("repeat_count", [1, 600])
def test_run_buffers_bounded_number_of_frames(coarse_segmenter, repeat_count):
    image_references = []

    def read_frames():
        for frame in frames_from_arrays(LOOPING_IMAGES[index // repeat_count % 48] for index in range(600)):
            image_references.append(weakref.ref(frame.image))
            yield frame

    buffered_counts = [
        sum(reference() is not None for reference in image_references[:])
        for _ in coarse_segmenter.run(read_frames())
    ]
    assert len(buffered_counts) == 600
    assert max(buffered_counts) < 250 + 30 * coarse_segmenter.thread_count


def test_run_propagates_source_error(coarse_segmenter):
    def read_images():
        yield from make_moving_and_static_objects(60, (96, 96))[0]
        raise OSError("device disconnected")

    with pytest.raises(OSError, match="device disconnected"):
        predict_masks(coarse_segmenter, read_images())


def test_run_stops_its_threads_when_closed(coarse_segmenter):
    initial_threads = set(threading.enumerate())
    with closing(coarse_segmenter.run(frames_from_arrays(cycle(LOOPING_IMAGES)))) as results:
        assert [result.index for result in islice(results, 3)] == [0, 1, 2]
    assert set(threading.enumerate()) <= initial_threads


@pytest.mark.parametrize("method_name", ["run", "run_live"])
def test_segmenter_neither_changes_nor_depends_on_opencv_thread_count(segmenter, method_name):
    frames = list(frames_from_arrays(make_moving_and_static_objects(3)[0]))
    logits = {1: [], 3: []}
    for thread_count in logits:
        with limit_opencv_threads(thread_count):
            expected_count = cv2.getNumThreads()
            for result in getattr(segmenter, method_name)(frames):
                assert cv2.getNumThreads() == expected_count
                logits[thread_count].append(result.logits)
    np.testing.assert_array_equal(logits[1], logits[3])


def test_debug_log_reports_probability_and_role_of_each_frame(coarse_segmenter, caplog):
    with caplog.at_level(logging.DEBUG, "movseg.segmentation"):
        assert not predict_masks(coarse_segmenter, [make_background((96, 96))] * 2).any()
    decoder_message, _, threshold_message = caplog.messages
    assert decoder_message.startswith("frame 0: unrefined_peak_probability=0.")
    assert decoder_message.endswith("is_keyframe=True group_size=2")
    assert threshold_message.startswith("frame 1: peak_probability=0.")
    assert threshold_message.endswith("threshold=0.5 moving_share=0 is_shot_start=False is_duplicate=True")


def test_segmenter_error_names_missing_weights(tmp_path):
    with pytest.raises(SetupError, match="No such file") as error:
        Segmenter(Settings(device="cpu", weights=tmp_path / "absent.safetensors"))
    assert error.value.path == tmp_path / "absent.safetensors"
