"""The job behind `movseg flow`, and the inputs of `movseg.estimate_flow`."""

import os
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from movseg.concurrency import create_worker_pool, get_cpu_count, map_bounded, prefetch
from movseg.errors import InputError
from movseg.flow.backends import BACKENDS, DEFAULT_BACKEND, FlowConfig, load_backend
from movseg.flow.base import FlowEstimator, FlowFormatName
from movseg.flow.camera import subtract_camera_flow
from movseg.flow.io import BACKWARD_DIRECTORY_NAME, FORMATS, FlowDirectory, read_flow
from movseg.flow.visualization import compute_color_scale, compute_peak_magnitude, flow_to_image
from movseg.image.io import read_display_image
from movseg.image.listing import is_single_image, list_image_files
from movseg.image.transforms import get_working_size, resize_image
from movseg.networks.runtime.factory import select_device
from movseg.progress import ProgressCallback, ProgressFactory, ignore_progress
from movseg.storage.directory_spec import OutputDirectorySpec
from movseg.storage.hashing import compute_input_fingerprint
from movseg.storage.output_directory import OutputDirectory
from movseg.video.arrays import frames_from_arrays
from movseg.video.base import FileSource, describe_frame_rate
from movseg.video.frame import Frame, format_frame_name
from movseg.video.frame_range import FrameRange, FrameRangeReader
from movseg.video.images import ImageSequence
from movseg.video.source import open_source
from movseg.video.writer import open_video_writer

VIDEO_FILENAME = "flow.mp4"
MAX_WORKER_COUNT = 4
"""Each worker holds several full-resolution flows, and OpenCV parallelizes within one too."""
WHOLE_RANGE = FrameRange()

FrameFlowEstimator = Callable[[Frame, Frame], list[np.ndarray]]
"""Returns the flows to write for two consecutive full-resolution frames, forward first."""


@dataclass(frozen=True, kw_only=True)
class FlowOutputOptions:
    """What `export_flow` writes.

    Attributes:
        file_format: Format of the flow files.
        backward: Whether to also write the flow from each frame to the previous one.
        remove_camera: Whether to subtract the camera's motion.
        frame_range: The frames between which flow is computed.
    """

    file_format: FlowFormatName = "flo"
    backward: bool = False
    remove_camera: bool = False
    frame_range: FrameRange = WHOLE_RANGE

    @property
    def suffix(self) -> str:
        return FORMATS[self.file_format].suffix

    def get_filenames(self, first: Frame, second: Frame) -> list[str]:
        """Return the names of the flow files of two consecutive frames, forward first."""
        filenames = [first.name + self.suffix]
        if self.backward:
            filenames.append(f"{BACKWARD_DIRECTORY_NAME}/{second.name}{self.suffix}")
        return filenames


@dataclass(frozen=True, kw_only=True)
class FlowJobResult:
    """The summary of a flow job.

    Attributes:
        field_count: Forward flow fields, one fewer than the frames.
        scale_pixels: Flow magnitude that is fully saturated in the video.
        decode_errors: One message per part of the input that could not be decoded.
        warnings: Messages about streams or pages of the input that were skipped.
    """

    field_count: int
    scale_pixels: float
    decode_errors: list[str]
    warnings: list[str]


def export_flow(
    input_paths: Sequence[Path],
    output_directory: Path,
    config: FlowConfig,
    options: FlowOutputOptions,
    *,
    device: str = "auto",
    overwrite: bool = False,
    progress: ProgressFactory = ignore_progress,
) -> FlowJobResult:
    """Write the flow from each frame to the next, and `flow.mp4`. An interrupted job resumes.

    Args:
        input_paths: One video, one directory of frames, or two images.
        output_directory: Created if it does not exist.
        config: The source of the flow.
        options: What to write.
        device: Torch device or `auto`, for a backend that uses torch.
        overwrite: Whether to replace the results of another run.
        progress: Displays the progress of both passes.

    Raises:
        InputError: If the input is unreadable or has fewer than two frames in the range.
        OutputError: If `output_directory` cannot be used.
        SetupError: If the backend cannot be loaded.
    """
    reader = FrameRangeReader(_open_flow_source(input_paths), options.frame_range, full_size=True)
    _validate_frame_count(reader)
    estimate_flows = _load_frame_flow_estimator(config, device, bidirectional=options.backward)
    fingerprints = [compute_input_fingerprint(path, list_image_files) for path in input_paths]
    run_config = {
        "command": "flow",
        "input_fingerprint": " ".join(fingerprints),
        "backend": config.compute_fingerprint(),
        "format": options.file_format,
        "backward": options.backward,
        "remove_camera": options.remove_camera,
    }
    if options.frame_range != WHOLE_RANGE:
        run_config["span"] = str(options.frame_range)
    # The other backends take gigabytes per pair.
    worker_count = min(get_cpu_count(), MAX_WORKER_COUNT) if config.backend == DEFAULT_BACKEND else 1
    output_pattern = re.compile(rf"\d{{5,}}{re.escape(options.suffix)}|{re.escape(VIDEO_FILENAME)}")
    spec = OutputDirectorySpec(
        output_directory,
        run_config,
        input_paths=[*input_paths, config.directory] if config.directory else input_paths,
        is_output_name=output_pattern.fullmatch,
        overwrite=overwrite,
    )
    with spec.acquire_directory() as output:
        report = output.completed_report or _write_outputs(
            reader, output, estimate_flows, options, worker_count, progress
        )
    rate_warnings = describe_frame_rate(None, has_timing=False)  # Flow is per frame, at any rate.
    return FlowJobResult(
        field_count=report["summary"]["fields"],
        scale_pixels=report["summary"]["scale_pixels"],
        decode_errors=report["losses"],
        warnings=[warning for warning in reader.source.warnings if warning not in rate_warnings],
    )


def resolve_flow_device(config: FlowConfig, device: str) -> str:
    """Resolve `auto`, without importing torch for a backend that does not use it."""
    if device == "auto" and not BACKENDS[config.backend].uses_torch:
        return "cpu"
    return select_device(device)


def load_configured_backend(config: FlowConfig, device: str) -> FlowEstimator:
    """Load the backend of `config` on `device`, which may be `auto`."""
    return load_backend(config.backend, resolve_flow_device(config, device), config.checkpoint)


def read_image_pair(
    first: str | os.PathLike[str] | np.ndarray, second: str | os.PathLike[str] | np.ndarray
) -> list[np.ndarray]:
    """Return two image files or arrays as (H, W, 3) uint8 RGB arrays at full resolution.

    Raises:
        InputError: If a file is unreadable, an array is invalid or the sizes differ.
    """
    images = [
        read_display_image(Path(image)) if isinstance(image, str | os.PathLike) else image
        for image in (first, second)
    ]
    list(frames_from_arrays(images))  # Validates the dtypes and shapes.
    return images


def _open_flow_source(input_paths: Sequence[Path]) -> FileSource:
    sources = [open_source(path) for path in input_paths]
    if len(sources) > 1:
        for path in input_paths:
            if path.is_dir() or not is_single_image(path):
                raise InputError("not an image; expected one video, one directory or two images", path=path)
        paths_by_name = {format_frame_name(index): path for index, path in enumerate(input_paths)}
        return ImageSequence(input_paths[0], paths_by_name)
    return sources[0]


def _validate_frame_count(reader: FrameRangeReader) -> None:
    with closing(reader.frames()) as frames:
        frame_count = len(list(islice(frames, 2)))
    if frame_count < 2:
        reason = f"optical flow requires at least 2 frames, got {frame_count}"
        raise InputError(reason, path=reader.source.path)


def _load_frame_flow_estimator(config: FlowConfig, device: str, *, bidirectional: bool) -> FrameFlowEstimator:
    if config.directory:
        directory = FlowDirectory(config.directory)
        return lambda first, second: directory.read_composed_flow(
            [first, second], first.size, bidirectional=bidirectional
        )
    estimator = load_configured_backend(config, device)
    return lambda first, second: estimator(first.image, second.image, bidirectional)


def _write_outputs(
    reader: FrameRangeReader,
    output: OutputDirectory,
    estimate_flows: FrameFlowEstimator,
    options: FlowOutputOptions,
    worker_count: int,
    progress: ProgressFactory,
) -> dict[str, Any]:
    """Write the flow files, then the video, whose color scale depends on all of them, then the report."""
    source = reader.source
    frame_count = options.frame_range.estimate_frame_count(source.frame_count, float(source.frame_rate))
    frames = [_drop_image(reader.first_frame)]
    peak_magnitudes = []
    with progress("Flow", frame_count and frame_count - 1) as on_progress:
        for frame, flow in _write_flow_files(reader, output, estimate_flows, options, worker_count):
            frames.append(_drop_image(frame))
            peak_magnitudes.append(compute_peak_magnitude(flow))
            on_progress()
    scale_pixels = compute_color_scale(peak_magnitudes)
    with progress("Video", len(frames)) as on_progress:
        _write_flow_video(source, frames, output, options.suffix, scale_pixels, on_progress)
    report = {"losses": source.losses, "summary": {"fields": len(frames) - 1, "scale_pixels": scale_pixels}}
    output.mark_complete(report)
    return report


def _drop_image(frame: Frame) -> Frame:
    return replace(frame, image=np.empty((0, 0, 3), np.uint8))


def _write_flow_files(
    reader: FrameRangeReader,
    output: OutputDirectory,
    estimate_flows: FrameFlowEstimator,
    options: FlowOutputOptions,
    worker_count: int,
) -> Generator[tuple[Frame, np.ndarray]]:
    """Write the missing or corrupt flow files.

    Yields:
        The second frame of each pair, and the pair's forward flow as read from its file.
    """

    def compute_missing_flows(pair: tuple[Frame, Frame]) -> tuple[Frame, Frame, dict[str, np.ndarray]]:
        filenames = options.get_filenames(*pair)
        if all(_is_flow_saved(output, filename) for filename in filenames):
            return *pair, {}
        flows = estimate_flows(*pair)
        if options.remove_camera:
            flows = [subtract_camera_flow(flow) for flow in flows]
        return *pair, dict(zip(filenames, flows, strict=True))

    with closing(prefetch(reader.frames(), 2)) as frames, create_worker_pool(worker_count) as pool:
        for first, second, flows in map_bounded(
            compute_missing_flows, pairwise(frames), pool, worker_count + 1
        ):
            for filename, flow in flows.items():
                with output.create_file(filename) as path:
                    FORMATS[options.file_format].write_file(path, flow)
            yield second, read_flow(output.path / (first.name + options.suffix))[0]


def _is_flow_saved(output: OutputDirectory, filename: str) -> bool:
    """Return True if an earlier run left a valid flow file."""
    if not output.has_file(filename):
        return False
    try:
        read_flow(output.path / filename)
    except InputError:
        return False
    return True


def _write_flow_video(
    source: FileSource,
    frames: Sequence[Frame],
    output: OutputDirectory,
    suffix: str,
    scale_pixels: float,
    on_progress: ProgressCallback,
) -> None:
    size = get_working_size(source.size)
    worker_count = min(get_cpu_count(), MAX_WORKER_COUNT)

    def render_image(frame: Frame) -> np.ndarray:
        flow, _ = read_flow(output.path / (frame.name + suffix))
        return flow_to_image(resize_image(flow, size), scale_pixels)

    with (
        output.create_file(VIDEO_FILENAME) as path,
        open_video_writer(path, size, source.frame_rate) as video,
        create_worker_pool(worker_count) as pool,
    ):
        # The last frame has no flow and repeats the previous image.
        images = map_bounded(render_image, [*frames[:-1], frames[-2]], pool, worker_count + 1)
        for frame, image in zip(frames, images, strict=True):
            video.write_frame(image, frame)
            on_progress()
