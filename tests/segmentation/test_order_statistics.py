import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.segmentation.order_statistics import compute_lower_quantile, compute_median, select_evenly


@given(height=st.integers(1, 40), width=st.integers(1, 40), quantile=st.floats(0, 1))
def test_order_statistics_match_numpy(height, width, quantile):
    values = np.random.default_rng(height * width).normal(size=(height, width))
    assert compute_lower_quantile(values, quantile) == np.quantile(values, quantile, method="lower")
    assert compute_median(values) == pytest.approx(np.median(values))


@given(item_count=st.integers(2, 200), max_count=st.integers(2, 20))
def test_select_evenly_spans_all_items_with_equal_steps(item_count, max_count):
    selected = select_evenly(range(item_count), max_count)
    assert (len(selected), selected[0], selected[-1]) == (min(item_count, max_count), 0, item_count - 1)
    steps = np.diff(selected)
    assert steps.min() >= max(1, steps.max() - 1)
