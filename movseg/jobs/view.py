"""Applies `--include`, `--exclude`, `--keep` and `--drop` to the stored masks, reversibly."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from movseg.correction import clicks as click_options
from movseg.correction.clicks import Click
from movseg.errors import UsageError
from movseg.jobs.mask_store import MaskStore
from movseg.segmentation.base import SegmentationResult
from movseg.storage.hashing import hash_config
from movseg.tracking.base import TrackedFrame
from movseg.tracking.selection import TrackFilter, TrackSelection
from movseg.tracking.tracker import Tracker

ResultCorrector = Callable[[SegmentationResult], SegmentationResult]


@dataclass(frozen=True)
class MaskView:
    """What the masks show instead of the model's output. It is false if they show exactly that."""

    track_filter: TrackFilter = field(default_factory=TrackFilter)
    clicks: tuple[Click, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.track_filter or self.clicks)

    def to_report_entries(self) -> dict[str, Any]:
        return {**self.track_filter.to_report_entries(), **click_options.to_report_entries(self.clicks)}

    def hash_options(self, min_area: int) -> str:
        """Identify the view, in which ids depend on `min_area`. It is empty for a false view."""
        return hash_config((self.to_report_entries(), self.track_filter and min_area)) if self else ""


@dataclass(frozen=True, kw_only=True)
class StoredSelection(TrackSelection):
    """Selects what the stored masks show, so that an edit made after filtering reaches the exports."""

    store: MaskStore

    def filter_frame(self, tracked_frame: TrackedFrame) -> TrackedFrame:
        mask = self.store.load_mask(tracked_frame.frame)
        if mask is None:
            return super().filter_frame(tracked_frame)
        tracked_frame = TrackSelection(TrackFilter(), self.summaries).filter_frame(tracked_frame)
        objects = [
            item for item in tracked_frame.objects if mask[item.blob.slices][item.blob.mask].mean() > 0.5
        ]
        return TrackedFrame(replace(tracked_frame.result, mask=mask), objects)


def resolve_selection(
    results: Iterable[SegmentationResult], track_filter: TrackFilter, min_area: int
) -> TrackSelection:
    """Track a whole clip, so that the filter sees each track's final category.

    Raises:
        UsageError: If the filter names an unknown id, or a category although the masks have none.
    """
    tracker = Tracker(min_area)
    has_categories = False
    for tracked_frame in tracker.track_results(results):
        has_categories = has_categories or tracked_frame.result.instances is not None
    if track_filter.has_categories and tracker.summaries and not has_categories:
        raise UsageError(
            "--keep and --drop got a category, but these masks come from a model without categories; "
            "pass ids, or --overwrite to compute them with the packaged weights"
        )
    try:
        return track_filter.resolve_selection(tracker.summaries)
    except ValueError as error:
        raise UsageError(str(error)) from error


def correct_unedited_pixels(
    store: MaskStore, correct_result: ResultCorrector, result: SegmentationResult
) -> SegmentationResult:
    """Apply `correct_result` to an unfiltered result, except where the user has edited its mask."""
    corrected = correct_result(result)
    if corrected is result or (edited_pixels := store.load_edited_pixels(result.frame)) is None:
        return corrected
    return replace(corrected, mask=np.where(edited_pixels, result.mask, corrected.mask))


def apply_view(
    store: MaskStore,
    unfiltered_results: Iterable[SegmentationResult],
    correct_result: ResultCorrector,
    selection: TrackSelection | None,
    min_area: int,
    *,
    has_clicks: bool,
) -> None:
    """Rewrite the masks that the clicks or the selection change, or that an earlier view changed."""
    unfiltered_masks: deque[np.ndarray] = deque()  # The tracker delays its output by a few frames.

    def iter_corrected_results() -> Generator[SegmentationResult]:
        for result in unfiltered_results:
            unfiltered_masks.append(result.mask)
            yield correct_result(result)

    results = iter_corrected_results()
    for tracked_frame in (
        Tracker(min_area).track_results(results) if selection else map(TrackedFrame, results)
    ):
        filtered_frame = selection.filter_frame(tracked_frame) if selection else tracked_frame
        masks = unfiltered_masks.popleft(), tracked_frame.mask, filtered_frame.mask
        store.save_stages(tracked_frame.frame, *masks, has_clicks=has_clicks)
