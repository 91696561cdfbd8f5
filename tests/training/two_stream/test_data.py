import cv2
import numpy as np
import pytest

from movseg.datasets.duts import read_duts
from movseg.errors import InputError
from movseg.flow.ops import warp_image
from movseg.training.two_stream.data import load_training_clips, make_synthetic_samples
from tests.datasets.flying_things import write_flying_things
from tests.datasets.layouts import write_davis, write_duts_te
from tests.datasets.video_layouts import write_fusionseg


def test_davis_yields_train_split_and_pairs_last_frame_with_previous(tmp_path):
    ((_, second, last),) = load_training_clips(write_davis(tmp_path), "memory")
    assert "bear" in last.key and last.load_flow is None
    assert np.array_equal(last.load_next_frame(), second.load_frame())


def test_flying_things_yields_train_split_with_ground_truth_flow(tmp_path):
    clips = load_training_clips(write_flying_things(tmp_path, frame_count=3), "motion")
    assert [len(clip) for clip in clips] == [2, 2]
    for sample in [*clips[0], *clips[1]]:
        assert "TRAIN" in sample.key and sample.load_flow().shape == (54, 96, 2)


def test_sparse_masks_are_accepted_for_streams_and_rejected_for_memory(tmp_path):
    write_fusionseg(tmp_path)
    assert [len(clip) for clip in load_training_clips(tmp_path, "motion")] == [1] * 4
    with pytest.raises(InputError, match="masks of consecutive frames"):
        load_training_clips(tmp_path, "memory")


def test_unknown_layout_is_rejected(tmp_path):
    with pytest.raises(InputError, match="expected a subdirectory JPEGImages"):
        load_training_clips(tmp_path, "motion")


def test_synthetic_flow_minimizes_warping_error(tmp_path):
    samples = make_synthetic_samples(read_duts(write_duts_te(tmp_path), "TE"), 6)

    def compute_error(flow_scale):
        warped = [warp_image(sample.load_next_frame(), flow_scale * sample.load_flow()) for sample in samples]
        return cv2.absdiff(np.vstack(warped), np.vstack([sample.load_frame() for sample in samples])).mean()

    assert compute_error(1) < min(map(compute_error, (0, 0.7, 1.3)))
