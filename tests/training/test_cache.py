import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as array_strategies

from movseg.training.cache import load_or_compute, read_record, write_record
from tests.clips import make_texture


@given(
    array_strategies.arrays(
        array_strategies.floating_dtypes(endianness="=") | array_strategies.boolean_dtypes(),
        array_strategies.array_shapes(min_dims=0, min_side=0),
    )
)
def test_record_preserves_dtype_shape_and_values_of_noncontiguous_arrays(tmp_path_factory, array):
    path = tmp_path_factory.getbasetemp() / "records" / "array.safetensors"
    write_record(path, {"array": array.T})
    np.testing.assert_array_equal(read_record(path)["array"], array.T, strict=True)


def test_read_record_returns_only_requested_names_and_png_is_lossless(tmp_path):
    image = make_texture((32, 24))
    write_record(tmp_path / "record", {"image": image, "other": np.zeros(3)}, {"image": "png"})
    record = read_record(tmp_path / "record", ["image"])
    assert list(record) == ["image"]
    np.testing.assert_array_equal(record["image"], image, strict=True)


def test_load_or_compute_returns_same_lossy_image_on_miss_and_hit(tmp_path):
    image = make_texture((32, 24))
    miss = load_or_compute(tmp_path / "record", lambda: {"image": image}, {"image": "jpg"})
    hit = load_or_compute(tmp_path / "record", lambda: pytest.fail("recomputed a cached record"))
    assert np.array_equal(miss["image"], hit["image"])
    assert 0 < np.abs(hit["image"].astype(int) - image).mean() < 3
