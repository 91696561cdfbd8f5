"""Finds the clips of a batch, and accounts for every other file that may be media."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from movseg.image.listing import list_image_files
from movseg.jobs.layout import assign_output_directories, find_common_parts, get_relative_name
from movseg.storage.backup import BACKUP_DIRECTORY_NAME
from movseg.storage.report import list_managed_files
from movseg.video.probe import MediaKind, probe_file

MIN_SEQUENCE_LENGTH = 2


@dataclass(frozen=True)
class BatchPlan:
    """The clips of a batch.

    Attributes:
        output_root: The directory that the user passed as the output.
        output_directories: Output directory of each clip, by input path.
        common_parts: Components of the deepest directory that holds all inputs. None for a single clip.
        skipped_paths: Why each other path that may be media is not processed.
        warnings: One line for each skip that the user may not expect.
    """

    output_root: Path
    output_directories: dict[Path, Path]
    common_parts: tuple[str, ...] | None
    skipped_paths: dict[Path, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_single_clip(self) -> bool:
        return self.common_parts is None

    def get_relative_name(self, input_path: Path) -> str:
        """Return the POSIX path of an input within the tree."""
        absolute_path = _make_absolute(input_path)
        return (
            absolute_path.name
            if self.common_parts is None
            else get_relative_name(absolute_path, self.common_parts)
        )


def plan_batch(input_paths: Sequence[Path], output_root: Path, *, include_stills: bool = False) -> BatchPlan:
    """Map a single clip to `output_root` itself, and mirror several inputs or a tree below it.

    Args:
        include_stills: Make every directory with an image a clip, even with one image or beside videos.
    """
    scanner = _InputScanner(output_root, include_stills)
    clips: list[Path] = []
    roots = []
    for path in input_paths:
        tree_clips = scanner.find_clips(path, set(), is_argument=True) if os.path.isdir(path) else []  # noqa: PTH112
        is_tree = tree_clips not in ([], [path])
        clips += tree_clips if is_tree else [path]
        roots.append(_make_absolute(path) if is_tree else _make_absolute(path).parent)
    # An argument is processed whatever the scan found: a named image, or the one image of a named directory.
    absolute_clips = {_make_absolute(clip): clip for clip in clips}
    skipped_paths = {
        path: reason
        for path, reason in scanner.skipped_paths.items()
        if _make_absolute(path) not in absolute_clips
        and not (reason == _SINGLE_IMAGE_REASON and _make_absolute(path).parent in absolute_clips)
    }
    if len(input_paths) == 1 and clips == list(input_paths):
        warnings = [f"{path}: skipped: {reason}" for path, reason in skipped_paths.items()]
        return BatchPlan(output_root, {input_paths[0]: output_root}, None, warnings=_limit_warnings(warnings))
    common_parts = find_common_parts(roots)
    directories = assign_output_directories(list(absolute_clips), common_parts, output_root)
    output_directories = {clip: directories[path] for path, clip in absolute_clips.items()}
    return BatchPlan(output_root, output_directories, common_parts, skipped_paths, scanner.warnings)


_SINGLE_IMAGE_REASON = "a single image has no motion; pass it as an argument to process it"
_MAX_SKIP_WARNINGS = 10


class _InputScanner:
    """Ignores hidden files, the output directory, backups, the results of any run, and what is not media."""

    def __init__(self, output_root: Path, include_stills: bool) -> None:
        self.skipped_paths: dict[Path, str] = {}
        self.warnings: list[str] = []
        self._real_output_root = os.path.realpath(output_root)
        self._include_stills = include_stills

    def find_clips(
        self, directory: Path, managed_files: set[Path], *, is_argument: bool = False
    ) -> list[Path]:
        """Return the videos and the image directories in or below `directory`."""
        managed_files = managed_files | list_managed_files(directory)
        try:
            paths = {path for path in directory.iterdir() if not path.name.startswith(".")} - managed_files
            image_paths = set(list_image_files(directory)) - managed_files
            subdirectories = {path for path in paths if path.is_dir()}
        except OSError as error:
            if not is_argument:  # Its job reports an unreadable argument.
                self._skip_with_warning(directory, str(error.strerror))
            return []
        clips = [
            clip
            for path in sorted(subdirectories)
            for clip in self._find_subdirectory_clips(path, managed_files)
        ]
        probes = {path: probe_file(path) for path in paths - image_paths - subdirectories}
        has_videos = not all(map(os.path.isdir, clips)) or any(
            probe.kind is MediaKind.VIDEO for probe in probes.values()
        )
        is_sequence = len(image_paths) >= MIN_SEQUENCE_LENGTH and not has_videos
        if not is_sequence and not self._include_stills:
            image_probes = {path: probe_file(path) for path in image_paths}
            # An animation, or a video with the suffix of an image.
            probes |= {path: probe for path, probe in image_probes.items() if probe.kind is MediaKind.VIDEO}
            image_paths -= probes.keys()
        for path, probe in sorted(probes.items()):
            if probe.kind is MediaKind.IMAGE:
                self.skipped_paths[path] = _SINGLE_IMAGE_REASON
            elif probe.kind is MediaKind.UNREADABLE and is_sequence:
                self.skipped_paths[path] = probe.reason  # Typically the raw version of an image.
            elif probe.kind is not MediaKind.OTHER:
                clips.append(path)  # The job of an unreadable file reports the cause.
        if image_paths and (is_sequence or self._include_stills):
            clips.append(directory)
        else:
            self._skip_images(directory, image_paths)
        return sorted(clips)

    def _find_subdirectory_clips(self, directory: Path, managed_files: set[Path]) -> list[Path]:
        if directory.name == BACKUP_DIRECTORY_NAME or os.path.realpath(directory) == self._real_output_root:
            return []
        if directory.is_symlink():
            self._skip_with_warning(
                directory, "a symlink to a directory; pass it as an argument to process it"
            )
            return []
        return self.find_clips(directory, managed_files)

    def _skip_images(self, directory: Path, image_paths: set[Path]) -> None:
        reason = _SINGLE_IMAGE_REASON
        if len(image_paths) >= MIN_SEQUENCE_LENGTH:
            reason = "an image beside or above videos is not taken as a frame; move it to a subdirectory"
            self.warnings.append(f"{directory}: holds videos, so its {len(image_paths)} images are skipped")
        self.skipped_paths.update(dict.fromkeys(sorted(image_paths), reason))

    def _skip_with_warning(self, path: Path, reason: str) -> None:
        self.skipped_paths[path] = reason
        self.warnings.append(f"{path}: skipped: {reason}")


def _limit_warnings(warnings: list[str]) -> list[str]:
    excess_count = len(warnings) - _MAX_SKIP_WARNINGS
    return warnings[:_MAX_SKIP_WARNINGS] + (
        [f"{excess_count} more files are skipped"] if excess_count > 0 else []
    )


def _make_absolute(path: Path) -> Path:
    """Symlinks are not resolved, so that the tree is the one that the user sees."""
    return Path(os.path.abspath(path))  # noqa: PTH100
