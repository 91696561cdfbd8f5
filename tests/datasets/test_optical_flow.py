import numpy as np
import pytest

from movseg.datasets.optical_flow import read_flow_pairs
from movseg.errors import InputError
from tests.clips import make_texture, write_image_directory
from tests.datasets.flow_layouts import LAYOUTS, write_flow_pair


@pytest.mark.parametrize("scene", LAYOUTS)
def test_read_flow_pairs_finds_each_layout_in_root_or_subdirectory(tmp_path, scene):
    root = write_flow_pair(tmp_path / "[set]", scene)
    (pair,) = read_flow_pairs(root)
    assert (pair.scene, read_flow_pairs(tmp_path)) == (scene, [pair])
    first, second, flow, valid_mask = pair.read_arrays()
    np.testing.assert_array_equal(np.roll(first, 2, 1), second)
    assert flow[valid_mask].tolist() == [[2, 0]] * 32 * 48


def test_read_flow_pairs_names_expected_layouts_for_empty_directory(tmp_path):
    with pytest.raises(InputError, match="no ground-truth flow found: expected Middlebury's other-gt-flow"):
        read_flow_pairs(tmp_path)


def test_flow_pair_reports_missing_or_wrongly_sized_image(tmp_path):
    image_directory = write_flow_pair(tmp_path, "Middlebury Venus") / "other-data/Venus"
    (image_directory / "frame11.png").unlink()
    with pytest.raises(InputError, match=r"frame11\.png: image not found"):
        read_flow_pairs(tmp_path)
    write_image_directory(image_directory, [make_texture((32, 48))], ["frame11.png"])
    with pytest.raises(InputError, match=r"frame11\.png: image is 32x48, but its ground-truth flow is 64x48"):
        read_flow_pairs(tmp_path)[0].read_arrays()
