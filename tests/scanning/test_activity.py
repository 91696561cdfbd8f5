from fractions import Fraction
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.scanning.activity import ActivityClassifier
from movseg.scanning.change import ChangeGate
from movseg.scanning.observation import Observation
from movseg.scanning.results import ScanDetection
from movseg.scanning.sampling import sample_frames
from movseg.video.arrays import frames_from_arrays
from tests.scanning.helpers import FRAME_RATE, FRAME_SIZE, draw_square, render_passages


def observe_white_pixels(frame):
    rows, columns = np.nonzero(frame.image[..., 0] == 255)
    if not len(rows):
        return Observation(frame)
    box_xywh = columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)
    detection = ScanDetection(frame.index, "other", 1, np.divide(box_xywh, 2 * FRAME_SIZE))
    return Observation(frame, (detection,), len(rows), [box_xywh])


def classify_images(images, frame_rate=FRAME_RATE, observe_frame=observe_white_pixels):
    """Return the active (start, end) spans in seconds, and the number of snippets."""
    snippets = []

    def observe_snippet(frames):
        snippets.append(frames)
        return list(map(observe_frame, frames))

    gate = ChangeGate(FRAME_SIZE, 7, None)
    source = SimpleNamespace(frame_rate=Fraction(frame_rate), capture_time=None)
    samples = sample_frames(frames_from_arrays(images, frame_rate), source, gate.thumbnail_size)
    labeled_samples = list(
        ActivityClassifier(gate, observe_snippet, 40).label_samples(gate.measure_changes(samples))
    )
    indices = [interval.frame_index for labeled in labeled_samples for interval in labeled.sample.intervals]
    assert indices == list(range(len(images)))
    runs = [
        list(run) for is_active, run in groupby(labeled_samples, lambda item: item.is_active) if is_active
    ]
    return [(run[0].sample.start_seconds, run[-1].sample.end_seconds) for run in runs], len(snippets)


def add_ripples(images, rows=slice(40, 64), columns=slice(None)):
    """Change a region in every frame, by a pattern that is never white."""
    rng = np.random.default_rng(0)
    for image in images:
        region = image[rows, columns]
        region[:] = np.where(region == 255, 255, rng.integers(20, 120, region.shape[:2])[..., None])
    return images


def test_classifier_runs_no_network_on_a_quiet_video():
    assert classify_images(render_passages(20, [])) == ([], 0)


def test_classifier_propagates_a_label_through_a_busy_video():
    spans, snippet_count = classify_images(render_passages(20, [(0, 20)]))
    assert spans == [(0, pytest.approx(20))]
    assert snippet_count <= 6


def test_classifier_backs_off_from_a_small_rejected_change():
    images = add_ripples(render_passages(60, []), slice(2, 6), slice(2, 8))
    spans, snippet_count = classify_images(images)
    assert spans == []
    assert snippet_count <= 8


def test_classifier_finds_an_object_that_hides_in_rejected_change():
    images = add_ripples(render_passages(12, []), slice(None))

    def observe_frame(frame):
        is_visible = 5 <= frame.time_seconds < 8
        return Observation(frame, (ScanDetection(frame.index, "other", 1, (0, 0, 1, 1)),) * is_visible)

    spans, _ = classify_images(images, observe_frame=observe_frame)
    np.testing.assert_allclose(spans, [(5, 8)], atol=0.5)


@pytest.mark.parametrize(("stop_seconds", "expected_spans"), [(2, [(1, 7)]), (6, [(1, 6), (9, 11)])])
def test_classifier_keeps_an_object_through_a_short_stop_only(stop_seconds, expected_spans):
    times = np.arange(13 * FRAME_RATE) / FRAME_RATE
    lefts = np.interp(times, [1, 3, 3 + stop_seconds, 5 + stop_seconds], [0, 40, 40, 80]).astype(int)
    images = [
        draw_square(left if 1 <= time < 5 + stop_seconds else None)
        for time, left in zip(times, lefts, strict=True)
    ]
    np.testing.assert_allclose(classify_images(images)[0], expected_spans, atol=0.5)


def test_classifier_does_not_hold_a_region_that_an_object_has_left():
    def observe_frame(frame):
        is_marked = 1 <= frame.time_seconds < 3.3
        return Observation(frame, (ScanDetection(frame.index, "other", 1, (0, 0, 1, 1)),) * is_marked)

    spans, _ = classify_images(render_passages(8, [(1, 3)]), observe_frame=observe_frame)
    np.testing.assert_allclose(spans, [(1, 3)], atol=0.5)


def test_classifier_ignores_an_object_in_a_single_sample():
    assert classify_images(render_passages(6, [(3, 3.1)]))[0] == []


@pytest.mark.parametrize("frame_rate", [1, 5, 60])
def test_classifier_finds_the_boundaries_at_any_frame_rate(frame_rate):
    spans, _ = classify_images(render_passages(20, [(4, 13), (16, 17)], frame_rate), frame_rate)
    np.testing.assert_allclose(spans, [(4, 13), (16, 17)], atol=0.5)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.floats(1.5, 4), st.floats(0.5, 6)), min_size=1, max_size=3),
    st.floats(0, 2),
    st.booleans(),
)
def test_classifier_finds_every_passage_within_half_a_second(pauses_and_durations, tail_seconds, has_ripples):
    times = np.cumsum(pauses_and_durations).reshape(-1, 2)
    images = render_passages(times.max() + tail_seconds, times)
    spans, _ = classify_images(add_ripples(images) if has_ripples else images)
    np.testing.assert_allclose(spans, times, atol=0.5)
