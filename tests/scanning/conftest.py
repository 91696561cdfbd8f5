import pytest

from tests.fakes import FakeSegmenter


@pytest.fixture
def segmenter(monkeypatch):
    """The one segmenter that every scan loads. It marks the white pixels of each frame."""
    fake_segmenter = FakeSegmenter(window_size=1)
    monkeypatch.setattr("movseg.segmentation.factory.load_segmenter", lambda settings: fake_segmenter)
    return fake_segmenter
