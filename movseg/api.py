"""The public Python functions. They import NumPy and OpenCV when called, so that `import movseg` is fast."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Generator, Iterable, Sized
from contextlib import closing
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from movseg.correction.clicks import ClickValue, parse_clicks
from movseg.detection.results import DEFAULT_MIN_SCORE, Detection, validate_min_score
from movseg.errors import MovsegError
from movseg.export.options import ExportOptions
from movseg.flow.backends import BackendName, FlowConfig
from movseg.scanning.options import DEFAULT_SCAN_PRESET, ScanOptions
from movseg.scanning.results import ScanEvent
from movseg.segmentation.settings import (
    DEFAULT_THRESHOLD,
    DeviceName,
    PresetName,
    RefinerName,
    Settings,
    parse_optional_path,
    validate_device,
    validate_positive_integer,
)
from movseg.tracking.selection import SelectorList, TrackFilter
from movseg.video.frame_range import FrameRange, parse_frame_rate

if TYPE_CHECKING:
    import numpy as np

    from movseg.export.results import FrameResult
    from movseg.video.base import Source

logger = logging.getLogger(__name__)


class DamagedInputWarning(UserWarning):
    """A part of the input could not be decoded. The rest is used."""


class UndecidedInputWarning(UserWarning):
    """Stills could not be compared with another one, so they are not known to be empty.

    Attributes:
        paths: Those stills.
    """

    def __init__(self, message: str, paths: Iterable[Path] = ()) -> None:
        super().__init__(message)
        self.paths = list(paths)


def segment(
    video: str | int | os.PathLike[str] | Iterable[np.ndarray],
    *,
    live: bool = False,
    start: int | float | str | None = None,
    end: int | float | str | None = None,
    rate: float | str | Fraction | None = None,
    objects: bool = False,
    mattes: bool = False,
    min_area: int | None = None,
    keep: SelectorList = None,
    drop: SelectorList = None,
    include: ClickValue | Iterable[ClickValue] | None = None,
    exclude: ClickValue | Iterable[ClickValue] | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    preset: PresetName = "default",
    refine: RefinerName | None = None,
    device: DeviceName = "auto",
    threads: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | None = None,
    flow: BackendName = "dis",
    checkpoint: str | os.PathLike[str] | None = None,
    flow_from: str | os.PathLike[str] | None = None,
) -> Generator[FrameResult]:
    """Segment the independently moving objects of a video.

    The call validates its arguments, reads the first frame and loads the model. The keywords that are not
    listed here are the fields of `movseg.segmentation.settings.Settings`.

    Args:
        video: A video file, a directory of images, or an iterable of (H, W, 3) uint8 RGB arrays of one size.
            With `live`, also a camera index, a URL, or "-" for standard input.
        live: Yield each result without look-ahead, and drop frames rather than fall behind, which leaves
            gaps in `index`.
        start: The first frame, as an index (int), seconds (float) or text such as "1:30".
        end: The exclusive end, in the same forms.
        rate: Frames per second of an input without timestamps, such as arrays or images; 25 by default.
        objects: Track the objects, and fill each result's `objects`.
        mattes: Fill each result's `alpha` and `cutout`.
        min_area: Pixels that an object needs to be tracked; 0.1% of the frame by default.
        keep: The ids and categories of the only objects to mark, such as "2,5" or ["person", 3]. A file or
            a list is then tracked to its end before the first result, so that the categories are final.
        drop: Those of objects not to mark, likewise.
        include: Objects to add throughout their shot, each as "TIME:X,Y" or (time, x, y).
        exclude: Objects to remove, in the same forms.

    Returns:
        A generator of one result per frame, in order. If reading `video` fails, it yields the results of the
        preceding frames and then raises that exception. Decode errors issue a DamagedInputWarning.

    Raises:
        ValueError: If an argument is invalid.
        InputError: If `video` is unreadable or has no frames from `start` to `end`.
        SetupError: If a model, the device or an optional package is unavailable.
    """
    frame_range = FrameRange.parse(start, end)
    settings = Settings(
        preset=preset,
        refine=refine,
        threshold=threshold,
        device=device,
        threads=threads,
        weights=parse_optional_path("weights", weights),
        backbone=parse_optional_path("backbone", backbone),
        flow=flow,
        checkpoint=parse_optional_path("checkpoint", checkpoint),
        flow_from=parse_optional_path("flow_from", flow_from),
    )
    frame_rate = None if rate is None else parse_frame_rate(rate)
    track_filter = TrackFilter.parse(keep, drop)
    clicks = parse_clicks(include, exclude)
    if min_area is not None:
        validate_positive_integer("min_area", min_area)

    from movseg.export.results import ResultOptions, build_frame_results
    from movseg.jobs.streaming import open_result_stream
    from movseg.video.base import FileSource

    results, source = open_result_stream(
        video, settings, frame_range, frame_rate=frame_rate, is_live=live, clicks=clicks
    )
    options = ResultOptions(
        threshold=threshold,
        has_objects=objects,
        has_mattes=mattes,
        min_area=min_area,
        track_filter=track_filter,
        is_live=live,
        is_finite=not live and (source is not None or isinstance(video, Sized)),
    )
    frame_results = build_frame_results(
        results, options, source if isinstance(source, FileSource) and not live else None
    )
    if source is None:
        return frame_results
    _log_source_warnings(source.location, source.warnings)
    return _warn_on_decode_errors(frame_results, source)


def scan(
    inputs: str | int | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    live: bool = False,
    start: int | float | str | None = None,
    end: int | float | str | None = None,
    rate: float | str | None = None,
    keep: str | Iterable[str] | None = None,
    roi: object = None,
    ignore: object = None,
    min_area: int | None = None,
    pad_seconds: float = ExportOptions.pad_seconds,
    merge_seconds: float = ExportOptions.merge_seconds,
    threshold: float = DEFAULT_THRESHOLD,
    preset: PresetName = DEFAULT_SCAN_PRESET,
    device: DeviceName = "auto",
    threads: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | None = None,
) -> Generator[ScanEvent]:
    """Find when something moves in videos and stills, and what it is. Nothing is written to disk.

    The keywords that are not listed here are the options of `movseg scan`.

    Args:
        inputs: A video, a still, a directory tree of both, or a list of those. With `live`, one camera
            index, URL, or "-" for standard input.
        keep: The categories that start an event.
        roi: The zone in which motion counts: (x, y, width, height), the vertices of a polygon, a region
            file, or a list of those.
        ignore: The zone in which it does not, in the same forms.

    Returns:
        A generator of each input's events in order. An unreadable part, or an unreadable file among several,
        issues a DamagedInputWarning. Stills that cannot be judged issue an UndecidedInputWarning.

    Raises:
        ValueError: If an argument is invalid.
        InputError: If the only input is unreadable.
        SetupError: During iteration, if a model or the device is unavailable.
    """
    options = ScanOptions(
        event_options=ExportOptions(
            names=("events",),
            roi=roi,
            ignore=ignore,
            min_area=min_area,
            pad_seconds=pad_seconds,
            merge_seconds=merge_seconds,
        ),
        track_filter=TrackFilter.parse(keep),
        frame_range=FrameRange.parse(start, end),
        frame_rate=None if rate is None else parse_frame_rate(rate),
    )
    settings = Settings(
        preset=preset,
        refine="none",
        threshold=threshold,
        device=device,
        threads=threads,
        weights=parse_optional_path("weights", weights),
        backbone=parse_optional_path("backbone", backbone),
    )

    from movseg.scanning.streaming import WarningCallbacks, open_event_stream

    callbacks = WarningCallbacks(_issue_damage_warning, _issue_undecided_warning)
    return open_event_stream(inputs, settings, options, callbacks, is_live=live)


def segment_to_directory(
    video: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    *,
    export: str | Iterable[str] = (),
    start: int | float | str | None = None,
    end: int | float | str | None = None,
    rate: float | str | Fraction | None = None,
    keep: SelectorList = None,
    drop: SelectorList = None,
    include: ClickValue | Iterable[ClickValue] | None = None,
    exclude: ClickValue | Iterable[ClickValue] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write the files that `movseg segment` writes. Like it, resume a run or add exports to a finished one.

    Args:
        video: A video file, a directory of images, or a tree of those.
        output_directory: As `--output`.
        export: Export names, in a list or separated by commas.
        overwrite: Start again, after backing up the files that were edited.
        options: Fields of `Settings` or `ExportOptions`, such as `preset` or `lines`. The other keywords are
            those of `segment`.

    Returns:
        The output directory of each clip.

    Raises:
        ValueError: If an argument is invalid.
        TypeError: If a keyword is unknown.
        MovsegError: That of the first clip that failed, after the others have been processed.
    """
    export_values = {
        item.name: options.pop(item.name) for item in fields(ExportOptions) if item.name in options
    }
    export_names = tuple(export.split(",") if isinstance(export, str) else export)
    export_options = ExportOptions(names=export_names, **export_values)
    settings = Settings(**options)
    frame_range = FrameRange.parse(start, end)
    frame_rate = None if rate is None else parse_frame_rate(rate)
    if not os.fspath(output_directory):
        raise ValueError("output_directory must not be empty")

    from movseg.jobs.segment import segment_files
    from movseg.jobs.view import MaskView

    outcomes = segment_files(
        [Path(video)],
        Path(output_directory),
        settings,
        frame_range,
        export_options=export_options,
        view=MaskView(TrackFilter.parse(keep, drop), parse_clicks(include, exclude)),
        frame_rate=frame_rate,
        overwrite=overwrite,
    )
    directories = []
    for outcome in list(outcomes):
        if isinstance(outcome, MovsegError):
            raise outcome
        if outcome.decode_errors:
            _issue_damage_warning(outcome.input_path, outcome.decode_errors)
        _log_source_warnings(outcome.input_path, outcome.warnings)
        directories.append(outcome.output_directory)
    return directories


def estimate_flow(
    first: str | os.PathLike[str] | np.ndarray,
    second: str | os.PathLike[str] | np.ndarray,
    *,
    backend: BackendName = "dis",
    remove_camera: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    device: DeviceName = "auto",
) -> np.ndarray:
    """Estimate the optical flow from `first` to `second`.

    Args:
        first: An image file or an (H, W, 3) uint8 RGB array.
        second: The same, of the same size. Swap the two for the backward flow.
        backend: The flow method.
        remove_camera: Subtract the flow that camera motion explains.
        checkpoint: The backend's weights, if it needs any.
        device: The device of a backend that uses torch.

    Returns:
        (H, W, 2) float32 displacements in pixels, rightward and downward.

    Raises:
        ValueError: If an argument is invalid.
        InputError: If an image is unreadable or the sizes differ.
        SetupError: If the checkpoint or the device is unavailable.
    """
    flow_config = FlowConfig(backend, parse_optional_path("checkpoint", checkpoint))
    validate_device(device)

    from movseg.flow.camera import subtract_camera_flow
    from movseg.jobs.flow import load_configured_backend, read_image_pair

    first_image, second_image = read_image_pair(first, second)
    estimator = load_configured_backend(flow_config, device)
    (flow,) = estimator(first_image, second_image)
    return subtract_camera_flow(flow) if remove_camera else flow


def detect(
    pictures: str | os.PathLike[str] | np.ndarray,
    *,
    min_score: float = DEFAULT_MIN_SCORE,
    every: int = 1,
    device: DeviceName = "auto",
    threads: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | None = None,
) -> list[Detection]:
    """Detect objects in images. An image that cannot be decoded issues a DamagedInputWarning.

    Args:
        pictures: An image file, a directory of images, a video, or an (H, W, 3) uint8 RGB array.
        min_score: The lowest score to return, from 0 to 1.
        every: Interval between the images that are read; 1 reads all.
        device: The inference device; "auto" prefers a GPU.
        threads: Number of worker threads; None uses all cores.
        weights: A detector weights file to use instead of the packaged one.
        backbone: A directory with DINOv2-small's `model.safetensors`, to use instead of downloading it.

    Returns:
        The detections in image order, and by descending score within an image.

    Raises:
        ValueError: If an argument is invalid.
        InputError: If `pictures` is unreadable or contains no images.
        SetupError: If a model or the device is unavailable.
    """
    validate_min_score(min_score)
    validate_positive_integer("every", every)
    validate_device(device)
    if threads is not None:
        validate_positive_integer("threads", threads)
    weights_path = parse_optional_path("weights", weights)
    backbone_directory = parse_optional_path("backbone", backbone)

    from movseg.detection.detector import Detector
    from movseg.jobs.detect import detect_in_images
    from movseg.video.image_source import ImageSource, image_from_array

    source = ImageSource(Path(pictures), every) if isinstance(pictures, str | os.PathLike) else None
    images = source.iter_images() if source else [image_from_array(pictures)]
    detector = Detector(weights_path, device, backbone_directory)
    results = list(detect_in_images(images, detector, min_score, threads))
    if source and source.losses:
        _issue_damage_warning(source.path, source.losses)
    return [detection for result in results for detection in result.detections]


def _warn_on_decode_errors(results: Generator[FrameResult], source: Source) -> Generator[FrameResult]:
    """Warn at the first decode error, because the caller may stop early, and at the end if more followed."""
    reported_errors: list[str] = []
    with closing(results):
        for result in results:
            if not reported_errors and (reported_errors := list(source.losses)):
                _issue_damage_warning(source.location, reported_errors)
            yield result
    if source.losses != reported_errors:
        _issue_damage_warning(source.location, source.losses)


def _issue_undecided_warning(location: Path | str, paths: list[Path]) -> None:
    message = f"{location}: {len(paths)} undecided, starting with {paths[0].name}"
    warnings.warn(UndecidedInputWarning(message, paths), stacklevel=3)


def _log_source_warnings(location: Path | str, messages: list[str]) -> None:
    for message in messages:
        logger.warning("%s: %s", location, message)


def _issue_damage_warning(location: Path | str, messages: list[str]) -> None:
    warnings.warn(f"{location}: {'; '.join(messages)}", DamagedInputWarning, stacklevel=3)
