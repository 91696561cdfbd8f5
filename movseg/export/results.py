"""The results that `movseg.segment` yields: the in-memory counterpart of the exports."""

import math
import pickle
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from tempfile import TemporaryFile

import cv2
import numpy as np

from movseg.export.options import get_default_min_area
from movseg.image.transforms import resize_image
from movseg.matting.estimator import MatteEstimator
from movseg.matting.foreground import render_cutout
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.masks import logits_to_probabilities
from movseg.tracking.base import TrackedFrame, TrackedObject
from movseg.tracking.selection import TrackFilter
from movseg.tracking.tracker import Tracker
from movseg.video.base import FileSource
from movseg.video.frame import Frame


@dataclass(frozen=True, slots=True, kw_only=True)
class FrameResult(SegmentationResult):
    """A frame's mask, with what was requested in addition.

    Attributes:
        threshold: The probability at the mask's boundary.
        objects: The tracked objects, sorted by id. None unless they were requested.
        cutout: (H, W, 4) uint8 RGBA with straight alpha. None unless mattes were requested.
    """

    threshold: float
    objects: list[TrackedObject] | None = None
    cutout: np.ndarray | None = field(default=None, repr=False)

    @property
    def alpha(self) -> np.ndarray | None:
        """The (H, W) uint8 alpha channel of `cutout`."""
        return None if self.cutout is None else self.cutout[..., 3]

    @property
    def probabilities(self) -> np.ndarray:
        """A new (H, W) float32 array of foreground probabilities, >= `threshold` exactly on the mask.

        They are 0 and 1 in a frame whose mask was selected or corrected.
        """
        if self.logits is None:
            return self.mask.astype(np.float32)
        threshold = np.float32(self.threshold)
        logits = cv2.resize(self.logits, self.frame.size) + math.log(threshold / (1 - threshold))
        probabilities = logits_to_probabilities(logits)
        # The mask is upsampled from quantized logits, so its boundary can differ by a rounding error.
        below_threshold = np.nextafter(threshold, np.float32(0))
        return np.where(
            self.mask, np.maximum(probabilities, threshold), np.minimum(probabilities, below_threshold)
        )


@dataclass(frozen=True, kw_only=True)
class ResultOptions:
    """What to add to each result. See `movseg.segment`.

    Attributes:
        is_live: Whether no result may be delayed.
        is_finite: Whether the video can be tracked to its end before the first result is yielded.
    """

    threshold: float
    has_objects: bool
    has_mattes: bool
    min_area: int | None
    track_filter: TrackFilter
    is_live: bool
    is_finite: bool


def build_frame_results(
    results: Generator[SegmentationResult], options: ResultOptions, source: FileSource | None
) -> Generator[FrameResult]:
    """Track, select and matte `results` as `options` require. `source` is their input, if it is a file."""
    with ExitStack() as stack:
        stack.enter_context(closing(results))
        tracked_frames: Iterable[TrackedFrame] = map(TrackedFrame, results)
        if options.has_objects or options.track_filter:
            tracked_frames = stack.enter_context(closing(_track_and_select(results, options, source)))
        render_result = stack.enter_context(_open_cutout_renderer(source)) if options.has_mattes else None
        for tracked_frame in tracked_frames:
            result = tracked_frame.result
            yield FrameResult(
                **{item.name: getattr(result, item.name) for item in fields(SegmentationResult)},
                threshold=options.threshold,
                objects=list(tracked_frame.objects) if options.has_objects else None,
                cutout=render_result(result) if render_result else None,
            )


@contextmanager
def _open_cutout_renderer(source: FileSource | None) -> Generator[Callable[[SegmentationResult], np.ndarray]]:
    """Yield a function from each result, in order, to its RGBA image at `frame.size`."""
    estimator = MatteEstimator()
    full_size_frames: Iterator[Frame] | None = None

    def render_result(result: SegmentationResult) -> np.ndarray:
        nonlocal full_size_frames
        image, size = result.frame.image, result.frame.size
        if source and image.shape[1::-1] != size:
            if full_size_frames is None:
                full_size_frames = stack.enter_context(
                    closing(source.frames(start_index=result.index, full_size=True))
                )
            image = next(full_size_frames).image
        image = resize_image(image, size)
        return render_cutout(image, estimator.estimate_matte(image, result.mask))

    with ExitStack() as stack:
        yield render_result


def _track_and_select(
    results: Iterator[SegmentationResult], options: ResultOptions, source: FileSource | None
) -> Generator[TrackedFrame]:
    first_result = next(results)
    min_area = options.min_area or get_default_min_area(first_result.frame.size)
    tracker = Tracker(min_area, look_ahead=not options.is_live)
    tracked_frames = tracker.track_results(chain([first_result], results))
    if not options.track_filter:
        yield from tracked_frames
    elif not options.is_finite:
        yield from map(options.track_filter.select_online().filter_frame, tracked_frames)
    else:
        with closing(_defer_frames(tracked_frames, source)) as deferred_frames:
            first_frame = next(deferred_frames)
            selection = options.track_filter.resolve_selection(tracker.summaries)
            yield from map(selection.filter_frame, chain([first_frame], deferred_frames))


def _defer_frames(
    tracked_frames: Iterable[TrackedFrame], source: FileSource | None
) -> Generator[TrackedFrame]:
    """Yield `tracked_frames` only after the last has been read. A file's images are decoded again."""
    frame_count = 0
    with TemporaryFile() as spool:
        for tracked_frame in tracked_frames:
            record = _replace_image(tracked_frame, np.empty(0)) if source else tracked_frame
            pickle.dump(zlib.compress(pickle.dumps(record), level=1), spool)
            frame_count += 1
        spool.seek(0)
        records = (pickle.loads(zlib.decompress(pickle.load(spool))) for _ in range(frame_count))
        if not source:
            yield from records
            return
        with closing(source.frames(start_index=tracked_frame.frame.index + 1 - frame_count)) as frames:
            for record, frame in zip(records, frames, strict=False):
                yield _replace_image(record, frame.image)


def _replace_image(tracked_frame: TrackedFrame, image: np.ndarray) -> TrackedFrame:
    frame = replace(tracked_frame.frame, image=image)
    return replace(tracked_frame, result=replace(tracked_frame.result, frame=frame))
