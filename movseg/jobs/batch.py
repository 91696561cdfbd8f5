"""Runs one job for each clip of a batch, with one model per worker: this process, or a cluster's."""

import os
from collections import defaultdict
from collections.abc import Generator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from threading import Event

from movseg.errors import MovsegError
from movseg.jobs.discovery import BatchPlan
from movseg.jobs.layout import SUMMARY_FILE_NAME
from movseg.jobs.summary import BatchSummary
from movseg.jobs.task import CLIP_ERRORS, ClipTask, JobFactory, ResultT, SegmenterLoader, TaskSubmitter
from movseg.progress import NO_PROGRESS, BatchProgressCallback, ProgressCallback, ProgressCallbacks
from movseg.segmentation import factory
from movseg.segmentation.base import VideoSegmenter
from movseg.segmentation.settings import Settings

MAX_CONCURRENT_CLIPS = 2
"""Clips that one machine processes at once, so that one fills its pipeline while another drains."""


def run_batch(
    plan: BatchPlan,
    job_factory: JobFactory[ResultT],
    settings: Settings,
    *,
    cluster_address: str | None = None,
    callbacks: ProgressCallbacks = NO_PROGRESS,
) -> Generator[ResultT | MovsegError]:
    """Run a job for each clip of `plan`, and write `summary.csv` unless the plan is a single clip.

    Args:
        plan: The clips and their output directories.
        job_factory: Constructs the job for one clip.
        settings: Model settings, shared by all clips.
        cluster_address: Dask scheduler to which the jobs are sent. None runs them in this process.
        callbacks: Progress hooks.

    Yields:
        For each clip in order, its result or the error that stopped it.
    """
    for warning in plan.warnings:
        callbacks.on_warning(warning)
    tasks = _create_tasks(plan, job_factory, settings)
    if plan.is_single_clip and cluster_address is None:
        yield _run_single_task(tasks[0], callbacks)
        return
    with ExitStack() as stack:
        summary = None if plan.is_single_clip else BatchSummary(plan)
        if summary:
            stack.callback(summary.close)
        submit_task: TaskSubmitter
        if cluster_address is None:
            submit_task = stack.enter_context(_open_local_workers(plan, settings, callbacks))
        else:
            from movseg.jobs.cluster import connect_to_cluster

            cluster = stack.enter_context(connect_to_cluster(cluster_address, settings, callbacks.on_warning))
            submit_task = cluster.submit_task
        on_progress = stack.enter_context(callbacks.track_batch(len(tasks)))
        cancel_event = Event()
        stack.callback(cancel_event.set)
        if summary:
            summary.write_rows()
        futures = []
        for task in tasks:
            futures.append(_start_task(submit_task, task, on_progress, cancel_event))
            if summary:  # A clip's row does not wait for the clips before it.
                futures[-1].add_done_callback(partial(_record_result, summary, task.input_path))
        for task, future in zip(tasks, futures, strict=True):
            result = future.result()
            if summary:
                summary.add_result(task.input_path, result)
            yield result


def _record_result(summary: BatchSummary, input_path: Path, future: Future[ResultT | MovsegError]) -> None:
    if not future.cancelled() and future.exception() is None:
        summary.add_result(input_path, future.result())


def _create_tasks(
    plan: BatchPlan, job_factory: JobFactory[ResultT], settings: Settings
) -> list[ClipTask[ResultT]]:
    inputs_by_ancestor = defaultdict(list)
    for input_path in plan.output_directories:
        real_path = Path(os.path.realpath(input_path))
        for ancestor in (real_path, *real_path.parents):
            inputs_by_ancestor[str(ancestor)].append(input_path)
    return [
        ClipTask(
            job_factory=job_factory,
            input_path=input_path,
            output_directory=output_directory,
            other_inputs=inputs_by_ancestor[os.path.realpath(output_directory)],
            settings=settings,
        )
        for input_path, output_directory in plan.output_directories.items()
    ]


def _run_single_task(task: ClipTask[ResultT], callbacks: ProgressCallbacks) -> ResultT | MovsegError:
    """Run in the caller's thread. The model loads only if the job needs it."""

    @cache
    def get_segmenter() -> VideoSegmenter:
        with callbacks.track_loading():
            return factory.load_segmenter(task.settings)

    @cache
    def start_progress() -> ProgressCallback:
        """The display starts at the first frame, after that of the loading."""
        return stack.enter_context(callbacks.track_frames(task.input_path.name, job.expected_frame_count))

    try:
        job = task.create_job()
        with ExitStack() as stack:
            return job.run(get_segmenter, lambda: start_progress()())
    except CLIP_ERRORS as error:
        return error


@contextmanager
def _open_local_workers(
    plan: BatchPlan, settings: Settings, callbacks: ProgressCallbacks
) -> Generator[TaskSubmitter]:
    loader = SegmenterLoader(settings)
    # A new batch must fail before it writes anything. A repeated one may need no model.
    if not os.path.exists(plan.output_root / SUMMARY_FILE_NAME):  # noqa: PTH110
        with callbacks.track_loading():
            loader.get_segmenter()
    executor = ThreadPoolExecutor(MAX_CONCURRENT_CLIPS)

    def submit_task(
        task: ClipTask[ResultT], on_progress: BatchProgressCallback
    ) -> Future[ResultT | MovsegError]:
        return executor.submit(task.run_job, loader.get_segmenter, on_progress)

    try:
        yield submit_task
    finally:
        executor.shutdown(cancel_futures=True)


def _start_task(
    submit_task: TaskSubmitter,
    task: ClipTask[ResultT],
    on_progress: BatchProgressCallback,
    cancel_event: Event,
) -> Future[ResultT | MovsegError]:
    """Submit `task`, so that its reported fractions sum to exactly one clip."""
    remaining_fraction = 1.0

    def report_progress(clip_fraction: float, frame_count: int) -> None:
        nonlocal remaining_fraction
        if cancel_event.is_set():
            raise CancelledError
        clip_fraction = min(clip_fraction, remaining_fraction)  # A header can understate the frame count.
        remaining_fraction -= clip_fraction
        on_progress(clip_fraction, frame_count)

    future = submit_task(task, report_progress)
    future.add_done_callback(lambda _: on_progress(remaining_fraction, 0))
    return future
