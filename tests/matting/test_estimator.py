import cv2
import numpy as np
import pytest

from movseg.matting.estimator import MatteEstimator
from tests.clips import make_texture
from tests.matting.composites import composite_layers, compute_depth, make_disk_alpha

SIZE = (854, 480)
CENTER = (400, 240)


def estimate_alpha(image, mask):
    return MatteEstimator().estimate_matte(image, mask).alpha


@pytest.mark.parametrize("edge_width", [1, 6], ids=["sharp", "blurred"])
@pytest.mark.parametrize("mask_offset", [-2, 0, 2])
def test_alpha_follows_image_when_mask_is_inexact(edge_width, mask_offset):
    expected = make_disk_alpha(SIZE, CENTER, 80, edge_width)
    mask = make_disk_alpha(SIZE, CENTER, 80 + mask_offset) > 0.5
    errors = np.abs(estimate_alpha(composite_layers(expected)[0], mask) / 255 - expected)
    assert errors.sum() < 0.5 * np.abs(mask - expected).sum()


def test_alpha_includes_strands_outside_mask():
    body = make_disk_alpha(SIZE, CENTER, 80)
    expected = body.copy()
    expected[153:162, 390:411:10] = 1
    alpha = estimate_alpha(composite_layers(expected)[0], body > 0.5)
    assert alpha[156, 390:411:10].min() > 128
    assert alpha[156, 395:411:10].max() == 0


def test_alpha_follows_mask_where_image_has_no_edge():
    mask = make_disk_alpha(SIZE, CENTER, 80) > 0.5
    alpha = estimate_alpha(np.full((*mask.shape, 3), 90, np.uint8), mask)
    assert alpha[compute_depth(mask) > 3].min() == 255
    assert alpha[compute_depth(~mask) > 3].max() == 0


@pytest.mark.parametrize("size", [(63, 47), (320, 240), (853, 481), (1280, 720)])
@pytest.mark.parametrize("seed", range(3))
def test_alpha_is_opaque_inside_and_transparent_outside_for_any_image(size, seed):
    mask = make_texture(size, seed, grain=size[0] // 6)[..., 0] > 128
    mask = cv2.medianBlur(mask.view(np.uint8), 15).view(bool)
    alpha = estimate_alpha(make_texture(size, seed + 10, grain=3), mask)
    assert (alpha.shape, alpha.dtype) == (mask.shape, np.uint8)
    assert (alpha[compute_depth(mask) > 5] < 250).mean() < 0.001
    assert not alpha[compute_depth(~mask) > 14].any()


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (1500, 1), (64, 48), (1921, 1081)])
@pytest.mark.parametrize("value", [False, True])
def test_uniform_mask_gives_uniform_alpha(size, value):
    mask = np.full(size[::-1], value)
    assert np.array_equal(estimate_alpha(np.zeros((*mask.shape, 3), np.uint8), mask), 255 * mask)


def test_pinholes_are_filled_and_large_holes_stay_open():
    coverage = make_disk_alpha(SIZE, CENTER, 100) - make_disk_alpha(SIZE, CENTER, 20)
    coverage[180:184, 400:404] = coverage[280:304, 400:404] = 0
    alpha = estimate_alpha(composite_layers(coverage)[0], coverage > 0.5)
    assert alpha[175:190, 395:410].min() == 255
    assert alpha[230:250, 390:410].max() == 0
    assert alpha[284:300, 401:403].max() < 64


@pytest.mark.parametrize("size", [(320, 240), (1920, 1080)])
def test_thin_object_stays_opaque(size):
    coverage = np.zeros(size[::-1])
    coverage[50:150, 101:104] = 1
    alpha = estimate_alpha(composite_layers(coverage)[0], coverage > 0.5)
    assert alpha[55:145, 102].min() >= 250


def test_edge_of_static_subject_is_stable_despite_noise_and_mask_jitter():
    rng = np.random.default_rng(0)
    image = make_texture(SIZE)
    estimator = MatteEstimator()
    stabilized, independent = [], []
    for _ in range(8):
        noisy_image = cv2.add(image, rng.normal(0, 2, image.shape), dtype=cv2.CV_8U)
        mask = make_disk_alpha(SIZE, CENTER + rng.uniform(-1, 1, 2), 80) > 0.5
        stabilized.append(estimator.estimate_matte(noisy_image, mask).alpha)
        independent.append(estimate_alpha(noisy_image, mask))
    changes = [np.abs(np.diff(np.array(alphas, int), axis=0)).sum() for alphas in (stabilized, independent)]
    assert changes[0] < 0.2 * changes[1]


@pytest.mark.parametrize("speed", [0.2, 3, 30])
def test_moving_subject_leaves_no_trail(speed):
    estimator = MatteEstimator()
    for index in range(8):
        expected = make_disk_alpha(SIZE, (200 + speed * index, 240), 80)
        alpha = estimator.estimate_matte(composite_layers(expected)[0], expected > 0.5).alpha
    assert alpha[compute_depth(expected == 0) > 1].max() < 16
    assert alpha[compute_depth(expected == 1) > 1].min() > 240


def test_corrected_mask_takes_effect_at_once_on_static_image():
    coverages = [make_disk_alpha(SIZE, (x, 240), 50) for x in (200, 400, 600)]
    image, _ = composite_layers(sum(coverages))
    estimator = MatteEstimator()
    estimator.estimate_matte(image, coverages[0] + coverages[1] > 0.5)
    corrected_mask = coverages[0] + coverages[2] > 0.5
    alpha = estimator.estimate_matte(image, corrected_mask).alpha
    assert np.array_equal(alpha[:, 300:], estimate_alpha(image, corrected_mask)[:, 300:])


def test_smaller_image_is_enlarged_and_inputs_are_unchanged():
    coverage = make_disk_alpha(SIZE, CENTER, 80)
    mask = coverage > 0.5
    image = cv2.resize(composite_layers(coverage)[0], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    image.flags.writeable = mask.flags.writeable = False
    assert np.abs(estimate_alpha(image, mask) / 255 - coverage).sum() < 0.5 * 2 * np.pi * 80  # Half a pixel.
