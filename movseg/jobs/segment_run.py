"""Brings a locked output directory up to date: first its masks, then their view, then the exports."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from movseg.concurrency import CpuLimiter, get_cpu_count
from movseg.errors import OutputError
from movseg.export.base import ExportContext
from movseg.export.options import ExportOptions
from movseg.export.registry import EXPORTERS
from movseg.jobs import export_plan
from movseg.jobs.chunked_pass import ChunkedPass
from movseg.jobs.export_plan import INTERRUPTED, ExportState, ExportUpdate
from movseg.jobs.frame_records import decode_frame
from movseg.jobs.mask_store import MaskStage, MaskStore, is_mask_name
from movseg.jobs.outputs import FrameStatistics, create_classifier, run_exporters
from movseg.jobs.result_source import MissingMaskError, ResultSource
from movseg.jobs.run_options import RunOptions
from movseg.jobs.task import SegmenterGetter
from movseg.jobs.view import (
    MaskView,
    ResultCorrector,
    StoredSelection,
    apply_view,
    correct_unedited_pixels,
    resolve_selection,
)
from movseg.progress import ProgressCallback
from movseg.segmentation.base import SegmentationResult, VideoSegmenter
from movseg.storage.conflicts import find_changed_keys, make_different_run_error
from movseg.storage.hashing import InputWatcher, hash_config
from movseg.storage.output_directory import OutputDirectory
from movseg.storage.report import VERSION_ENTRIES
from movseg.tracking.selection import TrackFilter, TrackSelection
from movseg.video.frame_range import FrameRangeReader

EVENT_EXPORTER_NAMES = {"events", "clips"}


class SegmentationRun:
    """The steps of one command on one clip. Each does only what the directory lacks.

    Attributes:
        has_written: Whether any step had something to do.
    """

    def __init__(
        self,
        directory: OutputDirectory,
        reader: FrameRangeReader,
        input_watcher: InputWatcher,
        options: RunOptions,
        on_progress: ProgressCallback,
    ) -> None:
        self.has_written = False
        self._directory = directory
        self._reader = reader
        self._input_watcher = input_watcher
        self._options = options
        self._on_progress = on_progress
        self._report = directory.report_entries
        self._store = MaskStore(directory)
        self._cpu_limiter = CpuLimiter(options.settings.threads or get_cpu_count())
        frame_names = None
        if self._store.is_complete and not self._store.has_records:
            frame_names = {frame["name"] for frame in self._report["frames"]}
        self._results = ResultSource(
            reader=reader,
            store=self._store,
            thread_count=self._cpu_limiter.slot_count,
            frame_names=frame_names,
        )
        self._min_area = self._get_min_area()
        self._view_hash = options.view.hash_options(self._min_area)
        self._selection: TrackSelection | None = None

    def update_directory(self, get_segmenter: SegmenterGetter, model_config: dict[str, Any]) -> None:
        """Run every step. `model_config` describes the model of an incomplete run."""
        if not self._store.is_complete:
            self._segment_clip(get_segmenter, model_config)
        elif missing_name := next(filter(is_mask_name, self._directory.missing_files), None):
            self._restore_masks(get_segmenter, self._directory.path / missing_name)
        try:
            self._update_view()
            self._update_exports()
        except MissingMaskError as error:
            self._restore_masks(get_segmenter, error.path)
            self._update_view()
            self._update_exports()

    def _segment_clip(self, get_segmenter: SegmenterGetter, model_config: dict[str, Any]) -> None:
        """Compute an incomplete run's masks and, unless there is a view, its exports in the same pass."""
        directory, options = self._directory, self._options
        self._remove_files(
            [name for name in directory.list_files() if not is_mask_name(name)], keep_edited=True
        )
        states = export_plan.create_export_states(self._options.export_options, self._store.hash_edits(), "")
        if options.view:
            states = []
        chunked_pass = ChunkedPass(directory, self._reader, options, states)
        names = [state.name for state in states if state.name not in chunked_pass.preview_names]
        if options.workers is None:
            self._cpu_limiter = get_segmenter().cpu_limiter
        export_options = options.export_options if states else ExportOptions()
        results = self._results.compute_results(
            _require_model(get_segmenter, model_config, directory.path),
            partial(chunked_pass.iter_chunks, model_config=model_config) if options.workers else None,
            needs_images=_needs_images(names, export_options),
        )
        with self._export_results(results, export_options, names) as entries:
            self._store.complete_records()
            if not chunked_pass.join_previews():
                states = [state for state in states if state.name in names]
            view_entries = {**MaskView().to_report_entries(), "view": ""}
            directory.mark_complete({**self._describe_exports(states), **view_entries, **entries})

    def _restore_masks(self, get_segmenter: SegmenterGetter, mask_path: Path | str | None) -> None:
        """Compute the masks of a complete run that were deleted or are corrupt, such as `mask_path`."""
        model_config = {**VERSION_ENTRIES, **get_segmenter().get_run_metadata()}
        if changed_keys := find_changed_keys(self._report, model_config):
            raise OutputError(
                f"is missing or corrupt, and the other masks come from another model (different "
                f"{', '.join(changed_keys)}); restore it, or pass --overwrite to compute all masks again",
                path=mask_path,
            )
        if self._report.get("view"):
            self._directory.update_report({"view": INTERRUPTED})
        results = self._results.compute_results(get_segmenter, None, needs_images=False)
        with closing(self._watch_results(results)) as watched_results:
            for _ in watched_results:
                pass
        self._directory.update_report({})
        self.has_written = True

    def _update_view(self) -> None:
        """Make the masks show the requested view, if they show another."""
        if self._report.get("view", "") == self._view_hash:
            return
        view = self._options.view
        with self._open_corrector() as correct_result:
            if view.track_filter:
                results = map(correct_result, self._replay_results("unfiltered"))
                self._selection = resolve_selection(results, view.track_filter, self._min_area)
            self._record_states(self._read_states(), {"view": INTERRUPTED})
            apply_view(
                self._store,
                self._replay_results("unfiltered"),
                correct_result,
                self._selection,
                self._min_area,
                has_clicks=bool(view.clicks),
            )
        self._directory.update_report({**view.to_report_entries(), "view": self._view_hash})
        self.has_written = True

    def _update_exports(self) -> None:
        """Write the exports that are missing or out of date, with one pass for each set of options."""
        mask_edits = self._store.hash_edits()
        states = export_plan.read_export_states(self._report, mask_edits)
        requested_states = export_plan.create_export_states(
            self._options.export_options, mask_edits, self._view_hash
        )
        updates = export_plan.plan_export_updates(states, requested_states, self._directory.missing_files)
        if not updates:
            return
        updated_globs = {update.state.output_globs for update in updates}
        # Until an update completes, its earlier state must match no command.
        states = [
            replace(state, mask_edits=INTERRUPTED) if state.output_globs in updated_globs else state
            for state in states
        ]
        self._record_states(states, {})

        for options in dict.fromkeys(update.state.options for update in updates):
            states = self._write_updates(
                [update for update in updates if update.state.options == options], states
            )

    def detect_motion(self) -> bool:
        """Return whether a run of version 0.1.0, which did not record it, has an event. Writes nothing."""
        frames = (decode_frame(record, self._reader.source.size) for record in self._report["frames"])
        results = filter(None, (self._store.load_result(frame, None, "filtered") for frame in frames))
        options = export_plan.parse_options_entry(self._report["exports"])
        context = ExportContext(output=self._directory, source=self._reader.source, options=options)
        run_exporters(context, [], results, self._cpu_limiter)
        return context.has_motion

    def _write_updates(self, updates: Sequence[ExportUpdate], states: list[ExportState]) -> list[ExportState]:
        """Write exports that have the same options, and return all states afterwards."""
        options = updates[0].state.options
        for update in updates:
            file_names = update.state.select_files(self._directory.list_files())
            self._remove_files(file_names, keep_edited=not update.replaces_edits)
        new_states = [update.state for update in updates]
        new_globs = {state.output_globs for state in new_states}
        other_states = [state for state in states if state.output_globs not in new_globs]
        names = [name for name in EXPORTERS if any(state.name == name for state in new_states)]
        results = self._results.replay_results("corrected", needs_images=_needs_images(names, options))
        with self._export_results(results, options, names, self._get_stored_selection()) as entries:
            earlier_summary = self._report["summary"]
            summary = earlier_summary | entries["summary"]
            if EVENT_EXPORTER_NAMES.isdisjoint(names) and any(
                state.name in EVENT_EXPORTER_NAMES for state in other_states
            ):
                summary["has_motion"] = earlier_summary.get("has_motion", summary["has_motion"])
            entries |= {
                "summary": summary,
                "losses": list(dict.fromkeys(self._report["losses"] + entries["losses"])),
            }
            self._directory.mark_complete({**self._describe_exports(other_states + new_states), **entries})
        return other_states + new_states

    @contextmanager
    def _export_results(
        self,
        results: Generator[SegmentationResult],
        options: ExportOptions,
        names: Sequence[str],
        selection: TrackSelection | None = None,
    ) -> Generator[dict[str, Any]]:
        """Run the exporters `names`, and yield report entries that are valid inside the block."""
        settings = self._options.settings
        context = ExportContext(
            output=self._directory,
            source=self._reader.source,
            options=options,
            thread_count=settings.threads,
            classifier=create_classifier(settings) if options.label else None,
            selection=selection,
            force_tracking=self._options.counts_categories or "categories" in self._report.get("summary", {}),
        )
        self.has_written = True
        with TemporaryFile("w+", dir=self._directory.staging_directory) as spool_file:
            statistics = FrameStatistics(spool_file)
            run_exporters(
                context, names, self._watch_results(results), self._cpu_limiter, statistics.add_result
            )
            self._input_watcher.verify_unchanged()
            yield statistics.to_report_entries(context)

    def _watch_results(self, results: Generator[SegmentationResult]) -> Generator[SegmentationResult]:
        with closing(results):
            for result in results:
                self._input_watcher.verify_unchanged()
                self._on_progress()
                yield result

    def _replay_results(self, stage: MaskStage) -> Generator[SegmentationResult]:
        return self._watch_results(self._results.replay_results(stage, needs_images=False))

    def _get_stored_selection(self) -> TrackSelection | None:
        track_filter = self._options.view.track_filter
        if not track_filter:
            return None
        if self._selection is None:
            self._selection = resolve_selection(
                self._replay_results("corrected"), TrackFilter(), self._min_area
            )
        return StoredSelection(track_filter, self._selection.summaries, store=self._store)

    @contextmanager
    def _open_corrector(self) -> Generator[ResultCorrector]:
        options = self._options
        if options.corrector is None:
            yield lambda result: result
            return
        input_key = hash_config(
            [self._report.get(key) for key in ("input_fingerprint", "span", "requested_rate")]
        )
        cache_directory = self._directory.staging_directory / f"corrections-{input_key}"
        with options.corrector.track_objects(
            options.settings, cache_directory, options.track_progress
        ) as corrections:
            yield partial(correct_unedited_pixels, self._store, corrections.correct_result)

    def _get_min_area(self) -> int:
        """Without a tracking export in the command, ids are those of the exports in the directory."""
        options = self._options.export_options
        earlier_min_area = None if options.needs_tracking else self._report["exports"].get("min_area")
        return earlier_min_area or options.get_min_area(self._reader.source.size)

    def _read_states(self) -> list[ExportState]:
        return export_plan.read_export_states(self._report, self._store.hash_edits())

    def _record_states(self, states: Sequence[ExportState], entries: dict[str, Any]) -> None:
        self._directory.update_report({"outputs": [state.to_json() for state in states], **entries})

    def _describe_exports(self, states: Sequence[ExportState]) -> dict[str, Any]:
        return export_plan.to_report_entries(states, self._options.export_options)

    def _remove_files(self, names: Iterable[str], *, keep_edited: bool) -> None:
        self._directory.remove_files(
            [name for name in names if not (keep_edited and self._directory.is_edited(name))]
        )


def _needs_images(exporter_names: Sequence[str], options: ExportOptions) -> bool:
    return options.label or any(EXPORTERS[name].needs_image for name in exporter_names)


def _require_model(
    get_segmenter: SegmenterGetter, model_config: dict[str, Any], path: Path
) -> SegmenterGetter:
    """Return a getter that rejects any model but that of `model_config`, so that a run never mixes two."""

    def get_same_segmenter() -> VideoSegmenter:
        segmenter = get_segmenter()
        if changed_keys := find_changed_keys(segmenter.get_run_metadata(), model_config):
            raise make_different_run_error(path, changed_keys)
        return segmenter

    return get_same_segmenter
