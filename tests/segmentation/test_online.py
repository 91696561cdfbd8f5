import threading
from itertools import islice

import numpy as np

from movseg.video.arrays import frames_from_arrays
from tests.scenes import make_background, make_moving_and_static_objects

SMALL_SIZE = (192, 108)


def predict_logits(segmenter, images):
    return np.array([result.logits for result in segmenter.run_live(frames_from_arrays(images))])


def test_run_live_segments_only_moving_object_when_frames_are_dropped(segmenter):
    images, moving_masks, static_masks = make_moving_and_static_objects(16)
    frames = [frame for frame in frames_from_arrays(images) if frame.index not in (7, 8, 9, 13)]
    results = list(segmenter.run_live(frames))
    assert [result.index for result in results] == [frame.index for frame in frames]
    for result in results[2:]:
        ground_truth = moving_masks[result.index]
        assert (result.mask & ground_truth).sum() / (result.mask | ground_truth).sum() > 0.7
        assert result.mask[static_masks[result.index]].mean() < 0.1


def test_run_live_yields_each_result_before_next_frame_arrives(coarse_segmenter):
    images, _, _ = make_moving_and_static_objects(8, SMALL_SIZE)
    result_semaphore = threading.Semaphore(0)

    def read_frames_in_lockstep():
        for frame in frames_from_arrays([*images, images[-1], images[-1]]):
            yield frame
            assert result_semaphore.acquire(timeout=30)

    seen_indices = []
    for result in coarse_segmenter.run_live(read_frames_in_lockstep()):
        seen_indices.append(result.index)
        result_semaphore.release()
    assert seen_indices == list(range(10))


def test_run_live_resets_state_at_shot_boundary(coarse_segmenter):
    images, _, _ = make_moving_and_static_objects(7, SMALL_SIZE)
    previous_shot = [255 - np.roll(make_background(SMALL_SIZE, seed=5), 2 * index, 1) for index in range(5)]
    logits_after_boundary = predict_logits(coarse_segmenter, previous_shot + images)[5:]
    assert np.array_equal(logits_after_boundary, predict_logits(coarse_segmenter, images))


def test_run_live_copies_mask_for_duplicate(coarse_segmenter):
    results = coarse_segmenter.run_live(frames_from_arrays([make_background(SMALL_SIZE)] * 3))
    next(results).mask[:] = True
    actual = [(result.index, result.is_duplicate, result.mask.all()) for result in islice(results, 3)]
    assert actual == [(1, True, False), (2, True, False)]
