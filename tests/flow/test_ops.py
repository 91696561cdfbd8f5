import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from movseg.flow.ops import compose_flows, invert_flow, wrap_with_resizing


def make_uniform_flow(displacement):
    return np.full((48, 64, 2), displacement, np.float32)


def test_wrap_with_resizing_downsamples_large_input_and_rescales_flow():
    def estimate_unit_flow(first, second, bidirectional):
        assert first.shape == second.shape == (20, 50, 3)
        return [np.ones((20, 50, 2), np.float32)]

    image = np.zeros((80, 200, 3), np.uint8)
    (flow,) = wrap_with_resizing(estimate_unit_flow, max_pixel_count=1000)(image, image)
    np.testing.assert_array_equal(flow, np.full((80, 200, 2), 4))


def test_invert_flow_puts_object_in_front_of_background():
    flow = make_uniform_flow((1, 0))
    flow[10:20, 30:40] = (-20, 5)
    expected = make_uniform_flow((-1, 0))
    expected[15:25, 10:20] = (20, -5)
    np.testing.assert_array_equal(invert_flow(flow), expected)


@given(st.tuples(st.floats(-100, 100), st.floats(-100, 100)))
def test_translation_composed_with_its_inverse_is_zero(displacement):
    flow = make_uniform_flow(displacement)
    np.testing.assert_allclose(compose_flows(flow, invert_flow(flow)), 0, atol=1e-4)
