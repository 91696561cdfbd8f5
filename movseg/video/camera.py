"""A local camera as a frame source. OpenCV reads it, because PyAV's wheel for Linux has no camera input."""

import time
from collections.abc import Generator
from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np

from movseg.errors import InputError
from movseg.video.arrays import frames_from_arrays
from movseg.video.decode_errors import DecodeErrorKind
from movseg.video.frame import Frame
from movseg.video.live_base import ARRIVAL_TIME_BASE, LiveClock, LiveSource
from movseg.video.timestamps import MAX_FRAME_RATE, TimestampNormalizer


class CameraSource(LiveSource):
    """Opens a camera by index or device path. On macOS, only the main thread can ask for permission."""

    def __init__(self, device: int | str) -> None:
        super().__init__(f"camera {device}" if isinstance(device, int) else device)
        backend = cv2.CAP_ANY if isinstance(device, int) else cv2.CAP_V4L2
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            self._capture = cv2.VideoCapture(device, backend)
        finally:
            cv2.utils.logging.setLogLevel(log_level)
        stated_rate = self._capture.get(cv2.CAP_PROP_FPS)
        if 1 <= stated_rate < MAX_FRAME_RATE:
            self.frame_rate = Fraction(stated_rate).limit_denominator(1001)

    def frames(self) -> Generator[Frame]:
        # A camera slows down in low light, whatever rate it states.
        normalizer = TimestampNormalizer(ARRIVAL_TIME_BASE, self.frame_rate)
        clock = LiveClock(self, normalizer, ARRIVAL_TIME_BASE)
        for frame in frames_from_arrays(self._capture_images()):
            self.size = frame.size
            timing = clock.normalize_timestamp(time.perf_counter_ns())
            yield replace(frame, **timing._asdict())
        if self.size == (0, 0):
            raise InputError("returns no image; it is absent, in use, or not permitted", path=self.location)
        self._error_log.record_error(DecodeErrorKind.CAMERA_STOPPED, 0)

    def _capture_images(self) -> Generator[np.ndarray]:
        try:
            while (image := self._capture.read()[1]) is not None:
                yield cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
