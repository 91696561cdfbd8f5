"""A fake segmenter with logits, a job runner, and videos with audio, for the export tests."""

import json
from contextlib import nullcontext
from fractions import Fraction

import av
import cv2
import numpy as np

from movseg.export.options import ExportOptions
from movseg.jobs.segment import SegmentationJob
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.masks import apply_threshold
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange
from tests.clips import write_image_directory
from tests.fakes import FakeSegmenter

FRAME_RATE = 25
SAMPLE_RATE = 44100
SAMPLES_PER_PACKET = 441


class BrightnessSegmenter(FakeSegmenter):
    """Segments white pixels with a soft edge. Raises KeyboardInterrupt at the frame `interrupt_index`."""

    def __init__(self, threshold=0.5, interrupt_index=None):
        super().__init__(Settings(refine="none", threshold=threshold))
        self.interrupt_index = interrupt_index

    def run(self, frames):
        for frame in frames:
            if frame.index == self.interrupt_index:
                raise KeyboardInterrupt
            self.seen_indices.append(frame.index)
            white_mask = (frame.image.min(-1) > 200).astype(np.float32)
            logits = 8 * cv2.GaussianBlur(white_mask, (5, 5), 1) - 4
            yield from apply_threshold(self.settings.threshold, [FramePrediction(frame, logits)])


class PlainDirectory:
    """An OutputSink without a report or atomic renames."""

    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)

    def has_file(self, name):
        return (self.path / name).exists()

    def create_file(self, name, *, in_place=False):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return nullcontext(self.path / name)

    def write_bytes(self, name, data):
        with self.create_file(name) as path:
            path.write_bytes(data)


def run_export(
    input_path,
    output_directory,
    names,
    *,
    start=0,
    end=None,
    segmenter=None,
    overwrite=False,
    on_progress=lambda: None,
    **options,
):
    """Run a job with the space-separated export `names` and further ExportOptions."""
    segmenter = segmenter or BrightnessSegmenter()
    job = SegmentationJob(
        input_path,
        output_directory,
        FrameRange(start, end),
        settings=segmenter.settings,
        export_options=ExportOptions(names=tuple(names.split()), **options),
        overwrite=overwrite,
    )
    return job.run(lambda: segmenter, on_progress)


def read_gray_image(path):
    return cv2.imread(path, cv2.IMREAD_GRAYSCALE)


def read_reported_files(directory):
    return json.loads((directory / "report.json").read_text())["files"]


def write_diverging_objects(directory):
    """Write 4 frames in which a 16×12 object moves right, a 10×10 one moves left, and a 4×4 one is static."""
    images = np.zeros((4, 48, 64, 3), np.uint8)
    for index, image in enumerate(images):
        image[4:16, 20 + 2 * index : 36 + 2 * index] = 255
        image[30:40, 20 - 2 * index : 30 - 2 * index] = 255
        image[40:44, 56:60] = 255
    return write_image_directory(directory, images, [f"shot {index}.png" for index in range(4)])


def write_video_with_audio(
    path,
    images,
    beep_seconds,
    *,
    codec="aac",
    layout="mono",
    start_seconds=0,
    audio_delay_seconds=0,
    audio_gap_seconds=(0, 0),
):
    """Write a video whose timestamps begin at `start_seconds`, with audio that is silent but for a beep."""
    with av.open(f"file:{path}", "w") as container:
        container.metadata.update(title="private title", location="+48.85+002.35/")
        video = container.add_stream("libx264", rate=FRAME_RATE, options={"preset": "ultrafast", "crf": "12"})
        video.cctx.height, video.cctx.width = images[0].shape[:2]
        audio = container.add_stream(codec, rate=SAMPLE_RATE, layout=layout)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = FRAME_RATE * start_seconds + index
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(video.encode(frame))

        end_sample = len(images) * SAMPLE_RATE // FRAME_RATE
        times = np.arange(round(audio_delay_seconds * SAMPLE_RATE), end_sample) / SAMPLE_RATE
        waveform = 0.5 * np.sin(2000 * np.pi * times) * (np.abs(times - beep_seconds - 0.02) < 0.02)
        for offset in range(0, len(times), SAMPLES_PER_PACKET):
            if audio_gap_seconds[0] <= times[offset] < audio_gap_seconds[1]:
                continue
            samples = waveform[offset : offset + SAMPLES_PER_PACKET].astype(np.float32)
            channels = np.tile(samples, (audio.cctx.channels, 1))
            audio_frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
            audio_frame.sample_rate = SAMPLE_RATE
            audio_frame.time_base = Fraction(1, SAMPLE_RATE)
            audio_frame.pts = round((start_seconds + times[offset]) * SAMPLE_RATE)
            container.mux(audio.encode(audio_frame))
        container.mux([*video.encode(), *audio.encode()])
    return path


def measure_audio_timing(path):
    """Return the start of the beep and the end of the audio, in seconds from the first video frame."""
    with av.open(f"file:{path}") as container:
        video_start_seconds = next(container.decode(video=0)).time
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(audio=0))
    resampler = av.AudioResampler("fltp", "mono")
    waveform = np.concatenate(
        [mono.to_ndarray()[0] for frame in frames for mono in resampler.resample(frame)]
    )
    start_seconds = frames[0].time - video_start_seconds
    sample_rate = frames[0].sample_rate
    beep_offset = np.argmax(np.abs(waveform) > 0.2)
    return start_seconds + beep_offset / sample_rate, start_seconds + len(waveform) / sample_rate
