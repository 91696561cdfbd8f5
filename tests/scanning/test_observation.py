from types import SimpleNamespace

import numpy as np
import pytest

from movseg.scanning.observation import SnippetObserver
from movseg.scanning.options import ScanOptions
from movseg.tracking.selection import TrackFilter
from tests.tracking.scenes import SIZE, Ellipse, make_two_lanes, render_scene


def observe_results(results, keep=None):
    segmenter = SimpleNamespace(run=lambda frames: iter(results))
    observer = SnippetObserver(lambda: segmenter, ScanOptions(track_filter=TrackFilter.parse(keep)), SIZE)
    return observer.observe_snippet([result.frame for result in results])


@pytest.mark.parametrize(
    ("keep", "expected"), [(None, ["person", "vehicle"]), ("vehicle", ["vehicle"]), ("animal", [])]
)
def test_observer_reports_only_kept_categories_but_all_boxes(keep, expected):
    results = [result for result, _ in render_scene(make_two_lanes(15), frame_rate=8)[10:]]
    for observation in observe_results(results, keep):
        assert sorted(detection.category for detection in observation.detections) == expected
        assert len(observation.all_boxes_xywh) == 2


def test_observer_reports_an_object_that_is_too_fast_to_track():
    centers = np.array([(20, 20), (200, 140), (20, 140), (200, 20), (110, 80)], float)
    scene = render_scene([Ellipse(centers, (8, 8))], frame_rate=8)
    observations = observe_results([result for result, _ in scene])
    assert [len(observation.detections) for observation in observations] == [1] * 5
