"""The main process's side of a pass that workers compute in chunks."""

from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from movseg.export.registry import EXPORTERS
from movseg.jobs.chunks import ChunkResult, ChunkSpec, segment_chunks
from movseg.jobs.export_plan import ExportState
from movseg.jobs.mask_store import is_mask_name
from movseg.jobs.run_options import RunOptions
from movseg.storage.output_directory import OutputDirectory
from movseg.video.concatenation import concatenate_videos
from movseg.video.frame_range import FrameRangeReader


class ChunkedPass:
    """Collects a clip's chunks, and the parts of the default videos, so that encoding is not a serial step.

    Args:
        states: The exports of the pass.

    Attributes:
        preview_names: The exporters that the workers run. Empty if `options` has no workers.
    """

    def __init__(
        self,
        directory: OutputDirectory,
        reader: FrameRangeReader,
        options: RunOptions,
        states: Sequence[ExportState],
    ) -> None:
        self._directory = directory
        self._reader = reader
        self._options = options
        # Workers cannot draw ids or stored masks.
        has_stored_masks = any(map(is_mask_name, directory.list_files()))
        can_split = options.workers and not options.export_options.needs_tracking and not has_stored_masks
        self._preview_states = [state for state in states if can_split and EXPORTERS[state.name].is_default]
        self.preview_names = [state.name for state in self._preview_states]
        self._parts: list[tuple[Path, float]] = []
        self._is_complete = False

    def iter_chunks(self, start_index: int, model_config: dict[str, Any]) -> Generator[ChunkResult]:
        """Yield the chunks from `start_index` on. Every worker's model must match `model_config`."""
        source, frame_range = self._reader.source, self._reader.frame_range
        workers = self._options.workers
        assert workers is not None
        spec = ChunkSpec(
            input_path=source.path.absolute(),
            frame_range=frame_range,
            frame_rate=self._options.frame_rate,
            preview_names=self.preview_names,
            preview_directory=self._directory.resume_state_directory.absolute(),
        )
        frame_count = frame_range.estimate_frame_count(source.frame_count, float(source.frame_rate)) or 0
        remaining_count = max(1, self._reader.first_frame.index + frame_count - start_index)
        with closing(segment_chunks(spec, start_index, remaining_count, workers, model_config)) as chunks:
            for chunk in chunks:
                if chunk.results:
                    self._parts.append((chunk.preview_directory, chunk.results[0].record["time_seconds"]))
                yield chunk
        self._is_complete = True

    def join_previews(self) -> bool:
        """Write the videos and return True, unless a damaged input left some frames to a serial read."""
        for state in self._preview_states if self._is_complete else ():
            (file_name,) = state.output_globs
            with self._directory.create_file(file_name) as temporary_path:
                concatenate_videos(
                    [(path / file_name, seconds) for path, seconds in self._parts], temporary_path
                )
        return self._is_complete
