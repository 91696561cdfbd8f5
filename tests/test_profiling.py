import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from movseg import profiling


def test_profile_section_sums_cpu_time_over_threads_when_block_raises(monkeypatch):
    clock = threading.local()
    monkeypatch.setattr(profiling, "time", SimpleNamespace(thread_time=lambda: getattr(clock, "seconds", 0)))

    def advance_clock(seconds):
        with pytest.raises(KeyError), profiling.profile_section("counted"):
            clock.seconds = getattr(clock, "seconds", 0) + seconds
            raise KeyError

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(advance_clock, range(100)))
    assert profiling.get_section_cpu_seconds()["counted"] == sum(range(100))
