"""Runs jobs and the CLI with the fake segmenter, and reads and edits their output directories."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import pytest

from movseg.export.options import ExportOptions
from movseg.jobs.segment import UNCHANGED_VIEW, SegmentationJob
from movseg.video.frame_range import FrameRange
from tests.fakes import FakeSegmenter

PROJECT_ROOT = Path(__file__).parents[2]
WAIT_TIMEOUT_SECONDS = 120

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, resource limits and terminals")


def read_output_files(directory):
    """Return the content of each file below `directory` by relative name, without the lock files."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and ".movseg" not in path.parts)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def load_report(directory):
    return json.loads((directory / "report.json").read_text())


def read_summary(directory, *columns):
    with (directory / "summary.csv").open(newline="", encoding="utf-8-sig") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def start_cli(*arguments, env=None, **options):
    """Start `movseg ARGUMENTS` with the fake segmenter in a subprocess."""
    return subprocess.Popen(
        [sys.executable, "-m", "tests.fakes", *arguments],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        cwd=PROJECT_ROOT,
        env=os.environ | (env or {}),
    )


def wait_until(is_ready, process=None):
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not is_ready():
        assert process is None or process.poll() is None, "the process exited early"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def run_job(path, output, start=None, end=None, segmenter=None, **options):
    """Run a job with the fake segmenter, or with `segmenter`."""
    segmenter = segmenter or FakeSegmenter()
    job = SegmentationJob(path, output, FrameRange.parse(start, end), settings=segmenter.settings, **options)
    return job.run(lambda: segmenter)


def rerun_job(path, output, *names, view=UNCHANGED_VIEW, **options):
    """Run a job that must not load a model. `names` and `options` are those of ExportOptions."""
    job = SegmentationJob(
        path, output, FrameRange(), export_options=ExportOptions(names=names, **options), view=view
    )
    return job.run(lambda: pytest.fail("the model was loaded"))


def read_mask(path):
    return cv2.imread(path, cv2.IMREAD_GRAYSCALE) > 127


def paint_mask(path, slices, value=255):
    """Edit a mask as a user would, and return the file's new content."""
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    image[slices] = value
    cv2.imwrite(path, image)
    return path.read_bytes()


def read_backups(directory):
    """Return the content of each backed-up file by its original name."""
    files = read_output_files(directory / "movseg-backup")
    return {name.partition("/")[2]: content for name, content in files.items()}


class InterruptedSegmenter(FakeSegmenter):
    def __init__(self, frame_index, **options):
        super().__init__(**options)
        self.frame_index = frame_index

    def on_frame(self, frame):
        if frame.index >= self.frame_index:
            raise KeyboardInterrupt
