import numpy as np
import pytest

from movseg.segmentation.base import SegmentationResult
from movseg.tracking.base import TrackedFrame
from movseg.tracking.blobs import Blob
from movseg.tracking.selection import TrackFilter
from movseg.tracking.summary import TrackSummary
from tests.tracking.scenes import make_object

SUMMARIES = {
    track_id: TrackSummary(id=track_id, category=category, first_frame=0, start_seconds=0, entry_point=(0, 0))
    for track_id, category in [(1, "person"), (2, "vehicle"), (3, "person")]
}


def test_parse_normalizes_order_case_and_duplicates():
    assert TrackFilter.parse(["5, Vehicle", 2, "person,2"], 7) == TrackFilter(
        (2, 5, "person", "vehicle"), (7,)
    )
    assert not TrackFilter.parse(None, [])


@pytest.mark.parametrize("value", ["car", "0", "-1", "1,", "", 1.5, True])
def test_parse_rejects_unknown_selector_and_lists_categories(value):
    with pytest.raises(
        ValueError, match="drop takes ids >= 1 and the categories person, animal, vehicle, other"
    ):
        TrackFilter.parse(drop=value)


def test_unknown_id_is_rejected_with_the_valid_ones():
    with pytest.raises(ValueError, match=r"id 9; the ids are 1 \(person\), 2 \(vehicle\), 3 \(person\)$"):
        TrackFilter.parse("9").resolve_selection(SUMMARIES)


@pytest.mark.parametrize(
    ("keep", "drop", "expected_ids", "expected_mask"),
    [
        ("person", None, [1], [1, 0, 1, 0]),
        ("person,2", "1", [2], [0, 1, 1, 0]),
        (None, "person", [2], [0, 1, 0, 1]),
        (None, "animal", [1, 2], [1, 1, 1, 1]),
    ],
)
def test_selection_filters_objects_and_pixels_by_final_category(keep, drop, expected_ids, expected_mask):
    objects = [make_object(track_id, Blob(track_id - 1, 0, np.ones((1, 1), bool))) for track_id in (1, 2, 3)]
    result = SegmentationResult(None, np.ones((1, 4), bool), np.ones((1, 4)))
    selection = TrackFilter.parse(keep, drop).resolve_selection(SUMMARIES)
    filtered_frame = selection.filter_frame(TrackedFrame(result, objects[:2], objects[2:]))
    assert [item.id for item in filtered_frame.objects] == expected_ids
    assert filtered_frame.mask.tolist() == [expected_mask]
    assert (filtered_frame.result.logits is None) == (0 in expected_mask)
    assert result.mask.all()
