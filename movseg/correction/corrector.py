"""Validates clicks against a clip, and tracks each clicked object once."""

import logging
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from movseg._version import __version__
from movseg.concurrency import CpuLimiter, WorkerPool, get_cpu_count
from movseg.correction.clicks import Click
from movseg.correction.propagation import MaskPropagator, ObjectState
from movseg.correction.shots import find_shot, iter_frames
from movseg.correction.tracks import Correction, CorrectionSet, ObjectTrack
from movseg.errors import InputError
from movseg.image.listing import list_image_files
from movseg.image.transforms import format_size
from movseg.networks.runtime.base import Runtime
from movseg.networks.runtime.factory import select_device
from movseg.progress import ProgressFactory, ignore_progress
from movseg.segmentation.sam_refiner import predictor
from movseg.segmentation.settings import Settings
from movseg.storage.hashing import compute_input_fingerprint, hash_config
from movseg.video.frame_range import FrameRange, FrameRangeReader, filter_frames

CACHE_KEY_LENGTH = 24

logger = logging.getLogger(__name__)


class Corrector:
    """Turns `clicks` on the frames of `reader` into corrections. The constructor decodes only those frames.

    Raises:
        InputError: If a click is outside the frame or the range.
    """

    def __init__(self, clicks: Sequence[Click], reader: FrameRangeReader) -> None:
        self._reader = reader
        self._located_clicks = [(click, _find_clicked_frame(click, reader)) for click in clicks]

    @contextmanager
    def track_objects(
        self,
        settings: Settings,
        cache_directory: Path | None = None,
        track_progress: ProgressFactory = ignore_progress,
    ) -> Generator[CorrectionSet]:
        """Track the objects that are not cached, and yield the corrections, which are valid in the block.

        Args:
            settings: Only `device`, `threads` and `backbone` apply.
            cache_directory: Keeps the tracks for later calls. None uses a temporary directory.
            track_progress: Entered for each object that is tracked.

        Raises:
            SetupError: If SAM or the device is needed and unavailable.
        """
        with ExitStack() as stack:
            if not self._located_clicks:
                yield CorrectionSet([])
                return
            source = self._reader.source
            fingerprint = cache_directory and compute_input_fingerprint(source.path, list_image_files)
            clip_key = __version__, fingerprint, str(source.frame_rate), str(self._reader.frame_range)
            directory = cache_directory or Path(stack.enter_context(TemporaryDirectory(prefix="movseg-")))
            tracks = [
                ObjectTrack(
                    directory
                    / hash_config((clip_key, frame_index, click.action, click.x, click.y), CACHE_KEY_LENGTH)
                )
                for click, frame_index in self._located_clicks
            ]
            self._write_missing_tracks(tracks, settings, track_progress)
            yield CorrectionSet(map(self._build_correction, self._located_clicks, tracks))

    def _write_missing_tracks(
        self, tracks: Sequence[ObjectTrack], settings: Settings, track_progress: ProgressFactory
    ) -> None:
        runtime = None
        shot = range(0)
        for (click, frame_index), track in zip(self._located_clicks, tracks, strict=True):
            if track.directory.exists():
                continue
            runtime = runtime or predictor.load_sam_runtime(select_device(settings.device), settings.backbone)
            if frame_index not in shot:
                shot = find_shot(self._reader, frame_index)
            with (
                track.write_atomically() as partial_track,
                track_progress(str(click), len(shot)) as on_progress,
                closing(WorkerPool(CpuLimiter(settings.threads or get_cpu_count()))) as pool,
            ):
                for state in self._propagate_click(runtime, click, frame_index, shot, pool):
                    partial_track.write_logits(state.frame.index, state.logits)
                    on_progress()

    def _propagate_click(
        self, runtime: Runtime, click: Click, frame_index: int, shot: range, pool: WorkerPool
    ) -> Generator[ObjectState]:
        """Yield the object's state in each frame of `shot`. Both directions are tracked concurrently."""
        (frame,) = iter_frames(self._reader, range(frame_index, frame_index + 1))
        x, y = np.add((click.x, click.y), 0.5) * frame.image.shape[1::-1] / frame.size
        propagator = MaskPropagator(runtime, frame, (int(x), int(y)), click.action)
        yield propagator.initial_state
        directions = []
        for indices in range(frame_index + 1, shot.stop), range(frame_index - 1, shot.start - 1, -1):
            intervals = propagator.track_keyframes(iter_frames(self._reader, indices))
            directions.append(pool.prefetch_items(pool.cpu_limiter.limit_iterator(intervals), max_pending=2))
        interleaved_intervals = filter(None, chain.from_iterable(zip_longest(*directions)))
        for states in pool.map_items(propagator.fill_interval, interleaved_intervals):
            yield from states

    def _build_correction(self, located_click: tuple[Click, int], track: ObjectTrack) -> Correction:
        click, frame_index = located_click
        source = self._reader.source
        mask = track.read_mask(frame_index, source.size)
        if mask is None:
            logger.warning("%s: %s: no object was found at this point", source.location, click)
        return Correction(click.action, track, 0 if mask is None else int(np.count_nonzero(mask)))


def _find_clicked_frame(click: Click, reader: FrameRangeReader) -> int:
    """Return the index of the frame that `--start` would select for the click's position."""
    source, frame_range = reader.source, reader.frame_range
    width, height = source.size
    if not (0 <= click.x < width and 0 <= click.y < height):
        raise InputError(
            f"{click} is outside the frame of {format_size(source.size)}: X must be from 0 to {width - 1} "
            f"and Y from 0 to {height - 1}",
            path=source.location,
        )
    if isinstance(click.position, int):
        frames = source.frames(start_index=click.position)
    else:
        frames = source.frames(start_seconds=click.position)
    with closing(filter_frames(frames, FrameRange(click.position))) as frames:
        frame = next(frames, None)
    if frame is None:
        raise InputError(f"{click} is after the last frame", path=source.location)
    if frame.index < reader.first_frame.index or frame_range.is_end_reached(frame.index, frame.time_seconds):
        raise InputError(f"{click} is outside the range from {frame_range}", path=source.location)
    return frame.index
