"""The FlowEstimator contract, tested on every backend."""

from functools import cache
from typing import get_args

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from movseg.flow.backends import BACKENDS, BackendName, FlowConfig, load_backend
from movseg.flow.io import write_flo
from tests.clips import make_texture
from tests.flow.checkpoints import write_constant_checkpoint

DISPLACEMENT = (3.0, -2.0)
CLASSICAL_BACKENDS = [name for name, spec in BACKENDS.items() if not spec.needs_checkpoint]


@pytest.fixture(scope="module")
def get_estimator(tmp_path_factory):
    """Loads a backend by name. The checkpoint predicts DISPLACEMENT for any input."""
    checkpoint = write_constant_checkpoint(tmp_path_factory.mktemp("weights") / "constant.ckpt", DISPLACEMENT)
    return cache(lambda name: load_backend(name, "cpu", checkpoint))


def assert_finite_flow_of_input_size(estimator, width, height):
    (flow,) = estimator(make_texture((width, height), 1), make_texture((width, height), 2))
    assert (flow.shape, flow.dtype) == ((height, width, 2), np.float32)
    assert np.isfinite(flow).all()


@pytest.mark.parametrize("name", BACKENDS)
def test_estimator_returns_forward_flow_then_backward_flow(get_estimator, name):
    estimator = get_estimator(name)
    first = make_texture((128, 64))
    second = np.roll(first, (-2, 3), axis=(0, 1))
    first.flags.writeable = second.flags.writeable = False
    (unidirectional_flow,) = estimator(first, second, False)
    forward_flow, backward_flow = estimator(first, second, bidirectional=True)
    assert np.median(unidirectional_flow, axis=(0, 1)) == pytest.approx(DISPLACEMENT, abs=0.05)
    np.testing.assert_allclose(forward_flow, unidirectional_flow, atol=0.01)
    np.testing.assert_allclose(backward_flow, estimator(second, first)[0], atol=0.01)


@pytest.mark.parametrize("size", [(1, 1), (65, 2)])
@pytest.mark.parametrize("name", BACKENDS)
def test_estimator_accepts_tiny_images(get_estimator, name, size):
    assert_finite_flow_of_input_size(get_estimator(name), *size)


@pytest.mark.parametrize("name", CLASSICAL_BACKENDS)
@settings(max_examples=25)
@given(width=st.integers(1, 70), height=st.integers(1, 70))
@example(width=3000, height=2)
@example(width=2, height=3000)
def test_estimator_accepts_any_size(get_estimator, name, width, height):
    assert_finite_flow_of_input_size(get_estimator(name), width, height)


@pytest.mark.parametrize("name", CLASSICAL_BACKENDS)
@pytest.mark.parametrize(
    "image", [make_texture((160, 120)), np.zeros((120, 160, 3), np.uint8)], ids=["textured", "black"]
)
def test_estimator_returns_zero_flow_for_identical_images(get_estimator, name, image):
    assert np.abs(get_estimator(name)(image, image)[0]).max() < 0.1


def test_backend_name_lists_registry_keys():
    assert get_args(BackendName) == tuple(BACKENDS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("raft",), "must be one of dis, ldof, epic, flownet2, got 'raft'"),
        (("epic", "weights.ckpt"), "epic takes no checkpoint, got weights.ckpt"),
        (("ldof", None, "files"), "flow from files cannot be combined with a backend"),
    ],
)
def test_flow_config_rejects_conflicting_fields(arguments, message):
    with pytest.raises(ValueError, match=message):
        FlowConfig(*arguments)


def test_fingerprint_changes_with_flow_files(tmp_path):
    write_flo(tmp_path / "00000.flo", np.zeros((48, 64, 2)))
    config = FlowConfig(directory=tmp_path)
    fingerprint = config.compute_fingerprint()
    assert config.compute_fingerprint() == fingerprint
    write_flo(tmp_path / "00000.flo", np.zeros((24, 32, 2)))
    assert config.compute_fingerprint() != fingerprint
