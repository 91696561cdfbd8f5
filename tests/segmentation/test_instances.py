import numpy as np
import pytest

from movseg.segmentation.instances import ObjectFields, group_instances
from movseg.video.frame import Frame
from tests.tracking.scenes import BLUE, RED, Ellipse, render_scene


def test_touching_objects_get_their_own_box_motion_color_and_category():
    person = Ellipse(np.array([[56, 80], [60, 80]]), (12, 30), RED)
    vehicle = Ellipse(np.array([[100, 78], [100, 80]]), (30, 16), BLUE, "vehicle")
    result, labels = render_scene([person, vehicle], pan=(-2, 1))[1]
    instances = result.instances
    order = instances.boxes_xyxy[:, 0].argsort()
    np.testing.assert_allclose(instances.boxes_xyxy[order], [[48, 50, 72, 110], [70, 64, 130, 96]], atol=5)
    np.testing.assert_allclose(instances.displacements[order], [[4, 0], [0, 2]], atol=0.1)
    np.testing.assert_allclose(instances.areas[order], np.bincount(labels.ravel())[1:], rtol=0.1)
    np.testing.assert_allclose(instances.colors[order].mean(1), [RED, BLUE], atol=15)
    np.testing.assert_allclose(instances.camera_motion, [[1, 0, -2], [0, 1, 1]], atol=0.01)
    assert instances.category_probabilities[order].argmax(1).tolist() == [0, 2]
    assert instances.mask_area == result.mask.sum()
    assert not instances.clear_motion().displacements.any()


@pytest.mark.parametrize("foreground_ratio", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("seed", range(3))
def test_every_foreground_cell_has_a_finite_instance_for_random_predictions(foreground_ratio, seed):
    rng = np.random.default_rng(seed)
    fields = ObjectFields(
        rng.normal(0, 5, (9, 24, 32)).astype(np.float32), rng.normal(0, 2, (24, 32, 2)).astype(np.float32)
    )
    mask = rng.random((24, 32)) < foreground_ratio
    frame = Frame(0, "", 0, (32, 24), rng.integers(0, 256, (24, 32, 3), np.uint8))
    instances = group_instances(fields, mask - np.float32(0.5), mask, frame)
    assert np.array_equal(instances.labels > 0, mask)
    assert np.bincount(instances.labels.ravel())[1:].tolist() == instances.areas.tolist()
    assert np.isfinite(instances.colors).all()
    np.testing.assert_allclose(instances.category_probabilities.sum(1), 1, rtol=1e-4)
