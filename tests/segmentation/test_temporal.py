from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.concurrency import CpuLimiter
from movseg.segmentation import temporal
from movseg.segmentation.deduplication import BLOCK_FRAME_COUNT


def run_fake_window(runtime, window):
    """Return the index of the window's first block as every feature."""
    assert not any(keyframe.is_shot_start for keyframe in window[1:])
    assert len(window) <= 2 * BLOCK_FRAME_COUNT
    block_index = window[0].index // BLOCK_FRAME_COUNT
    return [(block_index, block_index) for _ in window]


@given(shot_lengths=st.lists(st.integers(1, 200), min_size=1, max_size=4))
def test_run_temporal_model_blends_windows_continuously_within_each_shot(shot_lengths):
    shot_starts = np.cumsum([0, *shot_lengths])
    keyframes = [
        SimpleNamespace(
            index=index, is_shot_start=index in shot_starts, gray_image=np.zeros((8, 8), np.uint8)
        )
        for index in range(sum(shot_lengths))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(temporal, "_run_window", run_fake_window)
        patch.setattr(temporal, "_select_background_images", lambda block: [np.zeros((8, 8, 3), np.uint8)])
        outputs = list(temporal.run_temporal_model(None, keyframes, CpuLimiter(1)))
    assert [keyframe for keyframe, _ in outputs] == keyframes
    values = np.array([(features.attended_features, features.hidden_states) for _, features in outputs])
    for shot_values in np.split(values, shot_starts[1:-1]):
        assert np.abs(np.diff(shot_values, axis=0)).max(initial=0) <= 1 / BLOCK_FRAME_COUNT + 1e-9
