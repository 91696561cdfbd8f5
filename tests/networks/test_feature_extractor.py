import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.networks.feature_extractor import MIN_GRID_SIDE, compute_patch_grid


@pytest.mark.parametrize(
    ("image_size", "expected"), [((1920, 1080), (32, 18)), ((1080, 1920), (18, 32)), ((7, 7), (24, 24))]
)
def test_compute_patch_grid_matches_the_aspect_ratio(image_size, expected):
    assert compute_patch_grid(image_size, 576) == expected


@given(st.integers(1, 8192), st.integers(1, 8192), st.integers(144, 2304))
def test_compute_patch_grid_is_even_and_near_the_patch_count(width, height, patch_count):
    grid_width, grid_height = compute_patch_grid((width, height), patch_count)
    assert grid_width % 2 == grid_height % 2 == 0
    assert min(grid_width, grid_height) >= MIN_GRID_SIDE
    assert grid_width * grid_height == pytest.approx(patch_count, rel=0.1)
