import cv2
import numpy as np
import pytest

from movseg.benchmarks.speed.timing_clip import TimingScene, write_looped_clip, write_timing_clip
from movseg.video.source import open_source


def test_compute_flow_warps_next_frame_to_current_frame():
    scene = TimingScene((640, 360))
    image, next_image = scene.render_frame(5), scene.render_frame(6)
    positions = np.dstack(np.indices((360, 640))[::-1]) + scene.compute_flow(5)
    errors = cv2.absdiff(cv2.remap(next_image, positions.astype(np.float32), None, cv2.INTER_LINEAR), image)
    is_ball = image[..., 0].astype(int) - image[..., 2] > 100
    for region in (is_ball, ~is_ball):
        assert np.median(errors[region]) <= 3 < 8 < np.median(cv2.absdiff(next_image, image)[region])


def test_write_looped_clip_repeats_frames_with_continuous_timestamps(tmp_path):
    write_timing_clip(tmp_path / "clip.mp4", 7, (64, 48))
    write_looped_clip(tmp_path / "clip.mp4", tmp_path / "looped.mp4", 3)
    source = open_source(tmp_path / "looped.mp4")
    frames = list(source.frames())
    assert [frame.time_seconds for frame in frames] == pytest.approx(np.arange(21) / 25)
    assert np.array_equal([frame.image for frame in frames[:7]], [frame.image for frame in frames[14:]])
    assert source.losses == []
