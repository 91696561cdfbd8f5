"""The evaluation loop of all mask benchmarks, for a segmentation method or for stored masks."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from movseg.benchmarks.baselines import SegmentationMethod
from movseg.benchmarks.sequences import (
    BenchmarkResult,
    ResultFormat,
    Scores,
    SequenceResult,
    average_scores,
    open_save_directory,
    select_sequences,
)
from movseg.datasets.base import AnnotatedSequence, read_mask
from movseg.errors import InputError
from movseg.export.masks import encode_mask
from movseg.image.transforms import format_size
from movseg.progress import ProgressCallback
from movseg.segmentation.base import SegmentationResult
from movseg.video.frame import Frame
from movseg.video.images import ImageSequence

SequenceT = TypeVar("SequenceT", bound=AnnotatedSequence)


@dataclass(frozen=True)
class Prediction:
    frame_index: int
    mask: np.ndarray
    """(H, W) bool."""
    source_path: Path
    """The mask file or the frame, for error messages."""

    def validate_size(self, ground_truth: np.ndarray) -> None:
        if self.mask.shape != ground_truth.shape:
            actual_size, expected_size = (
                format_size(self.mask.shape[::-1]),
                format_size(ground_truth.shape[::-1]),
            )
            raise InputError(
                f"size is {actual_size}, but its annotation is {expected_size}", path=self.source_path
            )


@dataclass(frozen=True, kw_only=True)
class EvaluationProtocol(Generic[SequenceT]):
    """The rules and file conventions of one dataset."""

    dataset_name: str
    score_sequence: Callable[[SequenceT, Iterable[Prediction]], Scores]
    """Receives the predictions for the required frames, in order."""
    aggregate_scores: Callable[[list[Scores]], Scores] = average_scores
    has_categories: bool = False
    """Whether scores are aggregated within each category, the first name component, and then across them."""
    get_required_indices: Callable[[SequenceT], Sequence[int]] = lambda sequence: sequence.annotated_indices
    get_mask_stem: Callable[[SequenceT, int], str] = lambda sequence, index: sequence.frame_paths[index].stem
    result_format: ResultFormat = field(default_factory=ResultFormat)
    report_entries: Mapping[str, Any]
    """Entries of a saved `report.json` that identify the benchmark."""


@dataclass(frozen=True)
class PackedMasks:
    """The masks of one sequence at one bit per pixel, buffered so that scoring and saving are not timed."""

    packed_masks: list[np.ndarray]
    width: int
    seconds: float

    def unpack_mask(self, index: int) -> np.ndarray:
        return np.unpackbits(self.packed_masks[index], axis=1, count=self.width).view(bool)


class MaskBenchmark(Generic[SequenceT]):
    """Evaluates masks on the selected sequences of a dataset.

    Args:
        sequence_names: Selects sequences, as in `select_sequences`.
        subset: JSON entries that identify the part of the dataset, such as `{"split": "val"}`.
    """

    def __init__(
        self,
        protocol: EvaluationProtocol[SequenceT],
        sequences: Sequence[SequenceT],
        sequence_names: Collection[str] = (),
        subset: Mapping[str, str] | None = None,
    ) -> None:
        self._protocol = protocol
        self._subset = dict(subset or {})
        self.title = ", ".join([protocol.dataset_name, *self._subset.values()])
        self.sequences = select_sequences(sequences, sequence_names, self.title)
        self.frame_count = sum(len(sequence.frame_paths) for sequence in self.sequences)
        self.reference_entries: dict[str, Any] = {}
        """JSON entries with published scores, which are added to every result."""

    def evaluate_masks(
        self, directory: Path, on_progress: ProgressCallback = lambda: None
    ) -> BenchmarkResult:
        """Score the masks in `directory/<sequence>/`. `on_progress` is called once per frame.

        Raises:
            InputError: If a required mask is missing, is unreadable or has the wrong size.
        """
        mask_paths = [self._get_mask_paths(sequence, directory) for sequence in self.sequences]
        if missing_paths := [path for paths in mask_paths for path in paths.values() if not path.exists()]:
            raise InputError(f"mask not found ({len(missing_paths)} missing in total)", path=missing_paths[0])
        results = {}
        for sequence, paths in zip(self.sequences, mask_paths, strict=True):
            predictions = (Prediction(index, read_mask(path), path) for index, path in paths.items())
            results[sequence.name] = self._score_sequence(sequence, predictions, seconds=0)
            for _ in sequence.frame_paths:
                on_progress()
        return self._aggregate_results(results, {**self._subset, "masks": str(directory)})

    def evaluate_segmenter(
        self,
        method: SegmentationMethod,
        on_progress: ProgressCallback = lambda: None,
        *,
        save_directory: Path | None = None,
        overwrite: bool = False,
        flow_directory: Path | None = None,
        is_live: bool = False,
    ) -> BenchmarkResult:
        """Segment every frame, and score the required ones. `on_progress` is called once per frame.

        Args:
            save_directory: Receives all masks, in the layout that `evaluate_masks` reads.
            overwrite: Replace the masks of a different run in `save_directory`.
            flow_directory: Has a subdirectory of precomputed flow for each sequence.
            is_live: Run the method without look-ahead. No frame is dropped.
        """
        names = [sequence.name for sequence in self.sequences]
        methods = [
            method.with_flow_directory(flow_directory / name) if flow_directory else method for name in names
        ]
        metadata = {**self._subset, "live": is_live, **method.get_run_metadata()}
        if flow_directory:
            metadata["flow"] = "files"
        run_config = {
            **metadata,
            **self._protocol.report_entries,
            self._protocol.result_format.sequences_key: names,
        }
        if is_live:
            run_config["live"] = True
        results = {}
        output_names = set(map(_get_category, names))
        with open_save_directory(save_directory, run_config, output_names, overwrite=overwrite) as output:
            for sequence, sequence_method in zip(self.sequences, methods, strict=True):
                segment_frames = sequence_method.run_live if is_live else sequence_method.run
                masks = _segment_sequence(sequence.frame_paths, segment_frames, on_progress)
                predictions = (
                    Prediction(index, masks.unpack_mask(index), sequence.frame_paths[index])
                    for index in self._protocol.get_required_indices(sequence)
                )
                results[sequence.name] = self._score_sequence(sequence, predictions, masks.seconds)
                if output:
                    for index in range(len(sequence.frame_paths)):
                        png_data = encode_mask(masks.unpack_mask(index))
                        output.write_bytes(self._get_mask_name(sequence, index), png_data)
        return self._aggregate_results(results, {**metadata, "threads": method.thread_count})

    def _get_mask_name(self, sequence: SequenceT, index: int) -> str:
        return f"{sequence.name}/{self._protocol.get_mask_stem(sequence, index)}.png"

    def _get_mask_paths(self, sequence: SequenceT, directory: Path) -> dict[int, Path]:
        indices = self._protocol.get_required_indices(sequence)
        return {index: directory / self._get_mask_name(sequence, index) for index in indices}

    def _score_sequence(
        self, sequence: SequenceT, predictions: Iterable[Prediction], seconds: float
    ) -> SequenceResult:
        scores = self._protocol.score_sequence(sequence, predictions)
        return SequenceResult(scores, len(sequence.frame_paths), len(sequence.annotated_indices), seconds)

    def _merge_results(self, results: Collection[SequenceResult]) -> SequenceResult:
        scores = self._protocol.aggregate_scores([result.scores for result in results])
        return SequenceResult.from_results(scores, results)

    def _aggregate_results(
        self, results: dict[str, SequenceResult], metadata: dict[str, Any]
    ) -> BenchmarkResult:
        results_by_category: dict[str, list[SequenceResult]] = {}
        if self._protocol.has_categories:
            for name, result in results.items():
                results_by_category.setdefault(_get_category(name), []).append(result)
        categories = {name: self._merge_results(group) for name, group in results_by_category.items()}
        return BenchmarkResult(
            title=self.title,
            sequences=results,
            categories=categories,
            overall=self._merge_results((categories or results).values()),
            metadata={**metadata, **self.reference_entries},
            result_format=self._protocol.result_format,
        )


def _get_category(sequence_name: str) -> str:
    return sequence_name.partition("/")[0]


def _segment_sequence(
    frame_paths: list[Path],
    segment_frames: Callable[[Iterable[Frame]], Generator[SegmentationResult]],
    on_progress: ProgressCallback,
) -> PackedMasks:
    start_time = time.perf_counter()
    source = ImageSequence(frame_paths[0].parent, {path.stem: path for path in frame_paths})
    packed_masks = {}
    with closing(segment_frames(source.frames())) as results:
        for result in results:
            packed_masks[result.frame.name] = np.packbits(result.mask, axis=1)
            on_progress()
    if skipped_stems := [path.stem for path in frame_paths if path.stem not in packed_masks]:
        raise InputError(f"frame {skipped_stems[0]} could not be decoded", path=source.path)
    return PackedMasks(list(packed_masks.values()), source.size[0], time.perf_counter() - start_time)
