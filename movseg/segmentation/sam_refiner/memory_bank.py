"""Selects the memories from which SAM segments an object region."""

from collections.abc import Iterable
from dataclasses import dataclass

from movseg.networks.runtime.base import DeviceArray
from movseg.networks.sam2.config import SAM_MEMORY_COUNT
from movseg.segmentation.sam_refiner.regions import BoxXywh, compute_box_distance

TEMPORAL_DISTANCE_PENALTY = 0.003
"""Subtracted from a memory's stability score for each frame of distance."""
MAX_SCORE_GAP = 0.25
"""A memory that scores this much below the best one lowers the accuracy."""


@dataclass(frozen=True, slots=True)
class MemoryEntry:
    """SAM's memory of one object region in one keyframe."""

    frame_index: int
    box_xywh: BoxXywh
    stability_score: float
    memory: DeviceArray


def select_memories(
    entries_by_frame: Iterable[list[MemoryEntry]], frame_index: int, box_xywh: BoxXywh
) -> list[DeviceArray]:
    """Return the best memories for the region in `box_xywh`. Its own frame's would repeat its errors."""

    def score_entry(entry: MemoryEntry) -> float:
        return entry.stability_score - TEMPORAL_DISTANCE_PENALTY * abs(entry.frame_index - frame_index)

    nearest_entries = [
        min(entries, key=lambda entry: compute_box_distance(entry.box_xywh, box_xywh))
        for entries in entries_by_frame
        if entries and entries[0].frame_index != frame_index
    ]
    best_entries = sorted(nearest_entries, key=score_entry, reverse=True)[:SAM_MEMORY_COUNT]
    return [
        entry.memory
        for entry in best_entries
        if score_entry(entry) >= score_entry(best_entries[0]) - MAX_SCORE_GAP
    ]
