"""`megadetector.json`: MegaDetector's batch format 1.6, which Timelapse and AddaxAI read."""

import json
from collections.abc import Generator, Iterable
from typing import Any

from movseg._version import __version__
from movseg.errors import MovsegError
from movseg.scanning.clip_result import ScannedInput, ScanResult
from movseg.scanning.results import ScanDetection

MEGADETECTOR_FILE_NAME = "megadetector.json"
CATEGORY_IDS = {"animal": "1", "person": "2", "vehicle": "3"}
TYPICAL_THRESHOLD = 0.2
"""The readers treat an image without a detection of this confidence as empty."""
LOW_CONFIDENCE = 0.25
"""The lowest confidence that is written, and that of category `other`, which becomes an animal."""
FAILED_FRAME_RATE = -1.0


def format_megadetector_json(scanned_inputs: Iterable[ScannedInput]) -> str:
    """Return the document. An undecided still or video is a failure, so that no reader takes it for empty."""
    document = {
        "info": {
            "format_version": "1.6",
            "detector": f"movseg {__version__}",
            "detector_metadata": {
                "typical_detection_threshold": TYPICAL_THRESHOLD,
                "conservative_detection_threshold": TYPICAL_THRESHOLD,
            },
        },
        "detection_categories": {category_id: name for name, category_id in CATEGORY_IDS.items()},
        "images": [image for scanned_input in scanned_inputs for image in _build_images(scanned_input)],
    }
    return json.dumps(document, indent=1) + "\n"


def _build_images(scanned_input: ScannedInput) -> Generator[dict[str, Any]]:
    result = scanned_input.result
    if isinstance(result, MovsegError):
        yield _build_failed_video(scanned_input.name, result.reason)
    elif not result.stills:
        yield _build_video(scanned_input.name, result)
    else:
        for still in result.stills:
            name = scanned_input.get_still_name(still.file)
            if still.has_motion is None:
                yield {"file": name, "failure": still.undecided_reason, "detections": None}
            else:
                yield {"file": name, "detections": list(map(_build_detection, still.detections))}


def _build_video(name: str, result: ScanResult) -> dict[str, Any]:
    if result.undecided_reason:
        return _build_failed_video(name, result.undecided_reason)
    detections = [detection for event in result.events for detection in event.detections]
    return {
        "file": name,
        "frame_rate": result.frame_rate,
        "frames_processed": sorted({result.first_frame, *(detection.frame for detection in detections)}),
        "detections": [
            {**_build_detection(detection), "frame_number": detection.frame} for detection in detections
        ],
    }


def _build_failed_video(name: str, reason: str) -> dict[str, Any]:
    return {
        "file": name,
        "failure": reason,
        "frame_rate": FAILED_FRAME_RATE,
        "frames_processed": [],
        "detections": None,
    }


def _build_detection(detection: ScanDetection) -> dict[str, Any]:
    is_known = detection.category in CATEGORY_IDS
    return {
        "category": CATEGORY_IDS[detection.category if is_known else "animal"],
        "conf": max(detection.confidence, LOW_CONFIDENCE) if is_known else LOW_CONFIDENCE,
        "bbox": list(detection.box),
    }
