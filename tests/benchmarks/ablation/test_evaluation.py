import numpy as np
import pytest

from movseg.benchmarks.ablation.evaluation import AblationScores, evaluate_spec
from movseg.benchmarks.ablation.variants import AblationSpec
from movseg.training.two_stream.data import Sample


@pytest.mark.parametrize(("frame_stride", "expected_j"), [(1, 50), (2, 100)])
def test_evaluate_spec_excludes_end_frames_and_scores_stop_separately(frame_stride, expected_j):
    def predict_clip(clip):
        return np.array([np.full((2, 2), 9 if sample.key in ("1", "3") else -9, "f4") for sample in clip])

    clip = [Sample(str(index), None, None, lambda: np.ones((8, 8), bool)) for index in range(6)]
    spec = AblationSpec("", "", frame_stride=frame_stride)
    assert evaluate_spec(spec, predict_clip, [clip], []) == AblationScores(expected_j, None, 0)
