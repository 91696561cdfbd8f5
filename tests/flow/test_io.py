import cv2
import numpy as np
import pytest

from movseg.errors import InputError
from movseg.flow.io import FlowDirectory, read_flo, read_flow, write_flo, write_kitti
from movseg.video.arrays import frames_from_arrays

SIZE = (64, 48)
FRAMES = list(frames_from_arrays([np.zeros((48, 64, 3), np.uint8)] * 3))
RANDOM_FLOW = np.random.default_rng(0).normal(0, 9, (5, 7, 2)).astype(np.float32)


def make_uniform_flow(displacement, size=SIZE):
    return np.full((size[1], size[0], 2), displacement, np.float32)


def test_flo_files_are_compatible_with_opencv(tmp_path):
    write_flo(tmp_path / "movseg.flo", RANDOM_FLOW[:, :4])
    assert np.array_equal(cv2.readOpticalFlow(str(tmp_path / "movseg.flo")), RANDOM_FLOW[:, :4])
    cv2.writeOpticalFlow(str(tmp_path / "opencv.flo"), RANDOM_FLOW)
    assert np.array_equal(read_flo(tmp_path / "opencv.flo"), RANDOM_FLOW)


@pytest.mark.parametrize("byte_count", [0, 11, 12, 291])
def test_read_flo_rejects_truncated_file(tmp_path, byte_count):
    path = tmp_path / "a.flo"
    write_flo(path, RANDOM_FLOW)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"a\.flo: truncated or invalid"):
        read_flo(path)


def test_write_kitti_uses_kitti_channel_order_and_marks_overflow_invalid(tmp_path):
    write_kitti(tmp_path / "a.png", np.array([[[1.5, -2], [512, 0], [-512, 511.98]]], np.float32))
    rgb = cv2.imread(tmp_path / "a.png", cv2.IMREAD_UNCHANGED)[0, :, ::-1]
    assert rgb.tolist() == [[32864, 32640, 1], [32768, 32768, 0], [0, 65535, 1]]
    flow, valid_mask = read_flow(tmp_path / "a.png")
    assert flow.tolist() == [[[1.5, -2], [0, 0], [-512, 511.984375]]]
    assert valid_mask.tolist() == [[True, False, True]]


def test_read_flow_rejects_8_bit_png(tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(InputError, match=r"a\.png: not a KITTI flow file"):
        read_flow(tmp_path / "a.png")


def test_flow_directory_composes_files_of_any_format_and_scale(tmp_path):
    write_flo(tmp_path / "00000.flo", make_uniform_flow((2, 0)))
    (tmp_path / "00000.png").write_text("a visualization")
    write_kitti(tmp_path / "00001.png", make_uniform_flow((2, 8), (128, 96)))
    forward, backward = FlowDirectory(tmp_path).read_composed_flow(FRAMES, (32, 24), bidirectional=True)
    np.testing.assert_allclose([forward, -backward], [make_uniform_flow((1.5, 2), (32, 24))] * 2, atol=1e-5)


def test_flow_directory_reads_backward_files_if_present(tmp_path):
    (tmp_path / "backward").mkdir()
    write_flo(tmp_path / "00000.flo", make_uniform_flow((2, 0)))
    write_flo(tmp_path / "backward/00001.flo", make_uniform_flow((-7, 1)))
    _, backward = FlowDirectory(tmp_path).read_composed_flow(FRAMES[:2], SIZE, bidirectional=True)
    np.testing.assert_array_equal(backward, make_uniform_flow((-7, 1)))


def test_flow_directory_fills_invalid_pixels_from_nearest_valid_pixel(tmp_path):
    flow = make_uniform_flow((1e10, np.nan))
    flow[20, 10] = 1, 2
    flow[20, 51] = 3, 4
    write_flo(tmp_path / "00000.flo", flow)
    (actual,) = FlowDirectory(tmp_path).read_composed_flow(FRAMES[:2], SIZE)
    expected = np.hstack([make_uniform_flow((1, 2), (31, 48)), make_uniform_flow((3, 4), (33, 48))])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("filename", "flow", "message"),
    [
        ("notes.txt", make_uniform_flow(0), "contains no flow files"),
        ("00001.flo", make_uniform_flow(0), r"missing flow file 00000\.flo or 00000\.png"),
        ("00000.flo", make_uniform_flow(0, (48, 64)), r"00000\.flo: flow size 48x64 .* frame size 64x48"),
        ("00000.flo", make_uniform_flow(np.nan), r"00000\.flo: flow file has no valid pixels"),
        ("00000.flo", make_uniform_flow(0, (0, 0)), r"00000\.flo: flow file has no valid pixels"),
    ],
)
def test_flow_directory_rejects_files_that_do_not_match_frames(tmp_path, filename, flow, message):
    write_flo(tmp_path / filename, flow)
    with pytest.raises(InputError, match=message):
        FlowDirectory(tmp_path).read_composed_flow(FRAMES[:2], SIZE)
