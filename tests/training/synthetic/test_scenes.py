import cv2
import numpy as np
import pytest

from movseg.categories import CATEGORIES
from movseg.flow.ops import warp_image
from movseg.training.synthetic.degradations import sample_degradation
from movseg.training.synthetic.layers import HEIGHT, UNKNOWN_CATEGORY, WIDTH, ZERO_FIELD, Layer, Sprite
from movseg.training.synthetic.rendering import SceneRenderer
from movseg.training.synthetic.scenes import SCENE_GENERATORS, generate_scene
from tests.scenes import make_background
from tests.training.catalogs import CATALOG


def make_square_layer(left, speed, **options):
    rgba = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    rgba[100:160, left : left + 60] = 255
    return Layer(Sprite(rgba, 2), ZERO_FIELD + np.float32([speed, 0]), ZERO_FIELD, **options)


def make_renderer(*layers, seed=0):
    background = cv2.cvtColor(make_background((WIDTH, HEIGHT), 0), cv2.COLOR_RGB2RGBA)
    scene = [Layer(Sprite(background), ZERO_FIELD + np.float32([-2, 1]), ZERO_FIELD), *layers]
    return SceneRenderer(scene, np.random.default_rng(seed))


@pytest.mark.parametrize("kind", SCENE_GENERATORS)
@pytest.mark.parametrize("seed", range(3))
def test_generate_scene_gives_consistent_masks_labels_and_boxes(kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    scene = generate_scene(CATALOG, rng, kind)
    frame = SceneRenderer(scene, rng).render_frame(0)

    assert len(frame.boxes_xyxy) <= sum(layer.is_moving_object for layer in scene)
    assert np.mean((frame.mask > 127) == (frame.instance_labels > 0)) > 0.99
    for label, (left, top, right, bottom) in enumerate(frame.boxes_xyxy.astype(int), 1):
        is_instance = frame.instance_labels == label
        assert is_instance[top:bottom, left:right].sum() == is_instance.sum()
    assert set(frame.category_indices) <= {UNKNOWN_CATEGORY, *map(CATEGORIES.index, ("person", "animal"))}
    if kind == "static":
        assert not frame.mask.any()


def test_render_frame_hides_labels_behind_occluders_and_keeps_amodal_boxes():
    moving = make_square_layer(100, 0, is_moving_object=True)
    frame = make_renderer(moving, make_square_layer(130, 0)).render_frame(0)
    assert cv2.boundingRect(frame.instance_labels) == (100, 100, 30, 60)
    assert frame.boxes_xyxy.tolist() == [[100, 100, 160, 160]]
    assert frame.category_indices.tolist() == [2]


def test_render_frame_keeps_labels_behind_translucent_layers():
    moving = make_square_layer(100, 0, is_moving_object=True)
    frame = make_renderer(moving, make_square_layer(130, 0, is_occluder=False)).render_frame(0)
    assert cv2.boundingRect(frame.instance_labels) == (100, 100, 60, 60)


@pytest.mark.parametrize("seed", range(4))
def test_compute_flow_maps_the_next_frame_onto_the_first(seed):
    renderer = make_renderer(make_square_layer(200, 9, is_moving_object=True), seed=seed)
    first, second = renderer.render_frame(0), renderer.render_frame(1)
    flow = renderer.compute_flow()
    assert np.median(cv2.absdiff(warp_image(second.image, flow), first.image)) <= 2
    assert warp_image(second.mask, flow)[first.mask == 255].mean() > 245


@pytest.mark.parametrize("seed", range(20))
def test_sample_degradation_preserves_shape_and_input(seed):
    image = make_background((WIDTH // 2, HEIGHT // 2), seed)
    original = image.copy()
    degraded = sample_degradation(np.random.default_rng(seed), strength=5)(image, seed - 10)
    assert (degraded.shape, degraded.dtype) == (image.shape, np.uint8)
    assert np.array_equal(image, original)
