import sys

import pytest

FAKE_SEGMENTER_SCRIPT = """
import runpy
from movseg.profiling import profile_section
from movseg.segmentation import factory
from tests.fakes import FakeSegmenter
factory.load_segmenter = profile_section("loading")(FakeSegmenter)
runpy.run_module("movseg.benchmarks.speed.profiled_command", run_name="__main__")
"""


@pytest.fixture
def fake_timed_command(monkeypatch, request):
    """Make the timed subprocesses use the fake segmenter."""
    monkeypatch.chdir(request.config.rootpath)
    command = [sys.executable, "-c", FAKE_SEGMENTER_SCRIPT]
    monkeypatch.setattr("movseg.benchmarks.speed.timing.PROFILED_COMMAND", command)
