"""The CPU time of an export's encoders alone, which is a lower bound on the time that the export adds."""

import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image

from movseg.image.encoding import encode_jpeg, encode_png
from movseg.video.frame import DEFAULT_FRAME_RATE, Frame, format_frame_name
from movseg.video.writer import PRORES, open_video_writer

IMAGE_ENCODERS = {".png": encode_png, ".jpg": encode_jpeg}


def measure_encoder_cpu_seconds(paths: Iterable[Path]) -> float:
    """Return the CPU time of re-encoding the PNG, JPEG and ProRes files among `paths`, without decoding."""
    cpu_seconds = 0.0
    for path in paths:
        if path.suffix in IMAGE_ENCODERS:
            with Image.open(path) as image:
                pixels = np.array(image)  # A palette image stays one channel of indices.
            start_time = time.process_time()
            IMAGE_ENCODERS[path.suffix](pixels)
            cpu_seconds += time.process_time() - start_time
        elif path.suffix == f".{PRORES.muxer}":
            cpu_seconds += _time_prores_encoder(path)
    return cpu_seconds


def _time_prores_encoder(path: Path) -> float:
    # Decode everything first: the encoder's threads may run between calls, so only their total is known.
    with av.open(path) as container:
        images = [frame.to_ndarray(format="rgba") for frame in container.decode(video=0)]
    size = images[0].shape[1], images[0].shape[0]
    with TemporaryDirectory() as directory:
        start_time = time.process_time()
        with open_video_writer(Path(directory, path.name), size, DEFAULT_FRAME_RATE, PRORES) as writer:
            for index, image in enumerate(images):
                frame = Frame(index, format_frame_name(index), float(index / DEFAULT_FRAME_RATE), size, image)
                writer.write_frame(image, frame)
        return time.process_time() - start_time
