"""Selects tracks by id or category. Importing this module does not import NumPy."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from movseg.categories import CATEGORIES, CategoryName

if TYPE_CHECKING:
    from movseg.tracking.base import TrackedFrame, TrackedObject
    from movseg.tracking.summary import TrackSummary

SelectorList = str | int | Iterable[str | int] | None
"""Ids and categories: one, several in a string with commas, or an iterable of those."""

MAX_LISTED_ID_COUNT = 50


@dataclass(frozen=True)
class TrackFilter:
    """Accepts a track that `keep` names, or any if `keep` is empty, unless `drop` names it."""

    keep: tuple[int | str, ...] = ()
    drop: tuple[int | str, ...] = ()

    @classmethod
    def parse(cls, keep: SelectorList = None, drop: SelectorList = None) -> Self:
        """Raise ValueError for an item that is neither an id nor a category."""
        return cls(_parse_selectors("keep", keep), _parse_selectors("drop", drop))

    def __bool__(self) -> bool:
        return bool(self.keep or self.drop)

    @property
    def has_categories(self) -> bool:
        return any(isinstance(selector, str) for selector in self.keep + self.drop)

    def to_report_entries(self) -> dict[str, Any]:
        return {"keep": list(self.keep), "drop": list(self.drop)}

    def accepts_track(self, track_id: int, category: CategoryName) -> bool:
        is_kept = not self.keep or track_id in self.keep or category in self.keep
        return is_kept and track_id not in self.drop and category not in self.drop

    def resolve_selection(self, summaries: Mapping[int, TrackSummary]) -> TrackSelection:
        """Select by the final categories of a video's tracks. Raise ValueError for an id that it lacks."""
        for name, selectors in (("keep", self.keep), ("drop", self.drop)):
            for selector in selectors:
                if isinstance(selector, int) and selector not in summaries:
                    raise ValueError(f"{name}: no track has the id {selector}; {_describe_tracks(summaries)}")
        return TrackSelection(self, summaries)

    def select_online(self) -> TrackSelection:
        """Select by each track's category so far, for a video that cannot be tracked in advance."""
        return TrackSelection(self)


@dataclass(frozen=True)
class TrackSelection:
    """A filter, and the final summaries of the tracks if they are known."""

    track_filter: TrackFilter
    summaries: Mapping[int, TrackSummary] = field(default_factory=dict)

    def filter_frame(self, tracked_frame: TrackedFrame) -> TrackedFrame:
        """Remove the rejected objects and their pixels. With `keep`, pixels of no object go too."""
        all_objects = [*tracked_frame.objects, *tracked_frame.small_objects]
        result = tracked_frame.result
        has_keep_list = bool(self.track_filter.keep)
        mask = result.mask & (not has_keep_list)
        for item in all_objects:
            mask[item.blob.slices][item.blob.mask] = self._accepts_object(item)
        if (mask != result.mask).any():
            result = replace(result, mask=mask, logits=None)
        return replace(
            tracked_frame,
            result=result,
            objects=self._filter_objects(tracked_frame.objects),
            small_objects=self._filter_objects(tracked_frame.small_objects),
        )

    def _filter_objects(self, objects: Iterable[TrackedObject]) -> list[TrackedObject]:
        final_objects = [self._apply_final_category(item) for item in objects]
        return [item for item in final_objects if self._accepts_object(item)]

    def _accepts_object(self, item: TrackedObject) -> bool:
        return self.track_filter.accepts_track(item.id, self.summaries.get(item.id, item).category)

    def _apply_final_category(self, item: TrackedObject) -> TrackedObject:
        summary = self.summaries.get(item.id, item)
        return replace(item, category=summary.category, confidence=summary.confidence)


def _parse_selectors(name: str, value: SelectorList) -> tuple[int | str, ...]:
    """Return the sorted ids, followed by the categories, without duplicates."""
    if value is None:
        return ()
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    words = {word for item in items for word in re.split(r"\s*,\s*", str(item).strip().lower())}
    for word in sorted(words):
        if word not in CATEGORIES and not (word.isdecimal() and int(word) > 0):
            raise ValueError(
                f"{name} takes ids >= 1 and the categories {', '.join(CATEGORIES)}, got {word!r}"
            )
    track_ids = sorted({int(word) for word in words if word.isdecimal()})
    return (*track_ids, *(category for category in CATEGORIES if category in words))


def _describe_tracks(summaries: Mapping[int, TrackSummary]) -> str:
    if not summaries:
        return "the video has no tracks"
    descriptions = [f"{track_id} ({summaries[track_id].category})" for track_id in sorted(summaries)]
    if len(descriptions) > MAX_LISTED_ID_COUNT:
        descriptions[MAX_LISTED_ID_COUNT - 1 : -1] = ["..."]
    return f"the ids are {', '.join(descriptions)}"
