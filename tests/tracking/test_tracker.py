from dataclasses import replace

import numpy as np
import pytest

from movseg.segmentation.base import SegmentationResult
from movseg.tracking.tracker import FIRST_ADDED_TRACK_ID, MAX_LOOK_AHEAD_SECONDS, Tracker
from movseg.video.frame import Frame
from tests.tracking.scenes import (
    BLUE,
    MIN_AREA,
    RED,
    SIZE,
    Ellipse,
    count_id_switches,
    get_id_sets,
    get_ids_by_label,
    make_two_lanes,
    render_scene,
    track_scene,
)

with_each_head = pytest.mark.parametrize("head", ["reliable", "unreliable", None])


def make_crossing(seed, *, same_color):
    """Two objects of random size and speed cross on curved trajectories, at an angle of at least 50°."""
    rng = np.random.default_rng(seed)
    heading = rng.uniform(0, 2 * np.pi)
    crossing_angle = rng.uniform(0.9, np.pi)
    times = np.linspace(-1, 1, rng.integers(24, 60))[:, None]
    trajectories = [
        np.divide(SIZE, 2)
        + rng.uniform(-5, 5, 2)
        + rng.uniform(60, 75) * times * [np.cos(angle), np.sin(angle)]
        + rng.uniform(-10, 10, 2) * times**2
        for angle in (heading, heading + crossing_angle)
    ]
    colors = rng.integers(0, 256, (2, 3))[[0, not same_color]]
    return list(map(Ellipse, trajectories, rng.uniform(9, 20, (2, 2)), colors))


def replace_results(scene, transform):
    return [(transform(result), labels) for result, labels in scene]


def list_boxes(tracked_frames):
    return [(frame.frame.index, item.id, item.box) for frame in tracked_frames for item in frame.objects]


@pytest.mark.parametrize(
    ("head", "same_color"), [("reliable", False), ("reliable", True), ("unreliable", True), (None, True)]
)
def test_ids_persist_through_twenty_crossings(head, same_color):
    runs = [
        get_ids_by_label(render_scene(make_crossing(seed, same_color=same_color), head=head))
        for seed in range(20)
    ]
    assert all(ids_by_label[1][0] != ids_by_label[2][0] for ids_by_label in runs)
    assert all(ids[0] == ids[-1] for ids_by_label in runs for ids in ids_by_label.values())
    if not same_color:  # Otherwise the owner of the overlapping pixels is ambiguous.
        assert sum(map(count_id_switches, runs)) <= 1


def test_touching_objects_have_separate_ids_from_their_first_frame():
    ellipses = [Ellipse(np.linspace((30, y), (200, y), 40), (12, 12)) for y in (50, 72, 94)]
    assert sorted(map(list, get_id_sets(render_scene(ellipses)))) == [[1], [2], [3]]


def test_object_behind_fence_has_one_id():
    occluded_slices = np.s_[:, np.arange(SIZE[0]) % 14 < 5]
    scene = render_scene([Ellipse(np.linspace((40, 80), (200, 80), 40), (30, 16))], lambda _: occluded_slices)
    assert get_id_sets(scene) == [{1}]
    assert list(track_scene(scene)[0].summaries) == [1]


@with_each_head
@pytest.mark.parametrize("occluder_width", [6, 20, 70])
@pytest.mark.parametrize("frame_count", [30, 90])
def test_id_persists_through_static_occluder(head, occluder_width, frame_count):
    ellipse = Ellipse(np.linspace((20, 70), (220, 90), frame_count), (16, 12))
    occluded_slices = np.s_[:, 90 : 90 + occluder_width]
    assert get_id_sets(render_scene([ellipse], lambda _: occluded_slices, head=head)) == [{1}]


@with_each_head
@pytest.mark.parametrize(("hidden_seconds", "expected_ids"), [(0.8, {1}), (2, {1}), (3.5, {1, 2})])
def test_id_persists_through_full_occlusion_until_timeout(head, hidden_seconds, expected_ids):
    centers = np.linspace((20, 70), (220, 90), 50)
    centers[8 : 8 + round(10 * hidden_seconds)] = np.nan
    assert get_id_sets(render_scene([Ellipse(centers)], frame_rate=10, head=head)) == [expected_ids]


@pytest.mark.parametrize(
    ("stop_seconds", "color", "pan_speed", "expected_count"),
    [(30, RED, 0, 1), (30, RED, -0.6, 1), (30, BLUE, 0, 2), (40, RED, 0, 2)],
)
def test_id_persists_through_stop_without_mask(stop_seconds, color, pan_speed, expected_count):
    steps = np.concatenate([np.full(10, 8), np.zeros(4 * stop_seconds), np.full(6, 8)]) + pan_speed
    centers = np.stack([60 + steps.cumsum(), np.full(len(steps), 80)], 1)
    before, after = centers.copy(), centers.copy()
    before[10:] = after[:-6] = np.nan
    scene = render_scene([Ellipse(before), Ellipse(after, color=color)], frame_rate=4, pan=(pan_speed, 0))
    assert len(track_scene(scene)[0].summaries) == expected_count


@with_each_head
@pytest.mark.parametrize("cause", ["shot_boundary", "gap"])
def test_id_ends_at_discontinuity(head, cause):
    scene = render_scene([Ellipse(np.linspace((30, 80), (90, 80), 20))], head=head)
    result, labels = scene[10]
    changes = (
        {"is_shot_start": True}
        if cause == "shot_boundary"
        else {"frame": replace(result.frame, gap_seconds=30)}
    )
    scene[10] = replace(result, **changes), labels
    assert get_ids_by_label(scene) == {1: [1] * 10 + [2] * 10}


@with_each_head
@pytest.mark.parametrize(
    "get_time",
    [
        lambda index: index // 2 / 12.5,
        lambda index: index // 2 / 12.5 + index % 2 / 500,
        lambda index: 5e4 + index / 25,
    ],
)
def test_repeated_timestamps_and_late_clock_change_no_id(head, get_time):
    scene = render_scene(make_two_lanes(), head=head)
    retimed_scene = replace_results(
        scene,
        lambda result: replace(result, frame=replace(result.frame, time_seconds=get_time(result.index))),
    )
    assert list_boxes(track_scene(retimed_scene)[1]) == list_boxes(track_scene(scene)[1])


def test_appearance_separates_objects_that_touch_and_reverse():
    offsets = np.abs(np.linspace(-70, 70, 50))[:, None] * [1, 0] + [8, 0]
    ellipses = [Ellipse((120, 80) - offsets, color=RED), Ellipse(np.add((120, 80), offsets), color=BLUE)]
    assert count_id_switches(get_ids_by_label(render_scene(ellipses))) == 0


def test_merged_components_get_two_ids_after_splitting():
    ellipses = [
        Ellipse(np.linspace((30, 80 + 8 * sign), (200, 80 + 50 * sign), 50), (12, 12)) for sign in (-1, 1)
    ]
    ids_by_label = get_ids_by_label(render_scene(ellipses, head=None))
    assert {ids_by_label[1][-1], ids_by_label[2][-1]} == {1, 2}


@with_each_head
def test_object_that_enters_where_another_exited_gets_new_id(head):
    ellipses = [
        Ellipse(np.linspace((150, 80), (390, 80), 60)),
        Ellipse(np.linspace((400, 80), (160, 80), 60)),
    ]
    assert get_id_sets(render_scene(ellipses, head=head)) == [{1}, {2}]


@pytest.mark.parametrize(
    ("visible_frame_count", "speed", "expected_ids"), [(5, 1, []), (10, 1, [1]), (5, 16, [1])]
)
def test_short_track_is_no_object_unless_it_is_fast(visible_frame_count, speed, expected_ids):
    centers = np.full((30, 2), np.nan)
    centers[5 : 5 + visible_frame_count] = (30, 80) + np.arange(visible_frame_count)[:, None] * (speed, 0)
    tracker, tracked_frames = track_scene(render_scene([Ellipse(centers, (12, 12))]))
    assert list(tracker.summaries) == expected_ids
    assert len(list_boxes(tracked_frames)) == visible_frame_count * len(expected_ids)


@pytest.mark.parametrize(("radius", "expected_count"), [(20, 1), (6, 0)])
@pytest.mark.parametrize(("frame_count", "visible_index"), [(3, 1), (7, 0), (20, 19)])
def test_single_observation_counts_if_large_and_cut_off(radius, expected_count, frame_count, visible_index):
    centers = np.full((frame_count, 2), np.nan)
    centers[visible_index] = 100, 80
    assert len(track_scene(render_scene([Ellipse(centers, (radius, radius))]))[0].summaries) == expected_count


def test_clip_that_is_shorter_than_min_track_duration_has_objects():
    assert get_id_sets(render_scene([Ellipse(np.linspace((30, 80), (33, 80), 2))])) == [{1}]


@pytest.mark.parametrize(("look_ahead", "max_delay_seconds"), [(True, MAX_LOOK_AHEAD_SECONDS), (False, 0)])
def test_frames_are_returned_in_order_with_bounded_delay(look_ahead, max_delay_seconds):
    tracker = Tracker(10**6, look_ahead=look_ahead)  # No track is ever confirmed.
    indices = []
    for result, _ in render_scene(make_two_lanes(40)):
        result.instances.areas[:] = 10**6 / 2
        indices += [tracked_frame.frame.index for tracked_frame in tracker.process_result(result)]
        assert result.index - len(indices) <= 25 * max_delay_seconds
    assert indices + [tracked_frame.frame.index for tracked_frame in tracker.flush_frames()] == list(
        range(40)
    )


def test_summary_has_category_extent_and_end_points():
    scene = render_scene(make_two_lanes())
    scene[3][0].instances.category_probabilities[:] = (0, 1, 0, 0)
    person, vehicle = track_scene(scene)[0].summaries.values()
    assert (person.category, vehicle.category) == ("person", "vehicle")
    assert vehicle.confidence == pytest.approx(np.exp(3) / (np.exp(3) + 3), abs=0.02)
    assert (vehicle.id, vehicle.first_frame, vehicle.last_frame) == (2, 10, 29)
    assert (vehicle.start_seconds, vehicle.end_seconds) == pytest.approx((0.4, 1.2))
    assert vehicle.peak_area == pytest.approx(np.pi * 20 * 10, rel=0.2)
    assert (*person.entry_point, *person.exit_point) == pytest.approx((30, 40, 130, 40), abs=2.5)


def test_tracker_reads_no_pixels():
    scene = render_scene(make_crossing(0, same_color=False))
    blind_scene = replace_results(
        scene, lambda result: replace(result, frame=replace(result.frame, image=None))
    )
    assert list_boxes(track_scene(blind_scene)[1]) == list_boxes(track_scene(scene)[1])


def test_erasing_an_object_changes_no_other_id():
    scene = render_scene(make_two_lanes())
    for result, _ in scene:
        result.mask[:80] = False
    assert list(track_scene(scene)[0].summaries) == [2]


def test_painted_region_becomes_an_object_and_changes_no_other_id():
    scene = render_scene(make_two_lanes())
    scene[2][0].mask[70:90, 200:230] = True
    tracker, tracked_frames = track_scene(scene)
    assert {track.id: track.category for track in tracker.summaries.values()} == {
        1: "person",
        FIRST_ADDED_TRACK_ID: "other",
        2: "vehicle",
    }
    assert tracked_frames[2].objects[1].box == (200, 70, 30, 20)


def test_paint_that_touches_an_object_extends_it():
    scene = render_scene(make_two_lanes())
    mask = scene[0][0].mask
    mask[38:42, 30:90] = True
    (item,) = track_scene(scene)[1][0].objects
    assert np.array_equal(item.mask, mask)
    assert item.box[0] + item.box[2] == 90


def test_box_includes_occluded_part():
    scene = render_scene([Ellipse(np.linspace((30, 80), (60, 80), 10), (12, 30))], lambda _: np.s_[80:])
    (item,) = track_scene(scene)[1][5].objects
    assert item.blob.box_xywh[3] == pytest.approx(30, abs=2)
    assert item.box[3] == pytest.approx(60, abs=8)
    assert item.visibility == pytest.approx(0.5, abs=0.12)


def test_id_persists_between_consecutive_frames_at_any_interval():
    tracker = Tracker(min_area=4)
    for index in range(3):
        frame = Frame(index, "", 20000.0 * index, (8, 8), np.zeros((8, 8, 3), np.uint8))
        (tracked_frame,) = tracker.process_result(SegmentationResult(frame, np.ones((8, 8), bool)))
        assert [item.id for item in tracked_frame.objects] == [1]


def test_palette_indices_wrap_without_colliding_with_long_lived_track():
    tracker = Tracker(min_area=4)
    for index in range(60):
        mask = np.zeros((40, 400), bool)
        mask[:6, :6] = True
        mask[30:34, np.arange(400) % 12 < 4] = index % 6 == 0
        frame = Frame(index, "", 10.0 * index, (400, 40), None)
        (tracked_frame,) = tracker.process_result(SegmentationResult(frame, mask))
        palette_indices = {item.palette_index for item in tracked_frame.objects}
        assert len(palette_indices) == len(tracked_frame.objects)
        assert palette_indices <= set(range(1, 255))
    assert len(tracker.summaries) == 1 + 10 * 34


def test_object_below_min_area_is_not_reported():
    radius = int(np.sqrt(MIN_AREA / np.pi)) - 1
    scene = render_scene([Ellipse(np.linspace((30, 80), (60, 80), 15), (radius, radius))])
    assert not track_scene(scene)[0].summaries
