"""Segments video files and image directories into output directories."""

import logging
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from movseg.errors import InputError, MovsegError, OutputError, SetupError, UsageError, translate_os_errors
from movseg.export.options import DEFAULT_EXPORT_OPTIONS, ExportOptions
from movseg.image.listing import list_image_files
from movseg.jobs.batch import run_batch
from movseg.jobs.chunks import get_model_config
from movseg.jobs.discovery import plan_batch
from movseg.jobs.mask_store import STORE_GLOBS
from movseg.jobs.outputs import JobResult, build_job_result, build_mask_name_test
from movseg.jobs.run_options import RunOptions
from movseg.jobs.segment_run import SegmentationRun
from movseg.jobs.task import SegmenterGetter
from movseg.jobs.view import MaskView
from movseg.jobs.workers import ChunkWorkers, ProcessWorkers
from movseg.progress import NO_PROGRESS, ProgressCallback, ProgressCallbacks, ProgressFactory, ignore_progress
from movseg.segmentation.settings import Settings
from movseg.storage.conflicts import make_different_run_error
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import InputWatcher, compute_file_sha256
from movseg.video.frame_range import FrameRange, FrameRangeReader
from movseg.video.source import open_source

if TYPE_CHECKING:
    from movseg.correction.corrector import Corrector

DEFAULT_SETTINGS = Settings()
UNCHANGED_VIEW = MaskView()

logger = logging.getLogger(__name__)


class SegmentationJob:
    """Segments one clip. The constructor validates the input and the directory, and writes nothing.

    Args:
        input_path: A video, an image or a directory of images.
        output_directory: Directory for the masks, the exports and the report.
        frame_range: The frames to segment.
        settings: The settings of the segmenter that `run` will get.
        export_options: The outputs to write.
        view: The filter and the clicks that the masks and exports show.
        frame_rate: Frames per second of an input without timestamps.
        overwrite: Whether to start again if the directory holds a complete or a different run.
        is_batch: Whether to start again if only the input has changed, and to count tracks by category.
        workers: Processes among which a long clip is split.
        track_progress: Observes the tracking of clicked objects.
        other_inputs: Further paths that the job must not replace.

    Raises:
        InputError: If the input is unreadable, has no frame in `frame_range` or does not contain the ROI.
        OutputError: If the directory holds a different run, or an unmanaged file with an output's name.
    """

    def __init__(
        self,
        input_path: Path,
        output_directory: Path,
        frame_range: FrameRange,
        *,
        settings: Settings = DEFAULT_SETTINGS,
        export_options: ExportOptions = DEFAULT_EXPORT_OPTIONS,
        view: MaskView = UNCHANGED_VIEW,
        frame_rate: Fraction | None = None,
        overwrite: bool = False,
        is_batch: bool = False,
        workers: ChunkWorkers | None = None,
        track_progress: ProgressFactory = ignore_progress,
        other_inputs: Sequence[Path] = (),
    ) -> None:
        source = open_source(input_path, frame_rate=frame_rate)
        export_options.validate_roi(source.size, input_path)
        self._input_watcher = InputWatcher(input_path, list_image_files)
        self._settings = settings
        self._spec = OutputDirectorySpec(
            output_directory,
            run_config={
                "command": "segment",
                "input_fingerprint": self._input_watcher.fingerprint,
                "span": str(frame_range),
                "requested_rate": frame_rate and str(frame_rate),
                "threshold": settings.threshold,
                "flow": settings.flow_config.compute_fingerprint(),
            },
            input_paths=[input_path, *other_inputs],
            is_output_name=build_mask_name_test(input_path),
            overwrite=overwrite,
            output_globs=[*export_options.get_output_globs(), *STORE_GLOBS],
            description={"input": {"name": source.name}, **export_options.to_report_entries()},
            is_incremental=True,
            signature_names=("mask.mp4", "overlay.mp4"),
            restart_on_input_change=is_batch,
        )
        state = self._spec.validate_directory()
        self._needs_model = not state.is_complete
        if state.is_complete:
            self._validate_settings(state.report)
        self._reader = FrameRangeReader(source, frame_range, settings.threads)
        self.expected_frame_count = frame_range.estimate_frame_count(
            source.frame_count, float(source.frame_rate)
        )
        self._options = RunOptions(
            settings=settings,
            export_options=export_options,
            view=view,
            corrector=self._create_corrector(view),
            frame_rate=frame_rate,
            workers=workers if workers and self._is_worth_splitting(workers) else None,
            counts_categories=is_batch,
            track_progress=track_progress,
        )

    def run(self, get_segmenter: SegmenterGetter, on_progress: ProgressCallback = lambda: None) -> JobResult:
        """Write whatever the output directory lacks. `on_progress` is called once per frame and pass."""
        source, workers = self._reader.source, self._options.workers
        model_config: dict[str, Any] = {}
        if self._needs_model:
            model_config = (
                get_model_config(workers, source.path) if workers else get_segmenter().get_run_metadata()
            )
        with replace(self._spec, model_config=model_config).acquire_directory() as directory:
            if directory.earlier_report:
                self._validate_settings(directory.earlier_report)
                self._warn_of_other_weights(directory.earlier_report)
            elif not model_config:
                raise OutputError(
                    "changed while the run was starting; repeat the command", path=directory.path
                )
            run = SegmentationRun(directory, self._reader, self._input_watcher, self._options, on_progress)
            run.update_directory(get_segmenter, model_config)
            report = directory.report_entries
            if "has_motion" not in report["summary"]:
                report["summary"]["has_motion"] = run.detect_motion()
        return build_job_result(source, directory.path, report, was_already_complete=not run.has_written)

    def _validate_settings(self, report: dict[str, Any]) -> None:
        """A complete run may have another model, but not another preset or an explicit other refiner."""
        preset, refine = report["settings"]["preset"], report["settings"]["refine"]
        if preset != self._settings.preset or self._settings.refine not in (None, refine):
            raise make_different_run_error(self._spec.path, ["settings"])

    def _warn_of_other_weights(self, report: dict[str, Any]) -> None:
        weights_path = self._settings.weights
        if weights_path is None:
            return
        with translate_os_errors(SetupError, weights_path):
            is_same = compute_file_sha256(weights_path) == report["weights_sha256"]
        if not is_same:
            logger.warning(
                f"{self._spec.path}: its masks come from other weights and are kept; pass --overwrite "
                f"to compute them with {weights_path}"
            )

    def _create_corrector(self, view: MaskView) -> "Corrector | None":
        if not view.clicks:
            return None
        from movseg.correction.corrector import Corrector

        return Corrector(view.clicks, self._reader)

    def _is_worth_splitting(self, workers: ChunkWorkers) -> bool:
        is_long = (self.expected_frame_count or 0) >= 2 * workers.min_chunk_frames
        return workers.is_remote or (is_long and workers.worker_count > 1)


def segment_files(
    input_paths: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    frame_range: FrameRange,
    *,
    export_options: ExportOptions = DEFAULT_EXPORT_OPTIONS,
    view: MaskView = UNCHANGED_VIEW,
    frame_rate: Fraction | None = None,
    overwrite: bool = False,
    worker_count: int | None = 1,
    cluster_address: str | None = None,
    callbacks: ProgressCallbacks = NO_PROGRESS,
) -> Generator[JobResult | MovsegError]:
    """Segment clips and directory trees, and yield each clip's result or error in order.

    Args:
        worker_count: Processes among which a long clip is split; None chooses from the number of cores.
            They import the main module again, so it needs an `if __name__ == "__main__"` guard.
        cluster_address: Dask scheduler whose workers get the clips of a batch, or the chunks of one clip.
    """
    plan = plan_batch(input_paths, output_directory)
    if settings.flow_from and not plan.is_single_clip:
        raise InputError("--flow-from requires a single clip as input, got a batch", path=settings.flow_from)
    if view.clicks and not plan.is_single_clip:
        raise UsageError("--include and --exclude require a single clip as input, got a batch")
    worker_context: AbstractContextManager[ChunkWorkers | None] = nullcontext()
    if cluster_address is None:
        worker_context = closing(ProcessWorkers(settings, worker_count))
    elif plan.is_single_clip:
        from movseg.jobs.cluster import connect_to_cluster

        worker_context = connect_to_cluster(cluster_address, settings, callbacks.on_warning)
        cluster_address = None
    with worker_context as workers:
        job_factory = partial(
            SegmentationJob,
            frame_range=frame_range,
            export_options=export_options,
            view=view,
            frame_rate=frame_rate,
            overwrite=overwrite,
            is_batch=not plan.is_single_clip,
            track_progress=callbacks.track_frames if plan.is_single_clip else ignore_progress,
            workers=workers,
        )
        yield from run_batch(
            plan, job_factory, settings, cluster_address=cluster_address, callbacks=callbacks
        )
