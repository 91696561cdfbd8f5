"""SamRefiner's control flow, with a fake runtime in place of SAM's networks."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.concurrency import CpuLimiter, WorkerPool
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.pipeline import Segmenter
from movseg.segmentation.refiners import REFINER_LOADERS
from movseg.segmentation.sam_refiner.frame_refinement import MAX_CROPS_PER_FRAME
from movseg.segmentation.sam_refiner.refiner import CONTEXT_FRAME_COUNT, SamRefiner
from movseg.segmentation.settings import PRESETS, Settings
from movseg.video.arrays import frames_from_arrays
from movseg.video.frame import Frame
from tests.fake_sam import FakeSamRuntime
from tests.scenes import make_moving_and_static_objects


def make_prediction(index, green_level=0, object_logit=6.0):
    image = np.full((24, 32, 3), (0, green_level, 0), np.uint8)
    image[8:16, 8:16, 0] = 255
    logits = np.where(image[..., 0], np.float32(object_logit), np.float32(-4))
    return FramePrediction(Frame(index, str(index), index, (32, 24), image), logits)


def refine_predictions(predictions, shot_starts=(), runtime=None):
    predictions = (replace(item, is_shot_start=item.frame.index in shot_starts) for item in predictions)
    with closing(WorkerPool(CpuLimiter(1))) as pool:
        return list(SamRefiner(runtime or FakeSamRuntime()).refine_sequence(predictions, pool))


def test_refine_sequence_keeps_empty_frame_empty_between_frames_with_object():
    refined = refine_predictions([make_prediction(index, 0, -1 if index == 9 else 6) for index in range(20)])
    assert [prediction.logits.max() >= 0 for prediction in refined] == [index != 9 for index in range(20)]


def test_refine_sequence_uses_memories_only_within_shot():
    def refine_last_frame(early_green_level, shot_starts):
        predictions = [make_prediction(index, early_green_level if index < 11 else 0) for index in range(14)]
        return refine_predictions(predictions, shot_starts)[-1].logits

    assert not np.array_equal(refine_last_frame(0, []), refine_last_frame(200, []))
    assert np.array_equal(refine_last_frame(0, [11]), refine_last_frame(200, [11]))


def test_refine_sequence_processes_duplicates_once_per_chunk():
    runtime = FakeSamRuntime()
    predictions = [replace(make_prediction(index), is_duplicate=index > 0) for index in range(10)]
    refined = refine_predictions(predictions, runtime=runtime)
    assert [prediction.frame.index for prediction in refined] == list(range(10))
    assert [prediction.frame.index for prediction in refined if not prediction.is_duplicate] == [0, 8]
    assert runtime.call_counts["sam_image_encoder"] == 2


@settings(max_examples=5)
@given(
    seed=st.integers(0, 99),
    first_index=st.integers(CONTEXT_FRAME_COUNT, 69),
    shot_starts=st.sets(st.integers(0, 69), max_size=2),
)
def test_refine_sequence_depends_on_no_frame_before_its_context(seed, first_index, shot_starts):
    rng = np.random.default_rng(seed)
    predictions = [
        make_prediction(index, rng.integers(256), rng.choice([1] * 5 + [6])) for index in range(70)
    ]
    uninterrupted = refine_predictions(predictions, shot_starts)
    resumed = refine_predictions(predictions[first_index - CONTEXT_FRAME_COUNT :], shot_starts)
    assert [item.frame for item in uninterrupted] == [item.frame for item in predictions]
    for expected, actual in zip(uninterrupted[first_index:], resumed[CONTEXT_FRAME_COUNT:], strict=True):
        assert np.array_equal(expected.logits, actual.logits)


def test_resumed_run_with_sam_equals_uninterrupted_run(monkeypatch):
    monkeypatch.setitem(REFINER_LOADERS, "sam", lambda *_: SamRefiner(FakeSamRuntime()))
    monkeypatch.setitem(PRESETS, "default", replace(PRESETS["default"], patch_count=36))
    segmenter = Segmenter(Settings(refine="sam", device="cpu"))
    images, _, _ = make_moving_and_static_objects(200, (96, 96), pan_speed=1, object_speed=2)
    frames = list(frames_from_arrays(images))
    resume_index = segmenter.get_resume_index(192)
    assert resume_index > 0
    expected_results = list(segmenter.run(frames))[192:]
    actual_results = list(segmenter.run(frames[resume_index:]))[192 - resume_index :]
    assert expected_results[0].mask.any()
    for expected, actual in zip(expected_results, actual_results, strict=True):
        np.testing.assert_array_equal(actual.logits, expected.logits)


@pytest.mark.parametrize("spacing", [10, 40])
def test_refine_frame_keeps_many_objects_with_bounded_crop_count(spacing):
    image = np.zeros((240, 400, 3), np.uint8)
    image[(np.indices(image.shape[:2]) % spacing < 6).all(0)] = 255
    runtime = FakeSamRuntime()
    logits = np.where(image[..., 0], np.float32(6), np.float32(-9))
    assert (SamRefiner(runtime).refine_frame(logits, image)[3::spacing, 3::spacing] > 0).all()
    assert 0 < runtime.call_counts["sam_image_encoder"] <= MAX_CROPS_PER_FRAME


def test_refine_frame_expands_crop_to_cover_partially_segmented_object():
    image = np.zeros((240, 400, 3), np.uint8)
    image[100:140, 100:300] = 255
    logits = np.where(image[..., 0], np.float32(-2), np.float32(-9))
    logits[100:140, 100:130] = 3
    assert (SamRefiner(FakeSamRuntime()).refine_frame(logits, image)[image[..., 0] > 0] > 0).mean() > 0.95


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (641, 17)])
def test_refine_frame_accepts_any_image_size(size):
    image = np.full((*size[::-1], 3), 255, np.uint8)
    assert (SamRefiner(FakeSamRuntime()).refine_frame(np.ones((96, 96), np.float32), image) > 0).all()
