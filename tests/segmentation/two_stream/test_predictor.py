import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.errors import SetupError
from movseg.flow.io import write_flo
from movseg.networks.two_stream import AppearanceStream, MotionStream, TwoStreamModel, save_two_stream
from movseg.segmentation.factory import load_segmenter
from movseg.segmentation.settings import Settings
from movseg.segmentation.temporal import get_resume_index
from movseg.segmentation.two_stream.backbones import load_backbone
from movseg.segmentation.two_stream.predictor import EncodedFrame, run_sliding_windows
from movseg.video.arrays import frames_from_arrays
from movseg.video.frame import Frame
from tests.backbones import TINY_RECIPE, write_resnet, write_vgg
from tests.clips import make_moving_square


@pytest.fixture(scope="module")
def make_segmenter(tmp_path_factory):
    directory = write_resnet(tmp_path_factory.mktemp("two_stream"))
    config = TINY_RECIPE.appearance.network
    appearance = AppearanceStream(config, load_backbone(config, "cpu", directory).signature)
    model = TwoStreamModel(appearance, MotionStream(TINY_RECIPE.motion.network), TINY_RECIPE.memory.network)
    save_two_stream(model, directory / "weights")
    defaults = {"weights": directory / "weights", "backbone": directory, "device": "cpu", "threads": 1}
    return lambda **overrides: load_segmenter(Settings(**defaults | overrides))


def make_frames(frame_count, size=(64, 48)):
    return frames_from_arrays(iter(make_moving_square(frame_count, size)))


@pytest.mark.parametrize(("frame_count", "size"), [(1, (64, 48)), (3, (31, 75))])
def test_segmenter_returns_full_size_mask_for_each_frame(make_segmenter, frame_count, size):
    results = make_segmenter().run(make_frames(frame_count, size))
    expected = [(index, size[::-1]) for index in range(frame_count)]
    assert [(result.index, result.mask.shape) for result in results] == expected


def test_flow_directory_replaces_estimated_flow(make_segmenter, tmp_path):
    for index in range(2):
        write_flo(tmp_path / f"{index:05}.flo", np.full((48, 64, 2), -9, np.float32))
    segmenter = make_segmenter()
    stored_results = list(segmenter.with_flow_directory(tmp_path).run(make_frames(3)))
    for estimated, stored in zip(segmenter.run(make_frames(3)), stored_results, strict=True):
        assert not np.array_equal(estimated.logits, stored.logits)


@given(st.integers(1, 300), st.integers(0, 299), st.integers(0, 100))
def test_sliding_windows_cover_every_frame_and_are_unchanged_by_resuming(frame_count, offset, first_index):
    end_index = first_index + frame_count

    def describe_window(window):
        return [(window[0].frame.index, len(window))] * len(window)

    def list_windows_by_frame(start_index):
        frames = (
            EncodedFrame(Frame(index, "", 0, (1, 1), None), []) for index in range(start_index, end_index)
        )
        encoded_frames = run_sliding_windows(frames, describe_window)
        return {encoded.frame.index: list(encoded.window_logits) for encoded in encoded_frames}

    expected = list_windows_by_frame(first_index)
    assert list(expected) == list(range(first_index, end_index))
    assert all(1 <= len(windows) <= 2 and windows[-1][1] <= 96 for windows in expected.values())
    interrupt_index = first_index + offset % frame_count
    resumed = list_windows_by_frame(max(first_index, get_resume_index(interrupt_index)))
    assert all(resumed[index] == expected[index] for index in range(interrupt_index, end_index))


def test_backbone_with_other_weights_or_architecture_is_rejected(make_segmenter, tmp_path):
    with pytest.raises(SetupError, match="trained on the backbone"):
        make_segmenter(backbone=write_resnet(tmp_path, seed=1))
    with pytest.raises(SetupError, match="not a deeplab-v2 backbone"):
        make_segmenter(backbone=write_vgg(tmp_path))


def test_preset_and_live_mode_are_rejected(make_segmenter):
    with pytest.raises(SetupError, match="omit --preset"):
        make_segmenter(preset="fast")
    with pytest.raises(SetupError, match="do not support --live"):
        next(make_segmenter().run_live(make_frames(2)))
