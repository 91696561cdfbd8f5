"""Assigns each clip of a batch an output directory. A clip that already has results keeps its directory."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path, PurePath

from movseg.errors import InputError, OutputError
from movseg.image.listing import list_image_files
from movseg.storage.backup import BACKUP_DIRECTORY_NAME
from movseg.storage.hashing import compute_input_fingerprint
from movseg.storage.input_location import hash_input_location, read_input_location
from movseg.storage.manifest import STATE_DIRECTORY_NAME
from movseg.storage.report import REPORT_FILE_NAME, recover_report

SUMMARY_FILE_NAME = "summary.csv"


@dataclass(frozen=True)
class _ExistingResult:
    directory: Path
    input_name: str
    input_fingerprint: str | None
    input_location: str | None


def find_common_parts(directories: Sequence[PurePath]) -> tuple[str, ...]:
    """Return the components of the deepest common ancestor. It is empty for paths on different drives."""
    for ancestor in (directories[0], *directories[0].parents):
        if all(directory.is_relative_to(ancestor) for directory in directories):
            return ancestor.parts
    return ()


def get_relative_name(path: PurePath, common_parts: Sequence[str]) -> str:
    """Return the POSIX path of the absolute `path` below `common_parts`. A drive becomes a directory."""
    parts = list(path.parts[len(common_parts) :])
    if not common_parts:
        parts[0] = re.sub(r"\W+", "-", parts[0]).strip("-")
    return "/".join(parts) or "."


def assign_output_directories(
    clips: Sequence[Path], common_parts: Sequence[str], output_root: Path
) -> dict[Path, Path]:
    """Return a distinct directory in `output_root` for each of `clips`, which are absolute paths."""
    full_directories = {clip: output_root / get_relative_name(clip, common_parts) for clip in clips}
    default_directories = _remove_extensions(full_directories, output_root / SUMMARY_FILE_NAME)
    existing_results = list(_find_existing_results(output_root))
    assigned = _match_existing_results(default_directories, existing_results)
    taken_keys = set(map(_get_path_key, assigned.values()))
    owner_names = {_get_path_key(result.directory): result.input_name for result in existing_results}
    for clip in clips:
        if clip in assigned:
            continue
        full_directory = full_directories[clip]
        base_directory = output_root / "images" if full_directory == output_root else full_directory
        numbered_directories = (Path(f"{base_directory}-{number}") for number in count(2))
        for directory in chain([default_directories[clip], base_directory], numbered_directories):
            key = _get_path_key(directory)
            if key not in taken_keys and owner_names.get(key, clip.name) == clip.name:
                assigned[clip] = directory
                taken_keys.add(key)
                break
    return assigned


def _remove_extensions(full_directories: dict[Path, Path], reserved_path: Path) -> dict[Path, Path]:
    """Remove the extension from each file's directory, unless the result collides with another."""
    directories = {
        clip: directory if os.path.isdir(clip) or not clip.stem.strip(".") else directory.with_suffix("")  # noqa: PTH112
        for clip, directory in full_directories.items()
    }
    while True:  # A restored extension can collide in turn: a.mp4, a.mov and a.mp4.mkv.
        counts = Counter(map(_get_path_key, [*directories.values(), reserved_path]))
        restored_directories = {
            clip: full_directories[clip]
            for clip, directory in directories.items()
            if directory != full_directories[clip] and counts[_get_path_key(directory)] > 1
        }
        if not restored_directories:
            return directories
        directories.update(restored_directories)


def _find_existing_results(output_root: Path) -> Iterable[_ExistingResult]:
    for parent, subdirectories, file_names in os.walk(output_root):
        if REPORT_FILE_NAME in file_names or STATE_DIRECTORY_NAME in subdirectories:
            directory = Path(parent)
            with suppress(OutputError, OSError):  # The job that writes there reports it.
                match recover_report(directory):
                    case {"input": {"name": str(name)}} as report:
                        fingerprint = report.get("input_fingerprint")
                        yield _ExistingResult(directory, name, fingerprint, read_input_location(directory))
        subdirectories[:] = sorted(set(subdirectories) - {BACKUP_DIRECTORY_NAME, STATE_DIRECTORY_NAME})


def _match_existing_results(
    default_directories: dict[Path, Path], existing_results: Sequence[_ExistingResult]
) -> dict[Path, Path]:
    """Match clips to results by the input's location or, if that has moved, by its name and content."""
    results_by_name = defaultdict(list)
    for result in existing_results:
        results_by_name[result.input_name].append(result)
    matches: dict[Path, Path] = {}
    for by_content in (False, True):
        for clip, default_directory in default_directories.items():
            candidates = results_by_name[clip.name]
            if clip in matches or not candidates:
                continue
            if by_content:
                fingerprint = _try_fingerprint(clip)
                matching = [result for result in candidates if result.input_fingerprint == fingerprint]
            else:
                location = hash_input_location(clip)
                matching = [result for result in candidates if result.input_location == location]
            if matching:
                result = next(
                    (result for result in matching if result.directory == default_directory), matching[0]
                )
                candidates.remove(result)
                matches[clip] = result.directory
    return matches


def _try_fingerprint(clip: Path) -> str:
    try:
        return compute_input_fingerprint(clip, list_image_files) if clip.is_file() or clip.is_dir() else ""
    except InputError:
        return ""


def _get_path_key(path: Path) -> str:
    """Some file systems ignore letter case."""
    return str(path).casefold()
