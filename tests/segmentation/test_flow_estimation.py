from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from movseg.flow.backends import FlowConfig
from movseg.flow.io import write_flo
from movseg.segmentation import flow_estimation
from movseg.segmentation.deduplication import FrameGroup
from movseg.segmentation.flow_estimation import estimate_bidirectional_flow, load_flow_provider
from movseg.segmentation.preprocessing import FramePyramid
from movseg.segmentation.shot_detection import split_at_shot_boundary
from movseg.video.arrays import frames_from_arrays
from tests.clips import make_texture

IMAGE = make_texture((256, 192), grain=16)
GRID_SIZE = (16, 12)
"""Flow is stored at a quarter of IMAGE's size."""


def estimate_flows(config, images):
    """Return the flows between the group of all images but the last, and the last."""
    *frames, last_frame = frames_from_arrays(images)
    first = FrameGroup(frames, FramePyramid.from_image(images[0], GRID_SIZE))
    second = FrameGroup([last_frame], FramePyramid.from_image(images[-1], GRID_SIZE))
    split_at_shot_boundary(estimate_bidirectional_flow(load_flow_provider(config, "cpu"), (first, second)))
    return first.forward_flow, second.backward_flow


@pytest.mark.parametrize("backend", ["dis", "ldof", "epic"])
def test_backend_flow_is_bidirectional_and_downscaled(backend):
    forward, backward = estimate_flows(FlowConfig(backend), [IMAGE, np.roll(IMAGE, (4, 8), (0, 1))])
    assert forward.flow.shape == backward.flow.shape == (48, 64, 2)
    assert np.median(forward.flow, (0, 1)) == pytest.approx((2, 1), abs=0.05)
    assert np.median(backward.flow, (0, 1)) == pytest.approx((-2, -1), abs=0.05)


def test_flow_files_are_composed_over_duplicate_frames(tmp_path):
    for name, displacement in [("00000", (4, 0)), ("00001", (8, -4))]:
        write_flo(tmp_path / f"{name}.flo", np.full((192, 256, 2), displacement, np.float32))
    forward, backward = estimate_flows(FlowConfig(directory=tmp_path), [IMAGE, IMAGE, np.roll(IMAGE, 8, 1)])
    np.testing.assert_allclose([forward.flow, -backward.flow], np.full((2, 48, 64, 2), (3, -1)), atol=1e-5)


def test_shot_boundary_is_detected_on_dis_flow_and_needs_no_flow_file(tmp_path, monkeypatch):
    monkeypatch.setattr(
        flow_estimation, "is_flow_discontinuity", lambda forward, _: np.median(forward.flow) > 1
    )
    write_flo(tmp_path / "00007.flo", np.zeros((192, 256, 2), np.float32))
    images = [IMAGE, np.roll(IMAGE, (8, 8), (0, 1))]
    assert estimate_flows(FlowConfig(directory=tmp_path), images) == (None, None)


def test_torch_backend_uses_one_thread_without_changing_callers_count(monkeypatch):
    import torch

    expected_count = torch.get_num_threads()

    def record_thread_counts(*_, bidirectional):
        thread_counts.extend([torch.get_num_threads(), caller.submit(torch.get_num_threads).result()])
        return []

    thread_counts = []
    monkeypatch.setattr(flow_estimation, "load_backend", lambda *_: record_thread_counts)
    group = FrameGroup([], FramePyramid.from_image(IMAGE, GRID_SIZE))
    with ThreadPoolExecutor(1) as caller:
        provider = caller.submit(load_flow_provider, FlowConfig("ldof"), "cpu").result()
        provider(group, group)
    assert thread_counts == [1, expected_count]
