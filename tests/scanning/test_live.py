from contextlib import contextmanager
from datetime import datetime
from fractions import Fraction

import pytest

from movseg.errors import InputError
from movseg.scanning.live import scan_live
from movseg.segmentation.settings import Settings
from movseg.storage.report import read_report
from movseg.video.arrays import frames_from_arrays
from movseg.video.base import Source
from tests.jobs.helpers import wait_until
from tests.scanning.helpers import FRAME_RATE, FRAME_SIZE, read_rows, render_passages

pytestmark = pytest.mark.usefixtures("segmenter")


class FakeCamera(Source):
    """Shows one passage, and calls `on_end` after its last frame."""

    name = location = "camera 0"
    size = FRAME_SIZE
    frame_rate = Fraction(FRAME_RATE)
    frame_count = None
    decode_errors = ()

    def __init__(self, on_end):
        self.on_end = on_end

    def frames(self):
        yield from frames_from_arrays(render_passages(5, [(0.5, 1.5)]), FRAME_RATE)
        self.on_end()


def scan_camera(monkeypatch, output, on_end, **options):
    monkeypatch.setattr("movseg.scanning.live.open_live_source", lambda *_, **__: (FakeCamera(on_end), False))
    return scan_live("0", output, Settings(), **options)


def test_live_scan_publishes_an_event_before_it_is_stopped(tmp_path, monkeypatch):
    stop_functions = []

    @contextmanager
    def register_stop_handler(stop_run):
        stop_functions.append(stop_run)
        yield

    def stop_after_event():
        page = tmp_path / "index.html"
        wait_until(lambda: page.exists() and "event-0001.jpg" in page.read_text())
        assert len(read_rows(tmp_path / "events.csv")) == 1
        stop_functions[0]()

    result = scan_camera(monkeypatch, tmp_path, stop_after_event, register_stop_handler=register_stop_handler)
    (event,) = result.events
    assert datetime.fromisoformat(read_rows(tmp_path / "events.csv")[0]["capture_start"]).tzinfo
    assert event.end_seconds == pytest.approx(2, abs=0.5)
    assert read_report(tmp_path)["complete"]


def test_live_scan_completes_its_outputs_when_the_source_fails(tmp_path, monkeypatch):
    def break_connection():
        raise InputError("the connection was lost")

    result = scan_camera(monkeypatch, tmp_path, break_connection)
    assert (len(result.events), result.decode_errors) == (1, ["the connection was lost"])
    assert read_report(tmp_path)["complete"]
