import numpy as np
import pytest

from movseg.benchmarks.matting import composites
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.datasets.duts import read_duts
from tests.datasets.layouts import write_duts_te


@pytest.fixture
def make_clip(tmp_path):
    samples = read_duts(write_duts_te(tmp_path), "TE")
    return lambda kind: composites.CompositeClip(
        AssetSampler(samples, "", 0), composites.COMPOSITE_CONFIGS[kind]
    )


def count_translucent_pixels(alpha):
    return np.count_nonzero((alpha > 0) & (alpha < 255))


@pytest.mark.parametrize("kind", ["hair", "motion-blur"])
def test_hair_and_motion_blur_add_translucent_pixels(make_clip, kind):
    sharp_count = count_translucent_pixels(make_clip("sharp").render_alpha(15))
    assert count_translucent_pixels(make_clip(kind).render_alpha(15)) > 2 * sharp_count > 0


def test_stopped_object_has_constant_alpha(make_clip):
    clip = make_clip("stop")
    assert not np.array_equal(clip.render_alpha(5), clip.render_alpha(6))
    assert np.array_equal(clip.render_alpha(20), clip.render_alpha(29))


def test_frames_of_fixed_camera_differ_only_by_noise_where_alpha_is_zero(make_clip):
    clip = make_clip("motion-blur")
    images = clip.render_images()
    changes = np.abs(next(images).astype(int) - next(images)).max(2)
    covered_mask = (clip.render_alpha(0) > 0) | (clip.render_alpha(1) > 0)
    assert changes[~covered_mask].max() < 20 < changes[covered_mask].max()
