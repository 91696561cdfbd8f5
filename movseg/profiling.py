"""CPU time accounting by named section, as reported by `movseg bench speed`."""

import threading
import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing, contextmanager
from typing import TypeVar

T = TypeVar("T")

# Keyed by section name and thread ID. Each entry has one writer, so there is no lock for a fork to inherit.
_cpu_seconds: defaultdict[tuple[str, int], float] = defaultdict(float)


@contextmanager
def profile_section(name: str) -> Generator[None]:
    """Add the calling thread's CPU time inside the block to section `name`. Also a decorator.

    Time that a library spends in its own threads, or on a GPU, is not counted.
    """
    start_seconds = time.thread_time()
    try:
        yield
    finally:
        _cpu_seconds[name, threading.get_ident()] += time.thread_time() - start_seconds


def profile_iterator(name: str, items: Generator[T]) -> Generator[T]:
    """Yield `items`, none of which may be None, and add the CPU time that produces them to section `name`."""
    with closing(items):
        yield from iter(profile_section(name)(items.__next__), None)


def get_section_cpu_seconds() -> dict[str, float]:
    """Return each section's CPU seconds since the process started, summed over threads."""
    totals: defaultdict[str, float] = defaultdict(float)
    for (name, _), seconds in _cpu_seconds.copy().items():
        totals[name] += seconds
    return dict(totals)
