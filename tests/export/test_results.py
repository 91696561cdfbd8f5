from dataclasses import replace

import numpy as np
import pytest

from movseg.export.results import ResultOptions, build_frame_results
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.masks import apply_threshold, probabilities_to_logits
from movseg.tracking.selection import TrackFilter
from movseg.video.frame import Frame
from movseg.video.source import open_source
from tests.clips import write_image_directory
from tests.tracking.scenes import make_two_lanes, render_scene

DEFAULT_OPTIONS = ResultOptions(
    threshold=0.5,
    has_objects=True,
    has_mattes=False,
    min_area=None,
    track_filter=TrackFilter(),
    is_live=False,
    is_finite=True,
)


def build_results(results, source=None, **options):
    return build_frame_results((result for result in results), replace(DEFAULT_OPTIONS, **options), source)


@pytest.fixture
def results():
    return [result for result, _ in render_scene(make_two_lanes())]


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.9])
def test_probabilities_undo_the_threshold_and_agree_with_the_mask(threshold):
    probabilities = np.tile(np.linspace(0.01, 0.99, 64, dtype=np.float32), (48, 1))
    prediction = FramePrediction(Frame(0, "", 0, (128, 96), None), probabilities_to_logits(probabilities))
    (result,) = build_results(
        apply_threshold(threshold, [prediction]), threshold=threshold, has_objects=False
    )
    assert result.probabilities.dtype == np.float32
    assert np.array_equal(result.probabilities >= threshold, result.mask)
    assert np.abs(result.probabilities[::2, ::2] - probabilities).max() < 0.02


@pytest.mark.parametrize(("is_live", "first_index"), [(False, 10), (True, 17)])
def test_new_object_appears_from_its_first_frame_unless_live(results, is_live, first_index):
    indices = [result.index for result in build_results(results, is_live=is_live) if len(result.objects) == 2]
    assert indices == list(range(first_index, 30))


@pytest.mark.parametrize("has_source", [False, True])
def test_keep_uses_final_categories_and_restores_images(results, tmp_path, has_source):
    for result in results[:12]:
        result.instances.category_probabilities[:] = (0, 0.8, 0.2, 0)
    images = [result.frame.image for result in results]
    source = open_source(write_image_directory(tmp_path, images)) if has_source else None
    kept_results = list(build_results(results[2:], source, track_filter=TrackFilter.parse("person")))
    assert [[item.category for item in result.objects] for result in kept_results] == [["person"]] * 28
    assert not any(result.mask[80:].any() for result in kept_results)
    assert np.array_equal([result.frame.image for result in kept_results], images[2:])


def test_unknown_id_is_rejected_before_the_first_result(results):
    with pytest.raises(ValueError, match="no track has the id 3"):
        next(build_results(results, track_filter=TrackFilter.parse(3)))


def test_frames_that_were_held_back_precede_a_read_error(results):
    def iter_results():
        yield from results[:12]
        raise OSError("read error")

    indices = []
    with pytest.raises(OSError, match="read error"):
        indices.extend(result.index for result in build_results(iter_results()))
    assert indices == list(range(12))
