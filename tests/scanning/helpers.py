"""Footage in which a white square is the only object, and results that need no footage."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

from PIL import ExifTags, Image

from movseg.scanning.clip_result import ScannedInput, ScanResult
from movseg.scanning.results import ScanDetection, ScanEvent
from tests.clips import make_texture, write_clip

FRAME_SIZE = (96, 64)
FRAME_RATE = 25
SQUARE_SIDE = 12
BACKGROUND = make_texture(FRAME_SIZE) // 2
START_TIME = datetime(2024, 5, 17, 6, 0, 0)


def draw_square(left=None, *, top=20, level=255, background=BACKGROUND):
    image = background.copy()
    if left is not None:
        image[top : top + SQUARE_SIDE, left : left + SQUARE_SIDE] = level
    return image


def render_passages(seconds, passages, frame_rate=FRAME_RATE):
    """Images in which the square moves during each (start, end) in seconds, and is absent otherwise."""
    return [
        draw_square(
            2 * index % 80 if any(start <= index / frame_rate < end for start, end in passages) else None
        )
        for index in range(round(seconds * frame_rate))
    ]


def write_passages(path, seconds, passages, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_clip(path, render_passages(seconds, passages), **options)


def write_still(path, image, seconds=None, utc_offset=None):
    """Save a JPEG that was taken `seconds` after START_TIME, or that has no capture time."""
    exif = Image.Exif()
    if seconds is not None:
        tags = exif.get_ifd(ExifTags.IFD.Exif)
        tags[ExifTags.Base.DateTimeOriginal] = f"{START_TIME + timedelta(seconds=seconds):%Y:%m:%d %H:%M:%S}"
        if utc_offset:
            tags[ExifTags.Base.OffsetTimeOriginal] = utc_offset
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=95, exif=exif)
    return path


def write_card(directory):
    """An empty burst, a burst whose last still lacks the square, and a lone still."""
    for index, (seconds, left) in enumerate(
        [(0, None), (1, None), (600, 10), (601, 50), (602, None), (4000, 30)]
    ):
        write_still(directory / f"IMG_{index}.JPG", draw_square(left), seconds)
    return directory


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def make_event(event_id=1, start_seconds=1.0, category="person", confidence=0.9, **values):
    first_frame = round(FRAME_RATE * start_seconds)
    defaults = {
        "path": Path("clip.mp4"),
        "end_seconds": start_seconds + 1,
        "last_frame": first_frame + FRAME_RATE - 1,
        "capture_start": None,
        "capture_end": None,
        "peak_frame": first_frame,
        "peak_area": 144,
        "counts": {category: 1},
        "detections": (ScanDetection(first_frame, category, confidence, (0.25, 0.5, 0.125, 0.25)),),
    }
    return ScanEvent(id=event_id, start_seconds=start_seconds, first_frame=first_frame, **defaults | values)


def make_scanned_input(name, events=(), root=Path("/footage"), output_root=Path("/results"), **values):
    defaults = {
        "frame_count": 250,
        "decode_errors": [],
        "was_already_complete": False,
        "input_fingerprint": "0" * 64,
        "frame_rate": float(FRAME_RATE),
        "capture_time": None,
        "first_frame": 0,
        "end_seconds": max([10.0, *(event.end_seconds for event in events)]),
        "stills": [],
    }
    result = ScanResult(
        input_path=root / name, output_directory=output_root / name, events=list(events), **defaults | values
    )
    return ScannedInput(name, root / name, result)
