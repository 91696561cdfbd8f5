import cv2
import numpy as np
import pytest

from movseg.benchmarks.baselines import BackgroundSubtractorBaseline
from movseg.video.arrays import frames_from_arrays


@pytest.mark.parametrize("name", ["mog2", "knn"])
def test_baseline_segments_new_object_without_shadow_and_resets_between_runs(name):
    images = np.full((20, 24, 32, 3), 150, np.uint8)
    images[-1, :8, :8], images[-1, 8:16, :8] = (255, 0, 0), 100
    baseline = BackgroundSubtractorBaseline(name, thread_count=1)
    first, second = ([result.mask for result in baseline.run(frames_from_arrays(images))] for _ in range(2))
    assert (first[-1].sum(), first[-1][:8, :8].all()) == (64, True)
    assert np.array_equal(first, second)


def test_baseline_restores_opencv_thread_count_before_each_result():
    thread_count = cv2.getNumThreads()
    baseline = BackgroundSubtractorBaseline("mog2", thread_count + 1)
    results = baseline.run(frames_from_arrays(np.zeros((2, 8, 8, 3), np.uint8)))
    assert [cv2.getNumThreads() for _ in results] == [thread_count] * 2
