"""The masks in an output directory, which are the source of truth for every export.

    NAME.png             A frame's mask, which the user may correct.
    unfiltered/NAME.png  The mask without --keep, --drop, --include and --exclude, if they changed it.
    frames.jsonl         Each frame's record. It is a log in the resume state until the run completes.

An unfiltered mask is foreground above 127. Its next two bits hold the mask after the clicks and after the
filter, so that later edits of NAME.png can be told from what those steps changed. The following bit marks
such edits, which clicks must not undo, and one more marks a file whose NAME.png is being replaced.
"""

import json
import logging
import shutil
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from movseg.errors import InputError, OutputError
from movseg.export.masks import encode_mask, get_mask_filename
from movseg.image.encoding import encode_png
from movseg.image.io import read_display_image, read_raw_image
from movseg.image.transforms import format_size
from movseg.jobs.frame_records import FrameRecord, decode_result, encode_record
from movseg.segmentation.base import SegmentationResult
from movseg.storage.hashing import compute_file_sha256, hash_config
from movseg.storage.output_directory import OutputDirectory
from movseg.video.frame import Frame

RECORDS_FILE_NAME = "frames.jsonl"
UNFILTERED_DIRECTORY_NAME = "unfiltered"
STORE_GLOBS = (RECORDS_FILE_NAME, f"{UNFILTERED_DIRECTORY_NAME}/*.png")

_UNFILTERED_BIT, _CORRECTED_BIT, _FILTERED_BIT = 128, 64, 32
_EDITED_BIT, _PENDING_BIT = 16, 8

MaskStage = Literal["unfiltered", "corrected", "filtered"]
"""The mask of the model, after the clicks, or after the filter too. Each includes the user's edits."""

logger = logging.getLogger(__name__)


class RecordCursor:
    """Looks up frame records in increasing order of frame index."""

    def __init__(self, records: Generator[FrameRecord]) -> None:
        self._records = records
        self._record = next(records, None)

    def find_record(self, frame_index: int) -> FrameRecord | None:
        while self._record is not None and self._record["index"] < frame_index:
            self._record = next(self._records, None)
        return self._record if self._record is not None and self._record["index"] == frame_index else None

    def close(self) -> None:
        self._records.close()


class MaskStore:
    """Reads and writes the masks and frame records of a locked output directory.

    Attributes:
        is_complete: Whether every frame has been segmented. A mask may still have been deleted since.
    """

    def __init__(self, directory: OutputDirectory) -> None:
        self.is_complete = directory.earlier_report is not None
        self._directory = directory
        self._log_path = directory.resume_state_directory / RECORDS_FILE_NAME
        self._last_logged_index = -1
        if not self.is_complete:
            directory.resume_state_directory.mkdir(exist_ok=True)
            self._truncate_log()
        elif RECORDS_FILE_NAME in directory.missing_files:
            logger.warning(
                f"{directory.path / RECORDS_FILE_NAME}: is missing, so ids and categories may change"
            )
        if names := [
            name for name in directory.missing_files if name.startswith(f"{UNFILTERED_DIRECTORY_NAME}/")
        ]:
            logger.warning(
                f"{directory.path / UNFILTERED_DIRECTORY_NAME}: {len(names)} files are missing, so their "
                "masks stay filtered; restore the files, or pass --overwrite to compute the masks again"
            )

    @property
    def has_records(self) -> bool:
        """False for a directory from version 0.1.0, and until `complete_records` is called."""
        return self.is_complete and self._directory.has_file(RECORDS_FILE_NAME)

    def iter_records(self) -> Generator[FrameRecord]:
        """Yield the records that were stored before this call."""
        if self.has_records:
            yield from _read_records(self._directory.path / RECORDS_FILE_NAME)
        elif not self.is_complete and self._last_logged_index >= 0:
            last_index = self._last_logged_index
            with closing(_read_records(self._log_path)) as records:
                for record in records:
                    yield record
                    if record["index"] == last_index:
                        return

    def get_mask_path(self, frame: Frame) -> Path:
        return self._directory.path / get_mask_filename(frame.name)

    def has_mask(self, frame_name: str) -> bool:
        return self._directory.has_file(get_mask_filename(frame_name))

    def load_mask(self, frame: Frame, stage: MaskStage = "filtered") -> np.ndarray | None:
        """Return the stored (H, W) bool mask, or None if it is missing or corrupt.

        Raises:
            InputError: If it has been saved at another size.
        """
        image = self._read_image(get_mask_filename(frame.name), frame.size)
        if image is None:
            return None
        mask = image > 127
        stages = None if stage == "filtered" else self._read_image(_get_unfiltered_name(frame), frame.size)
        if stages is None:
            return mask
        stage_mask = stages & (_UNFILTERED_BIT if stage == "unfiltered" else _CORRECTED_BIT) > 0
        return np.where(stage_mask == (stages & _FILTERED_BIT > 0), mask, stage_mask)

    def load_edited_pixels(self, frame: Frame) -> np.ndarray | None:
        """Return the (H, W) bool mask of the edits that were made under a view, or None if there are none."""
        name = get_mask_filename(frame.name)
        stages = self._read_image(_get_unfiltered_name(frame), frame.size)
        if stages is None or (mask := self.load_mask(frame)) is None or not self._directory.is_edited(name):
            return None
        is_new_edit = (mask != (stages & _FILTERED_BIT > 0)) & (stages & _PENDING_BIT == 0)
        edited_pixels = is_new_edit | (stages & _EDITED_BIT > 0)
        return edited_pixels if edited_pixels.any() else None

    def load_result(
        self, frame: Frame, record: FrameRecord | None, stage: MaskStage
    ) -> SegmentationResult | None:
        """Return the stored result, or None if the model must compute its mask or its record."""
        mask = self.load_mask(frame, stage)
        if mask is None or (record is None and not self.is_complete):
            return None
        return decode_result(record or {}, frame, mask)

    def save_result(self, result: SegmentationResult, mask_png: bytes | None = None) -> SegmentationResult:
        """Store what is missing of a result of the model, and return it with the stored mask.

        Args:
            result: The result that follows the previous call's.
            mask_png: Its encoded mask, if the caller has that.
        """
        frame = result.frame
        if not self.is_complete and frame.index > self._last_logged_index:
            with self._log_path.open("a") as log:
                log.write(json.dumps(encode_record(result), separators=(",", ":")) + "\n")
            self._last_logged_index = frame.index
        mask = self.load_mask(frame)
        if mask is not None:
            return replace(result, mask=mask, logits=None)
        name = get_mask_filename(frame.name)
        self._directory.remove_files(filter(self._directory.has_file, [name, _get_unfiltered_name(frame)]))
        self._directory.write_bytes(name, mask_png or encode_mask(result.mask))
        return result

    def complete_records(self) -> None:
        """Move the records out of the resume state, after the last frame."""
        if not self.is_complete:
            with self._directory.create_file(RECORDS_FILE_NAME) as temporary_path:
                shutil.copyfile(self._log_path, temporary_path)
            self.is_complete = True

    def save_stages(
        self,
        frame: Frame,
        unfiltered: np.ndarray,
        corrected: np.ndarray,
        filtered: np.ndarray,
        *,
        has_clicks: bool,
    ) -> None:
        """Replace a frame's mask with `filtered`. After a crash at any step, `unfiltered` still loads."""
        directory = self._directory
        name, stages_name = get_mask_filename(frame.name), _get_unfiltered_name(frame)
        has_stages = directory.has_file(stages_name)
        needs_stages = not (np.array_equal(unfiltered, corrected) and np.array_equal(corrected, filtered))
        flags: np.ndarray | int = 0
        if has_clicks and (edited_pixels := self.load_edited_pixels(frame)) is not None:
            needs_stages, flags = True, edited_pixels * np.uint8(_EDITED_BIT)
        if has_stages and directory.is_edited(stages_name):
            reason = f"was edited, which is not supported; restore or delete it, and edit {name} instead"
            raise OutputError(reason, path=directory.path / stages_name)
        if has_stages:
            # With every pixel marked as changed, the unfiltered mask does not depend on the other file.
            pending_stages = _encode_stages(unfiltered, corrected, ~unfiltered, flags | _PENDING_BIT)
            directory.write_bytes(stages_name, pending_stages)
        elif needs_stages:
            directory.write_bytes(stages_name, _encode_stages(unfiltered, corrected, filtered, flags))
        else:
            return
        stored_mask = self.load_mask(frame)
        if stored_mask is None or not np.array_equal(stored_mask, filtered):
            directory.write_bytes(name, encode_mask(filtered), as_edited=directory.is_edited(name))
        if has_stages and needs_stages:
            directory.write_bytes(stages_name, _encode_stages(unfiltered, corrected, filtered, flags))
        elif has_stages:
            directory.remove_files([stages_name])

    def hash_edits(self) -> str:
        """Return a value that changes whenever a mask is edited or damaged, and is empty if none is."""
        directory = self._directory
        edits = [
            (name, compute_file_sha256(directory.path / name))
            for name in sorted(filter(is_mask_name, directory.list_files()))
            if directory.is_edited(name) or not (directory.path / name).stat().st_size
        ]
        return hash_config(edits) if edits else ""

    def _read_image(self, name: str, frame_size: tuple[int, int]) -> np.ndarray | None:
        if not self._directory.has_file(name):
            return None
        path = self._directory.path / name
        try:
            image = read_raw_image(path, cv2.IMREAD_UNCHANGED)
            if image.ndim != 2 or image.dtype != np.uint8:  # An editor saved it with color, alpha or 16 bits.
                image = read_display_image(path).max(axis=2)
        except InputError:  # After a power failure, a renamed file can be empty.
            return None
        if image.shape[::-1] != frame_size:
            sizes = f"{format_size(frame_size)}, got {format_size(image.shape[::-1])}"
            raise InputError(
                f"expected a mask of {sizes}; resize it, or delete it to compute it again", path=path
            )
        return image

    def _truncate_log(self) -> None:
        """Cut off a last line that a crash left incomplete."""
        with self._log_path.open("a+b") as log:
            log.seek(0)
            valid_length = 0
            with suppress(ValueError):
                for line in log:
                    if line.endswith(b"\n"):
                        self._last_logged_index = json.loads(line)["index"]
                        valid_length += len(line)
            log.truncate(valid_length)


def is_mask_name(name: str) -> bool:
    """Return whether `name`, one of a segmentation run's files, is a frame's mask."""
    return "/" not in name and name.endswith(".png")


def _get_unfiltered_name(frame: Frame) -> str:
    return f"{UNFILTERED_DIRECTORY_NAME}/{get_mask_filename(frame.name)}"


def _encode_stages(
    unfiltered: np.ndarray, corrected: np.ndarray, filtered: np.ndarray, flags: np.ndarray | int
) -> bytes:
    bits = [(unfiltered, _UNFILTERED_BIT), (corrected, _CORRECTED_BIT), (filtered, _FILTERED_BIT)]
    stages = np.bitwise_or.reduce([np.multiply(mask, bit, dtype=np.uint8) for mask, bit in bits])
    return encode_png(stages | flags)


def _read_records(path: Path) -> Generator[FrameRecord]:
    with path.open("rb") as lines:
        for line_number, line in enumerate(lines, 1):
            try:
                yield json.loads(line)
            except ValueError as error:
                reason = f"line {line_number} is not a frame record; restore the file, or delete it"
                raise InputError(reason, path=path) from error
