import numpy as np
import pytest

from movseg.flow import dis
from movseg.flow.ops import wrap_with_resizing
from tests.clips import make_texture


@pytest.mark.parametrize("size", [(320, 200), (321, 203)])
def test_half_resolution_search_is_more_accurate_than_enlarged_flow(monkeypatch, size):
    first = make_texture(size)
    second = np.roll(first, (1, 3), (0, 1))
    first[60:140, 100:200] = second[54:134, 93:193] = make_texture((100, 80), 1)
    expected = np.full((*size[::-1], 2), (3, 1), np.float32)
    expected[60:140, 100:200] = -7, -6
    (enlarged_flow,) = wrap_with_resizing(dis.load_estimator(), size[0] * size[1] / 4)(first, second)

    monkeypatch.setattr(dis, "MAX_FULL_RESOLUTION_PIXEL_COUNT", 0)
    (flow,) = dis.load_estimator()(first, second)
    assert (flow.shape, flow.dtype) == (expected.shape, np.float32)
    errors = np.linalg.norm(flow - expected, axis=2)
    assert np.median(errors) < 0.1
    assert errors.mean() < 0.9 * np.linalg.norm(enlarged_flow - expected, axis=2).mean()
