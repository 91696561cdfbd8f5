import cv2
import numpy as np
import pytest

from movseg.benchmarks.scenarios import perspective
from movseg.benchmarks.scenarios.rendering import FRAME_SIZE, STATIC_OBJECT_LABEL


def test_sprite_follows_the_pinhole_projection():
    texture = np.pad(np.full((20, 20, 4), 255, np.uint8), ((2, 2), (2, 2), (0, 0)))
    pitch = np.radians(perspective.CAMERA_PITCH_DEGREES)
    center = np.array([1, 7 * np.sin(pitch), 7 * np.cos(pitch)])
    sprite = perspective.Plane(
        texture, lambda time: center, 0.05 * perspective.X_AXIS, 0.05 * perspective.Y_AXIS, 1
    )
    scene = perspective.PerspectiveScene([], [sprite], lambda time: (np.zeros(3), 0))
    x, y, width, height = cv2.boundingRect(scene.render_frame(0, FRAME_SIZE)[1].view(np.uint8))
    assert (x + width / 2, y + height / 2, width) == pytest.approx((427 + 100, 240, 100), abs=3)


def test_orbit_has_parallax_that_no_homography_explains(make_assets):
    scene, _ = perspective.build_orbit_clip(make_assets()).frame_specs[0]
    (first_image, labels), (second_image, _) = (scene.render_frame(time, FRAME_SIZE) for time in (0.3, 0.38))
    gray_images = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first_image, second_image)]
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*gray_images, None)
    points = np.mgrid[20:834:20, 20:460:20].reshape(2, -1).T
    _, is_inlier = cv2.findHomography(points, points + flow[points[:, 1], points[:, 0]], cv2.RANSAC, 1)
    assert 0.2 < is_inlier.mean() < 0.8
    assert np.unique(labels).tolist() == [STATIC_OBJECT_LABEL, 0]


def test_photo_set_shows_static_object_from_distinct_viewpoints(make_assets):
    all_labels = [labels for _, labels in perspective.build_photo_set_clip(make_assets()).render_frames()]
    assert all(labels.min() == STATIC_OBJECT_LABEL and labels.max() == 0 for labels in all_labels)
    assert len({np.count_nonzero(labels) for labels in all_labels}) == 6


def test_leading_object_in_driving_clip_has_no_image_motion(make_assets):
    scene, _ = perspective.build_driving_clip(make_assets()).frame_specs[0]
    first_labels, last_labels = (scene.render_frame(time, FRAME_SIZE)[1] for time in (0, 0.9))
    assert (
        np.count_nonzero((first_labels == 1) != (last_labels == 1)) < 5 < np.count_nonzero(first_labels == 1)
    )
    assert 0 < np.count_nonzero(last_labels == 2) < np.count_nonzero(first_labels == 2)
