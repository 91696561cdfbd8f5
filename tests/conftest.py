import pytest
from hypothesis import settings

from tests.clips import make_moving_square, write_clip
from tests.fakes import FakeSegmenter

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def clip(tmp_path):
    """12 frames of 64×48 at 25 frames per second, in which a white 12×12 square moves right."""
    return write_clip(tmp_path / "clip.mp4", make_moving_square(12))


@pytest.fixture
def damaged_clip(tmp_path):
    """A 12-frame file that is truncated to two thirds of its size."""
    path = write_clip(tmp_path / "truncated.mkv", make_moving_square(12), options={"g": "1"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    return path


@pytest.fixture
def fake_segmenters(monkeypatch):
    """Makes `load_segmenter` return FakeSegmenters, and lists those that it returned."""
    segmenters = []

    def load_fake_segmenter(segmenter_settings):
        segmenters.append(FakeSegmenter(segmenter_settings))
        return segmenters[-1]

    monkeypatch.setattr("movseg.segmentation.factory.load_segmenter", load_fake_segmenter)
    return segmenters
