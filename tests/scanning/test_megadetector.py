import json
from pathlib import Path

from movseg.errors import InputError
from movseg.scanning.clip_result import ScannedInput
from movseg.scanning.megadetector import format_megadetector_json
from tests.scanning.helpers import make_event, make_scanned_input

FAILED_VIDEO = {"frame_rate": -1, "frames_processed": [], "detections": None}


def export_images(*scanned_inputs):
    return json.loads(format_megadetector_json(scanned_inputs))["images"]


def test_document_declares_the_format_and_categories_as_strings():
    document = json.loads(format_megadetector_json([]))
    assert document["info"]["format_version"] == "1.6"
    assert document["detection_categories"] == {"1": "animal", "2": "person", "3": "vehicle"}


def test_video_has_frame_numbers_and_a_rate():
    detection = {"category": "2", "conf": 0.9, "bbox": [0.25, 0.5, 0.125, 0.25], "frame_number": 25}
    assert export_images(make_scanned_input("gate/a.mp4", [make_event()])) == [
        {"file": "gate/a.mp4", "frame_rate": 25, "frames_processed": [0, 25], "detections": [detection]}
    ]


def test_no_moving_object_falls_below_the_typical_threshold():
    events = [make_event(1, 1, "other", 0.99), make_event(2, 3, "vehicle", 0.0)]
    (image,) = export_images(make_scanned_input("a.mp4", events))
    assert [(item["category"], item["conf"]) for item in image["detections"]] == [("1", 0.25), ("3", 0.25)]


def test_only_a_complete_video_is_empty():
    images = export_images(
        make_scanned_input("empty.mp4"),
        make_scanned_input("damaged.mp4", decode_errors=["truncated"]),
        make_scanned_input("short.mp4", frame_count=1),
        ScannedInput("bad.mp4", Path("bad.mp4"), InputError("not a video")),
    )
    assert images == [
        {"file": "empty.mp4", "frame_rate": 25, "frames_processed": [0], "detections": []},
        {"file": "damaged.mp4", "failure": "truncated", **FAILED_VIDEO},
        {"file": "short.mp4", "failure": "a single frame shows no motion", **FAILED_VIDEO},
        {"file": "bad.mp4", "failure": "not a video", **FAILED_VIDEO},
    ]
