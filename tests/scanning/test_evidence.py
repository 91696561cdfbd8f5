from dataclasses import replace

from movseg.export.event_detection import FrameInterval
from movseg.scanning.evidence import EventEvidence
from movseg.scanning.observation import Observation
from movseg.scanning.results import ScanDetection, ScanEvent
from movseg.video.arrays import frames_from_arrays
from tests.scanning.helpers import BACKGROUND, START_TIME


def build_event(frame_contents):
    """Each frame is (area, [(category, confidence), ...])."""
    evidence = EventEvidence()
    (frame,) = frames_from_arrays([BACKGROUND])
    for index, (area, objects) in enumerate(frame_contents):
        detections = tuple(ScanDetection(index, *values, (0, 0, 0.5, 0.5)) for values in objects)
        evidence.add_observation(Observation(replace(frame, index=index), detections, area))
    return evidence.build_event(
        "clip", 1, FrameInterval(0, 0, 1, START_TIME), FrameInterval(9, 9, 10, START_TIME)
    )


def test_evidence_counts_the_most_objects_seen_at_once():
    event = build_event(
        [
            (10, [("vehicle", 0.9)]),
            (30, [("person", 0.5), ("person", 0.6)]),
            (20, [("person", 0.8)]),
            (5, [("person", 0.1)]),
        ]
    )
    assert event.counts == {"person": 2, "vehicle": 1}
    assert (event.peak_frame, event.peak_area, event.confidence) == (1, 30, 0.9)
    assert [detection.frame for detection in event.detections] == [0, 1, 1, 2]
    assert ScanEvent.from_record(event.to_record(), "clip") == event


def test_evidence_of_a_long_event_stays_small():
    event = build_event([(10, [("animal", 0.5)])] * 100)
    assert len(event.detections) == 1
    assert event.strip.shape == (2 * 213, 3 * 320, 3)
