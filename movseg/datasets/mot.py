"""MOTChallenge sequences (Leal-Taixé et al., 2015; Milan et al., 2016) and their CSV box format."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from movseg.datasets.base import list_subdirectories, read_text_file
from movseg.errors import InputError

GROUND_TRUTH_PATHS = ("gt/gt.txt", "gt.txt")
PEDESTRIAN_CLASS = 1
DISTRACTOR_CLASSES = (2, 7, 8, 12)
"""Person on a vehicle, static person, distractor and reflection."""
CLASS_FORMAT_COLUMN_COUNT = 9
"""Ground truth since MOT16 ends in class and visibility. MOT15 has 10 columns, ending in 3-D coordinates."""
_FRAME, _ID, _BOX, _CONFIDENCE, _CLASS = 0, 1, slice(2, 6), 6, 7


@dataclass(frozen=True)
class TrackBoxes:
    """The rows of a MOTChallenge file, as parallel arrays of length N."""

    frame_numbers: np.ndarray
    """(N,) int, counted from 1."""
    track_ids: np.ndarray
    boxes_xywh: np.ndarray
    """(N, 4) float, in pixels, with the top-left pixel at (1, 1)."""
    is_scored: np.ndarray
    """(N,) bool. In ground truth, False for ignored boxes and for classes other than pedestrian."""
    is_distractor: np.ndarray
    """(N,) bool. In ground truth, True if a matching prediction is neither correct nor incorrect."""


@dataclass(frozen=True)
class MotSequence:
    name: str
    video_path: Path
    """The `img1` frame directory, or a video file."""
    ground_truth: TrackBoxes


def read_mot(root: Path) -> list[MotSequence]:
    """Return the sequences that have ground truth, sorted by name.

    A sequence has `gt/gt.txt` or `gt.txt`, and the frame directory `img1` or a file `video.*`.

    Args:
        root: Directory of one sequence, of several, or of a dataset with a `train` subdirectory.
    """
    for directories in ([root], list_subdirectories(root), list_subdirectories(root / "train")):
        if any(map(_find_ground_truth, directories)):
            # Matching the frames too makes a sequence without ground truth an error instead of an omission.
            directories = [path for path in directories if _find_ground_truth(path) or _find_videos(path)]
            return [_read_sequence(directory) for directory in directories]
    raise InputError("not a MOTChallenge directory: expected SEQUENCE/gt/gt.txt", path=root)


def read_track_boxes(path: Path) -> TrackBoxes:
    """Parse rows of `frame,id,left,top,width,height[,confidence[,...]]`.

    Raises:
        InputError: If a row is malformed, or a frame has two boxes with the same id.
    """
    rows = []
    seen_keys = set()
    for line_number, fields in enumerate(csv.reader(read_text_file(path).splitlines()), 1):
        if not "".join(fields).strip():
            continue
        try:
            row = _parse_row(fields)
        except ValueError as error:
            reason = f"line {line_number}: expected frame,id,left,top,width,height with frame >= 1 ({error})"
            raise InputError(reason, path=path) from error
        key = row[_FRAME], row[_ID]
        if key in seen_keys:
            raise InputError(f"line {line_number}: duplicate id {key[1]:g} in frame {key[0]:g}", path=path)
        seen_keys.add(key)
        rows.append(row)
    table = np.array(rows, float).reshape(-1, _CLASS + 1)
    return TrackBoxes(
        frame_numbers=table[:, _FRAME].astype(int),
        track_ids=table[:, _ID].astype(int),
        boxes_xywh=table[:, _BOX],
        is_scored=(table[:, _CONFIDENCE] != 0) & (table[:, _CLASS] == PEDESTRIAN_CLASS),
        is_distractor=np.isin(table[:, _CLASS], DISTRACTOR_CLASSES),
    )


def _parse_row(fields: list[str]) -> list[float]:
    """Return frame, id, box, confidence and class, with defaults for the last two."""
    if len(fields) < _CONFIDENCE:
        raise ValueError(f"got {len(fields)} columns")
    confidence = fields[_CONFIDENCE] if len(fields) > _CONFIDENCE else 1
    has_class = len(fields) == CLASS_FORMAT_COLUMN_COUNT and float(fields[_CLASS]) > 0
    class_id = fields[_CLASS] if has_class else PEDESTRIAN_CLASS
    row = [*map(float, fields[:_CONFIDENCE]), float(confidence), float(class_id)]
    if not all(map(math.isfinite, row)) or row[_FRAME] < 1:
        raise ValueError(f"got {','.join(fields)}")
    return row


def _find_ground_truth(directory: Path) -> Path | None:
    return next((directory / name for name in GROUND_TRUTH_PATHS if (directory / name).is_file()), None)


def _find_videos(directory: Path) -> list[Path]:
    return [*directory.glob("img1"), *sorted(directory.glob("video.*"))]


def _read_sequence(directory: Path) -> MotSequence:
    ground_truth_path, video_paths = _find_ground_truth(directory), _find_videos(directory)
    if not ground_truth_path:
        raise InputError("no ground truth: expected gt/gt.txt or gt.txt", path=directory)
    if not video_paths:
        raise InputError("no frames: expected the directory img1 or a file video.*", path=directory)
    ground_truth = read_track_boxes(ground_truth_path)
    if not ground_truth.is_scored.any():
        raise InputError("no box with a non-zero confidence and the pedestrian class", path=ground_truth_path)
    return MotSequence(directory.resolve().name, video_paths[0], ground_truth)
