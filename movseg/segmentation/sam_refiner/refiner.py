"""Refines a video with SAM.

The most stable frame of each chunk is a keyframe: it prompts SAM, and becomes a memory for nearby chunks.
The frames between two keyframes are refined in bisection order, so that each has two refined neighbors.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from movseg.concurrency import QUEUED_TASKS_PER_MAP, WorkerPool
from movseg.networks.runtime.base import Runtime
from movseg.profiling import profile_section
from movseg.segmentation.base import FramePrediction
from movseg.segmentation.masks import group_duplicate_predictions, replace_logits
from movseg.segmentation.sam_refiner.frame_refinement import FrameRefinement, RefinedFrame
from movseg.segmentation.sam_refiner.interpolation import iter_bisections
from movseg.segmentation.sam_refiner.memory_bank import MemoryEntry
from movseg.segmentation.sam_refiner.predictor import load_sam_runtime
from movseg.segmentation.sam_refiner.regions import compute_stability_score

CHUNK_FRAME_COUNT = 8
"""Chunks start at multiples of this frame index, and at shot boundaries."""
CONTEXT_CHUNK_COUNT = 4
"""A frame uses the memories of this many chunks in each direction."""
CONTEXT_FRAME_COUNT = (CONTEXT_CHUNK_COUNT + 2) * CHUNK_FRAME_COUNT
"""A frame also depends on the previous chunk's keyframe, and so on the memories that this one uses."""


@dataclass(slots=True)
class GroupTask:
    """A prediction and its duplicates.

    Attributes:
        entries_by_frame: The memory entries of each nearby chunk of the shot.
        keyframe: The result, if the group is a keyframe and has been refined.
    """

    predictions: list[FramePrediction]
    refinement: FrameRefinement
    entries_by_frame: Sequence[list[MemoryEntry]] = ()
    keyframe: RefinedFrame | None = None


@dataclass(slots=True)
class FrameChunk:
    """Consecutive groups of one shot, and the memory entries of the one at `keyframe_index`."""

    shot_index: int
    tasks: list[GroupTask]
    keyframe_index: int = 0
    memory_entries: list[MemoryEntry] = field(default_factory=list)


class SamRefiner:
    """The Refiner for `--refine sam`. `runtime` provides SAM's modules."""

    context_frame_count = CONTEXT_FRAME_COUNT

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def refine_frame(self, logits: np.ndarray, image: np.ndarray) -> np.ndarray:
        return FrameRefinement(self._runtime, logits, image).refine_regions().logits

    def refine_sequence(
        self, predictions: Iterable[FramePrediction], pool: WorkerPool
    ) -> Iterator[FramePrediction]:
        # Each task holds about a chunk of frames, and the three maps together keep the workers busy.
        max_pending = pool.get_max_pending() - QUEUED_TASKS_PER_MAP + 1
        chunks = pool.map_items(_encode_keyframe, self._split_into_chunks(predictions), max_pending)
        chunks = pool.map_items(_refine_keyframe, _attach_context(chunks), max_pending)
        return chain.from_iterable(pool.map_items(_refine_interval, _split_at_keyframes(chunks), max_pending))

    def _split_into_chunks(self, predictions: Iterable[FramePrediction]) -> Generator[FrameChunk]:
        shot_index = 0
        chunk: list[FramePrediction] = []
        for prediction in predictions:
            chunk_index = prediction.frame.index // CHUNK_FRAME_COUNT
            if chunk and (
                prediction.is_shot_start or chunk_index != chunk[0].frame.index // CHUNK_FRAME_COUNT
            ):
                yield self._build_chunk(shot_index, chunk)
                chunk = []
            shot_index += prediction.is_shot_start
            # Each chunk has its own context, so its first frame cannot reuse the previous frame's result.
            chunk.append(prediction if chunk else replace(prediction, is_duplicate=False))
        if chunk:
            yield self._build_chunk(shot_index, chunk)

    def _build_chunk(self, shot_index: int, predictions: list[FramePrediction]) -> FrameChunk:
        tasks = []
        for group in group_duplicate_predictions(predictions):
            frame = group[0].frame
            tasks.append(
                GroupTask(group, FrameRefinement(self._runtime, group[0].logits, frame.image, frame.index))
            )
        return FrameChunk(shot_index, tasks)


def load_sam_refiner(device: str, backbone_directory: Path | None) -> SamRefiner:
    """Load SAM on `device`, from `backbone_directory` or else from the hub."""
    return SamRefiner(load_sam_runtime(device, backbone_directory))


@profile_section("edges")
def _encode_keyframe(chunk: FrameChunk) -> FrameChunk:
    index = int(np.argmax([compute_stability_score(task.predictions[0].logits) for task in chunk.tasks]))
    return replace(
        chunk, keyframe_index=index, memory_entries=chunk.tasks[index].refinement.encode_memory_entries()
    )


def _attach_context(chunks: Iterable[FrameChunk]) -> Generator[FrameChunk]:
    """Give each group the memory entries within CONTEXT_CHUNK_COUNT chunks and within its shot."""
    padding = [FrameChunk(shot_index=-1, tasks=[])] * CONTEXT_CHUNK_COUNT
    window = deque(padding * 2, maxlen=2 * CONTEXT_CHUNK_COUNT + 1)
    for newest_chunk in chain(chunks, padding):
        window.append(newest_chunk)
        center_chunk = window[CONTEXT_CHUNK_COUNT]
        entries = [chunk.memory_entries for chunk in window if chunk.shot_index == center_chunk.shot_index]
        for task in center_chunk.tasks:
            task.entries_by_frame = entries
        # Later chunks need only the memory entries, so the window releases the frames.
        window[CONTEXT_CHUNK_COUNT] = replace(center_chunk, tasks=[])
        if center_chunk.tasks:
            yield center_chunk


@profile_section("edges")
def _refine_keyframe(chunk: FrameChunk) -> FrameChunk:
    task = chunk.tasks[chunk.keyframe_index]
    task.keyframe = task.refinement.refine_regions(task.entries_by_frame)
    return chunk


def _split_at_keyframes(
    chunks: Iterable[FrameChunk],
) -> Generator[tuple[RefinedFrame | None, list[GroupTask]]]:
    """Yield the groups up to each keyframe or end of a shot, with the shot's keyframe before them, if any."""
    previous_keyframe = None
    tasks: list[GroupTask] = []
    shot_index = 0
    for chunk in chunks:
        if chunk.shot_index != shot_index:
            if tasks:
                yield previous_keyframe, tasks
            previous_keyframe, tasks, shot_index = None, [], chunk.shot_index
        split_index = chunk.keyframe_index + 1
        yield previous_keyframe, tasks + chunk.tasks[:split_index]
        previous_keyframe, tasks = chunk.tasks[chunk.keyframe_index].keyframe, chunk.tasks[split_index:]
    if tasks:
        yield previous_keyframe, tasks


@profile_section("edges")
def _refine_interval(interval: tuple[RefinedFrame | None, list[GroupTask]]) -> list[FramePrediction]:
    previous_keyframe, tasks = interval
    first_index, last_index = -1 if previous_keyframe else 0, len(tasks) - 1
    frames = {-1: previous_keyframe} if previous_keyframe else {}
    for index in {first_index, last_index} - frames.keys():
        task = tasks[index]
        frames[index] = task.keyframe or task.refinement.refine_regions(task.entries_by_frame)
    for before, index, after in iter_bisections(first_index, last_index):
        task = tasks[index]
        frames[index] = task.refinement.refine_regions(task.entries_by_frame, (frames[before], frames[after]))
    groups = (replace_logits(task.predictions, frames[index].logits) for index, task in enumerate(tasks))
    return list(chain.from_iterable(groups))
