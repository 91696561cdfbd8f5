import numpy as np
import pytest

from movseg.errors import InputError
from movseg.video.arrays import frames_from_arrays
from tests.clips import make_texture

VALID_IMAGE = np.zeros((48, 64, 3), np.uint8)


def test_frames_from_arrays_assigns_indices_and_times():
    frames = frames_from_arrays(np.stack([VALID_IMAGE] * 3), frame_rate=10)
    assert [(f.index, f.name, f.time_seconds, f.size) for f in frames] == [
        (i, f"0000{i}", i / 10, (64, 48)) for i in range(3)
    ]


def test_frames_from_arrays_copies_a_reused_buffer():
    def reuse_buffer(buffer):
        for value in range(3):
            buffer[:] = value
            yield buffer

    frames = list(frames_from_arrays(reuse_buffer(VALID_IMAGE.copy())))
    assert [frame.image.max() for frame in frames] == [0, 1, 2]


def test_frames_from_arrays_accepts_views_and_read_only_arrays():
    views = [make_texture((64, 48))[::-1, :, ::-1], np.broadcast_to(np.uint8(7), (48, 64, 3))]
    for frame, view in zip(frames_from_arrays(views), views, strict=True):
        assert np.array_equal(frame.image, view)
        assert frame.image.flags.c_contiguous


@pytest.mark.parametrize(
    ("size", "working_size"),
    [
        ((1920, 1080), (1280, 720)),
        ((1080, 1920), (720, 1280)),
        ((1000, 1000), (720, 720)),
        ((4000, 1), (1280, 1)),
    ],
)
def test_frames_from_arrays_downsamples_large_arrays_to_720p(size, working_size):
    [frame] = frames_from_arrays([np.zeros((size[1], size[0], 3), np.uint8)])
    assert (frame.size, frame.image.shape[1::-1]) == (size, working_size)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (None, "expected a numpy array, got NoneType"),
        (VALID_IMAGE[..., 0], r"expected RGB of shape \(height, width, 3\), got shape \(48, 64\)"),
        (VALID_IMAGE.transpose(2, 0, 1), r"got shape \(3, 48, 64\)"),
        (VALID_IMAGE[:0], r"got shape \(0, 64, 3\)"),
        (VALID_IMAGE / 255, "expected uint8 values from 0 to 255, got float64"),
        (VALID_IMAGE[:24], "is 64x24, but frame 0 is 64x48"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "9000x9000 exceeds the limit"),
    ],
)
def test_frames_from_arrays_reports_index_of_invalid_array(array, message):
    with pytest.raises(InputError, match=f"^frame 1.*{message}"):
        list(frames_from_arrays([VALID_IMAGE, array]))


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf")])
def test_frames_from_arrays_rejects_non_positive_frame_rate(rate):
    with pytest.raises(InputError, match="frame rate must be a positive number"):
        list(frames_from_arrays([VALID_IMAGE], frame_rate=rate))
