import cv2
import numpy as np
import pytest

from movseg.benchmarks.scenarios import clips
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import (
    FRAME_RATE,
    STATIC_OBJECT_LABEL,
    Layer,
    LayeredScene,
    Sensor,
    make_affine_matrix,
)
from movseg.datasets.duts import read_duts
from movseg.errors import InputError


def render_frame(clip, index=0):
    scene, time = clip.frame_specs[index]
    return scene.render_frame(time, clip.size)


@pytest.mark.parametrize("x", [-36.25, -3.25, 0.25, 30.25, 90])
def test_labels_match_layer_at_subpixel_positions(x):
    square = np.pad(np.full((12, 12, 4), 255, np.uint8), ((2, 2), (2, 2), (0, 0)))
    square[..., :3] = 255
    layer = Layer(square, lambda time: make_affine_matrix(x), 1)
    scene = LayeredScene(np.zeros((48, 64, 3), np.uint8), [layer], sensor=Sensor(noise_std=0))
    image, labels = scene.render_frame(0, (64, 48))
    assert np.array_equal(labels == 1, image[..., 0] > 127)
    assert image[..., 0].sum() / 255 == pytest.approx(12 * np.clip(38 - abs(x), 0, 12), abs=0.5)


def test_clip_depends_only_on_its_index(make_assets):
    first, repeated, different = (
        render_frame(clips.build_static_distractor_clip(make_assets(index)))[0] for index in (1, 1, 3)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, different)


def test_stop_clip_pauses_for_exactly_two_seconds(make_assets):
    frame_specs = clips.build_stop_clip(make_assets()).frame_specs
    transforms = np.array([scene.layers[0].trajectory(time) for scene, time in frame_specs])
    stopped_indices = np.flatnonzero(np.abs(np.diff(transforms, axis=0)).max((1, 2)) < 1e-9)
    assert stopped_indices.tolist() == list(clips.STOPPED_FRAME_INDICES)
    assert len(stopped_indices) / FRAME_RATE == 2


def test_parallax_objects_stay_on_their_ground_points(make_assets):
    scene, _ = clips.build_parallax_clip(make_assets()).frame_specs[0]
    ground, *layers = scene.layers
    for layer in layers:
        contact_points = {time: layer.trajectory(time) @ (0, len(layer.image) / 2, 1) for time in (0, 0.4)}
        ground_points = [
            np.linalg.solve(ground.trajectory(time), point) for time, point in contact_points.items()
        ]
        assert abs(contact_points[0.4][0] - contact_points[0][0]) > 10
        assert (layer.label, ground_points[0]) == (STATIC_OBJECT_LABEL, pytest.approx(ground_points[1]))


def test_small_objects_have_the_documented_sizes(make_assets):
    _, labels = render_frame(clips.build_small_object_clip(make_assets()))
    boxes_xywh = [cv2.boundingRect((labels == label).view(np.uint8)) for label in range(1, 5)]
    sizes = [np.sqrt(width * height) for *_, width, height in boxes_xywh]
    assert sizes == pytest.approx([16, 20, 24, 32], abs=1.5)


def test_duplicate_frames_are_identical(make_assets):
    clip = clips.duplicate_frames(clips.build_reference_clip(make_assets()))
    images = [image for image, _ in clip.render_frames()]
    has_changed = [not np.array_equal(images[index], images[index + 1]) for index in range(6)]
    assert has_changed == [False, False, True, False, True, False]


@pytest.mark.parametrize("clip_index", [0, 1, 3, 4])
def test_cut_clip_changes_the_background(make_assets, clip_index):
    (first_scene, _), *_, (last_scene, _) = clips.build_cut_clips(make_assets(clip_index))["cut"].frame_specs
    assert not np.array_equal(first_scene.background, last_scene.background)


def test_resting_body_moves_only_its_upper_part(make_assets):
    clip = clips.build_resting_body_clip(make_assets())
    first_mask, later_mask = (render_frame(clip, index)[1] > 0 for index in (0, 10))
    rows = np.flatnonzero(first_mask.any(1))
    lower_half = np.s_[rows[int(0.6 * len(rows))] :]
    assert np.array_equal(first_mask[lower_half], later_mask[lower_half])
    assert np.count_nonzero(first_mask != later_mask) > 100


def test_close_up_object_is_large_and_cropped_by_the_frame(make_assets):
    _, labels = render_frame(clips.build_close_up_clip(make_assets()))
    assert (labels > 0).mean() > 0.3 and labels[-1].any()


def test_burst_object_is_visible_at_distinct_positions_in_every_frame(make_assets):
    clip = clips.build_burst_clip(make_assets(1))
    center_columns = [np.nonzero(labels)[1].mean() for _, labels in clip.render_frames()]
    assert (clip.frame_rate, len(center_columns)) == (1, 4)
    assert np.abs(np.diff(center_columns)).min() > 90


@pytest.mark.parametrize(
    "build_clip",
    [
        clips.build_text_clip,
        clips.build_rain_clip,
        clips.build_refocus_clip,
        clips.build_day_night_clip,
        clips.build_water_clip,
    ],
)
def test_effect_changes_pixels_beyond_sensor_noise_without_labeling_them(make_assets, build_clip):
    clip = build_clip(make_assets())
    (first_image, first_labels), (later_image, later_labels) = render_frame(clip), render_frame(clip, 8)
    assert np.count_nonzero(cv2.absdiff(first_image, later_image).max(2) > 25) > 100
    assert not first_labels.any() and not later_labels.any()


def test_asset_sampler_rejects_dataset_without_backgrounds(duts_root):
    samples = [sample for sample in read_duts(duts_root, "TE") if "sun" not in sample.image_path.name]
    with pytest.raises(InputError, match="DUTS-TE-Image: found no image with texture"):
        AssetSampler(samples, "test", 0).sample_background((960, 600))
