from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT, FAILED_FLOW_ERROR_PIXELS, FrameGroup
from movseg.segmentation.keyframes import build_encoded_keyframe, select_keyframes
from movseg.segmentation.motion import FLOW_ACCUMULATION_FRAMES, PairwiseFlow
from movseg.segmentation.settings import PRESETS

GRAY_IMAGE = np.zeros((48, 160), np.uint8)


def make_preset(interval_range, max_error):
    return replace(
        PRESETS["default"], keyframe_interval_range=interval_range, max_accumulated_flow_error=max_error
    )


def make_groups(shot_lengths):
    """Return one-frame groups. The flow into frame `index` is `index % 3` pixels to the right."""
    groups = []
    for shot_length in shot_lengths:
        for index_in_shot in range(shot_length):
            index = len(groups)
            frame, pyramid = SimpleNamespace(index=index), SimpleNamespace(gray_image=GRAY_IMAGE)
            groups.append(FrameGroup([frame], pyramid, flow_consistency_error=index % 3))
            if index_in_shot:
                flow = np.full((24, 80, 2), (index % 3, 0), np.float32)
                groups[-2].forward_flow = PairwiseFlow(GRAY_IMAGE, GRAY_IMAGE, flow)
                groups[-1].backward_flow = PairwiseFlow(GRAY_IMAGE, GRAY_IMAGE, -flow)
    return groups


def get_x_displacement(grid):
    """Return a sampling grid's displacement at its center column, in flow pixels."""
    column = grid.shape[1] // 2
    identity_x = (2 * column + 1) / grid.shape[1] - 1
    return round(40 * (float(grid[0, column, 0]) - identity_x), 2)


@given(shot_lengths=st.lists(st.integers(1, 110), min_size=1, max_size=4), max_interval=st.integers(1, 8))
def test_select_keyframes_partitions_frames_within_shots_and_blocks(shot_lengths, max_interval):
    shot_starts = np.cumsum([0, *shot_lengths])
    seen_indices = []
    for interval in select_keyframes(make_groups(shot_lengths), make_preset(range(1, max_interval + 1), 5)):
        indices = [group.frames[0].index for group in interval.groups]
        shot_index = np.searchsorted(shot_starts, indices[0], "right") - 1
        first_index, last_index = shot_starts[shot_index], shot_starts[shot_index + 1] - 1
        assert len(indices) <= max_interval
        assert indices[-1] <= last_index
        assert indices[0] // BLOCK_FRAME_COUNT == indices[-1] // BLOCK_FRAME_COUNT
        assert (interval.incoming_flow is None) == (indices == [first_index]) == (indices[0] == first_index)
        assert len(interval.backward_flows) == min(FLOW_ACCUMULATION_FRAMES, indices[-1] - first_index)
        assert len(interval.forward_flows) == min(FLOW_ACCUMULATION_FRAMES, last_index - indices[-1])
        seen_indices += indices
    assert seen_indices == list(range(sum(shot_lengths)))


def test_select_keyframes_shortens_interval_on_high_flow_error():
    groups = make_groups([20])
    for group, error in zip(groups, [0] * 6 + [2] * 3 + [9] * 11, strict=True):
        group.flow_consistency_error = error
    intervals = select_keyframes(groups, make_preset(range(2, 6), 6))
    assert [len(interval.groups) for interval in intervals] == [1, 5, 3, 2, 2, 2, 2, 2, 1]


def test_select_keyframes_selects_both_sides_of_a_failed_flow():
    groups = make_groups([12])
    groups[3].flow_consistency_error = groups[4].flow_consistency_error = FAILED_FLOW_ERROR_PIXELS
    intervals = select_keyframes(groups, make_preset(range(5, 11), 99))
    assert [interval.frames[-1].index for interval in intervals] == [0, 2, 3, 4, 11]


def test_build_encoded_keyframe_maps_frames_to_both_adjacent_keyframes():
    _, interval, *_ = select_keyframes(make_groups([9]), make_preset(range(4, 5), 5))
    keyframe = build_encoded_keyframe(interval, np.zeros((40, 24, 80), np.int8), [None] * 5)
    frames = keyframe.pending_frames
    assert [frame.flow_to_previous_keyframe[0, 40, 0] for frame in frames] == [-1, -3, -3, 0]
    assert [frame.flow_to_next_keyframe[0, 40, 0] for frame in frames] == [3, 1, 1, 0]
    assert get_x_displacement(keyframe.grid_to_previous_keyframe) == -4
    assert get_x_displacement(keyframe.grid_from_previous_keyframe) == 4
