"""Sequence selection, result rows and the output directory, shared by the dataset benchmarks."""

from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from statistics import fmean
from typing import Any, Protocol, TypeAlias, TypeVar

from movseg.errors import InputError
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.output_directory import OutputDirectory
from movseg.storage.report import REPORT_FILE_NAME

MAX_LISTED_NAMES = 30

Scores: TypeAlias = dict[str, float]
"""Keyed by JSON key. Ratios are floats in percent, and counts are ints."""


class NamedSequence(Protocol):
    @property
    def name(self) -> str: ...


SequenceT = TypeVar("SequenceT", bound=NamedSequence)


@dataclass(frozen=True)
class SequenceResult:
    """The scores of one sequence, or their aggregate over several."""

    scores: Scores
    frame_count: int
    annotated_frame_count: int
    seconds: float
    """Wall time of decoding and segmentation; 0 if stored predictions were scored."""

    @classmethod
    def from_results(cls, scores: Scores, results: Collection["SequenceResult"]) -> "SequenceResult":
        """Combine aggregated `scores` with the total frame counts and time of `results`."""
        return cls(
            scores,
            frame_count=sum(result.frame_count for result in results),
            annotated_frame_count=sum(result.annotated_frame_count for result in results),
            seconds=sum(result.seconds for result in results),
        )

    @property
    def frames_per_second(self) -> float | None:
        return self.frame_count / self.seconds if self.seconds else None


@dataclass(frozen=True)
class ResultFormat:
    """The JSON keys that differ between benchmarks."""

    sequences_key: str = "sequences"
    statistic_keys: tuple[str, ...] = ("frames", "labelled_frames", "frames_per_second")

    def serialize_result(self, result: SequenceResult) -> dict[str, Any]:
        statistics = {
            "frames": result.frame_count,
            "labelled_frames": result.annotated_frame_count,
            "seconds": result.seconds,
            "frames_per_second": result.frames_per_second,
        }
        return {**result.scores, **{key: statistics[key] for key in self.statistic_keys}}


@dataclass(frozen=True, kw_only=True)
class BenchmarkResult:
    title: str
    sequences: dict[str, SequenceResult]
    categories: dict[str, SequenceResult] = field(default_factory=dict)
    overall: SequenceResult
    metadata: dict[str, Any]
    """JSON values that identify what was scored."""
    result_format: ResultFormat

    def to_json(self) -> dict[str, Any]:
        serialize_result = self.result_format.serialize_result
        document = {**serialize_result(self.overall), **self.metadata}
        groups = {"categories": self.categories, self.result_format.sequences_key: self.sequences}
        for key, results in groups.items():
            if results:
                document[key] = {name: serialize_result(result) for name, result in results.items()}
        return document


def average_scores(all_scores: list[Scores]) -> Scores:
    """Return the unweighted mean of each score."""
    return {key: fmean(scores[key] for scores in all_scores) for key in all_scores[0]}


def select_sequences(sequences: Sequence[SequenceT], names: Collection[str], title: str) -> list[SequenceT]:
    """Return the sequences that match any of `names`, or all sequences if `names` is empty.

    A name matches a sequence's full name, its leading components or its last component.

    Raises:
        InputError: If a name matches nothing. The message identifies the dataset by `title`.
    """
    if not names:
        return list(sequences)
    requested_names = {PurePosixPath(Path(name).as_posix()) for name in names}
    aliases = {sequence.name: _get_aliases(PurePosixPath(sequence.name)) for sequence in sequences}
    if unknown_names := requested_names.difference(*aliases.values()):
        listed_names = list(aliases)[:MAX_LISTED_NAMES] + ["..."] * (len(aliases) > MAX_LISTED_NAMES)
        raise InputError(f"{title} has no sequence {min(unknown_names)}; it has {', '.join(listed_names)}")
    return [sequence for sequence in sequences if aliases[sequence.name] & requested_names]


@contextmanager
def open_save_directory(
    path: Path | None, run_config: Mapping[str, Any], output_names: Collection[str], *, overwrite: bool
) -> Generator[OutputDirectory | None]:
    """Acquire the directory `path`, if given, and mark it complete on success.

    Args:
        output_names: Top-level entries that the run writes. They must not exist in a directory that has
            no report.
    """
    if path is None:
        yield None
        return
    reserved_names = () if (path / REPORT_FILE_NAME).exists() else output_names
    spec = OutputDirectorySpec(
        path, run_config, is_output_name=lambda name: name in reserved_names, overwrite=overwrite
    )
    with spec.acquire_directory() as directory:
        yield directory
        directory.mark_complete({})


def _get_aliases(name: PurePosixPath) -> set[PurePosixPath]:
    return {name, PurePosixPath(name.name), *name.parents}
