from datetime import UTC, timedelta
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from movseg.scanning.bursts import MAX_BURST_GAP_SECONDS, MAX_BURST_SIZE, Still, group_bursts
from tests.scanning.helpers import START_TIME


def make_still(name, seconds=None, size=(64, 48), timezone=None):
    time = None if seconds is None else (START_TIME + timedelta(seconds=seconds)).replace(tzinfo=timezone)
    return Still(Path(name), size, time)


def group_names(*stills):
    return ["".join(still.path.name for still in burst) for burst in group_bursts(stills)]


def test_group_bursts_orders_by_capture_time_and_splits_at_pauses():
    stills = make_still("a", 100), make_still("b", 0), make_still("c", 20), make_still("d", 101, timezone=UTC)
    assert group_names(*stills) == ["bc", "ad"]


def test_group_bursts_splits_at_a_change_of_size():
    assert group_names(make_still("a", 0), make_still("b", 1, (48, 64))) == ["a", "b"]


def test_group_bursts_keeps_untimed_and_unreadable_stills_apart():
    stills = make_still("a"), make_still("b", size=None), make_still("c"), make_still("d", 0)
    assert group_names(*stills, make_still("e", size=None)) == ["d", "ac", "b", "e"]


@given(st.lists(st.integers(0, 300), max_size=60))
def test_group_bursts_isolates_only_stills_without_a_neighbor(times):
    stills = [make_still(str(index), seconds) for index, seconds in enumerate(times)]
    bursts = group_bursts(stills)
    assert sorted(still.path for burst in bursts for still in burst) == sorted(still.path for still in stills)
    for burst in bursts:
        seconds = times[int(burst[0].path.name)]
        nearby_count = sum(abs(other - seconds) <= MAX_BURST_GAP_SECONDS for other in times)
        assert len(burst) <= MAX_BURST_SIZE
        assert (len(burst) == 1) == (nearby_count == 1)
