import io

import cv2
import numpy as np
import pytest
from PIL import Image

from movseg.errors import InputError
from movseg.image.encoding import encode_png
from movseg.image.io import read_raw_image
from tests.clips import make_texture


def test_encode_png_round_trips_rgb_for_any_file_name(tmp_path):
    image, path = make_texture((33, 21)), tmp_path / "画 100%d: [a].png"
    path.write_bytes(encode_png(image))
    assert np.array_equal(read_raw_image(path), image)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_encode_png_preserves_gray_bit_depth(tmp_path, dtype):
    image = np.array([[0, 1, np.iinfo(dtype).max]], dtype)
    (tmp_path / "a.png").write_bytes(encode_png(image))
    assert read_raw_image(tmp_path / "a.png", cv2.IMREAD_UNCHANGED).tolist() == image.tolist()


@pytest.mark.parametrize(
    ("data", "cause"), [(None, "No such file"), (b"", "not a readable"), (b"x", "not a readable")]
)
def test_read_raw_image_names_unreadable_file(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InputError, match=rf"a\.png: {cause}"):
        read_raw_image(tmp_path / "a.png")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (7, 5, 3), (1, 9, 4), (300, 400, 4)])
def test_encode_png_is_lossless_for_strided_arrays(dtype, shape):
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape, dtype)[::-1, ::-1]
    data = encode_png(image)
    Image.open(io.BytesIO(data)).verify()
    decoded = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(decoded if image.ndim == 2 else decoded[..., [2, 1, 0, 3][: shape[2]]], image)


def test_encode_png_stores_indices_with_palette():
    indices = np.array([[0, 1], [1, 0]], np.uint8)
    image = Image.open(io.BytesIO(encode_png(indices, palette=bytes([0, 0, 0, 200, 10, 20]))))
    assert np.array_equal(image, indices)
    assert image.convert("RGB").getpixel((1, 0)) == (200, 10, 20)
