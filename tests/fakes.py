"""A fast fake VideoSegmenter. `python -m tests.fakes ARGS` runs `movseg ARGS` with it."""

import os
import sys
import threading
from contextlib import closing
from dataclasses import replace

import cv2

from movseg.concurrency import CpuLimiter, prefetch
from movseg.segmentation import factory
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.settings import Settings


class FakeSegmenter:
    """Segments the pixels that were white in any frame of the window so far, to expose a wrong resume."""

    device = "cpu"
    thread_count = 1
    weights_sha256 = "0" * 64

    def __init__(self, settings=None, *, window_size=4):
        settings = settings or Settings()
        self.settings = replace(settings, refine=settings.refine or "guided")
        self.cpu_limiter = CpuLimiter(self.thread_count)
        self.window_size = window_size
        self.seen_indices = []

    def run(self, frames):
        mask = None
        with closing(prefetch(frames, 2)) as prefetched_frames:
            for frame in prefetched_frames:
                self.seen_indices.append(frame.index)
                white_mask = cv2.resize(cv2.inRange(frame.image, (200,) * 3, (255,) * 3), frame.size) > 0
                is_window_start = mask is None or frame.index % self.window_size == 0
                mask = white_mask if is_window_start else mask | white_mask
                self.on_frame(frame)
                yield SegmentationResult(frame, mask.copy())

    def run_live(self, frames):
        for frame in frames:
            yield from self.run([frame])

    def get_resume_index(self, frame_index):
        return frame_index - frame_index % self.window_size

    def with_flow_directory(self, flow_directory):
        return type(self)(replace(self.settings, flow_from=flow_directory), window_size=self.window_size)

    def get_run_metadata(self):
        return {
            "settings": {"preset": self.settings.preset, "refine": self.settings.refine},
            "flow": self.settings.flow_config.compute_fingerprint(),
            "device": self.device,
            "weights_sha256": self.weights_sha256,
        }

    def on_frame(self, frame):
        """Print "blocked" and wait for a signal at the frame index in the variable BLOCK_AT_FRAME."""
        if os.environ.get("BLOCK_AT_FRAME") == str(frame.index):
            print("blocked", flush=True)
            threading.Event().wait(60)


if __name__ == "__main__":
    from movseg.cli.app import main

    factory.load_segmenter = FakeSegmenter
    sys.exit(main())
