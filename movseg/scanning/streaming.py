"""Scans inputs into a generator of events and writes nothing, for `movseg.scan`."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from movseg.errors import InputError
from movseg.jobs.discovery import plan_batch
from movseg.jobs.task import SegmenterGetter, SegmenterLoader
from movseg.scanning.live import open_live_scanner
from movseg.scanning.options import ScanOptions
from movseg.scanning.results import ScanEvent
from movseg.scanning.scanners import Scanner, open_scanner
from movseg.segmentation.settings import Settings
from movseg.video.url import reject_url


@dataclass(frozen=True)
class WarningCallbacks:
    """Receive an input's location after its last event.

    Attributes:
        on_damage: With a line for each part that could not be read.
        on_undecided: With the paths of its undecided stills.
    """

    on_damage: Callable[[Path | str, list[str]], None]
    on_undecided: Callable[[Path | str, list[Path]], None]


def open_event_stream(
    inputs: str | int | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    settings: Settings,
    options: ScanOptions,
    callbacks: WarningCallbacks,
    *,
    is_live: bool,
) -> Generator[ScanEvent]:
    """Return the events of `inputs`. See `movseg.scan` for the arguments and errors."""
    names: list[Any] = [inputs] if isinstance(inputs, str | int | os.PathLike) else list(inputs)
    if not names or (is_live and len(names) > 1):
        raise ValueError(f"inputs must hold {'one source' if is_live else 'a path'}, got {len(names)}")
    if is_live:
        return _iter_live_events(names[0], settings, options, callbacks)
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise ValueError(f"inputs must be paths, or a camera index with live=True, got {name!r}")
        reject_url(name, "live=True")
    input_paths = list(map(Path, names))
    plan = plan_batch(input_paths, Path(os.devnull), include_stills=True)
    get_segmenter = SegmenterLoader(settings).get_segmenter
    if plan.is_single_clip:
        return _iter_events(open_scanner(input_paths[0], options, settings.threads), get_segmenter, callbacks)

    def iter_batch_events() -> Generator[ScanEvent]:
        for path, reason in plan.skipped_paths.items():
            callbacks.on_damage(path, [f"skipped: {reason}"])
        for path in plan.output_directories:
            try:
                yield from _iter_events(
                    open_scanner(path, options, settings.threads), get_segmenter, callbacks
                )
            except InputError as error:
                callbacks.on_damage(path, [error.reason])

    return iter_batch_events()


def _iter_live_events(
    source_name: str | int | Path, settings: Settings, options: ScanOptions, callbacks: WarningCallbacks
) -> Generator[ScanEvent]:
    """Open the source at the first iteration, and yield its events until it ends."""
    segmenter = SegmenterLoader(settings).get_segmenter()
    with open_live_scanner(source_name, options) as scanner:
        yield from _iter_events(scanner, lambda: segmenter, callbacks)


def _iter_events(
    scanner: Scanner, get_segmenter: SegmenterGetter, callbacks: WarningCallbacks
) -> Generator[ScanEvent]:
    decode_errors: list[str] = []
    undecided_names: list[str] = []
    with closing(scanner.iter_checkpoints(get_segmenter, lambda: None)) as checkpoints:
        for checkpoint in checkpoints:
            decode_errors += checkpoint.decode_errors
            undecided_names += [still.file for still in checkpoint.stills if still.has_motion is None]
            if checkpoint.event:
                yield checkpoint.event
    if decode_errors := decode_errors + scanner.decode_errors:
        callbacks.on_damage(scanner.location, decode_errors)
    if undecided_names:
        path = Path(scanner.location)
        callbacks.on_undecided(path, [path / name for name in undecided_names] if path.is_dir() else [path])
