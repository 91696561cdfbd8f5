"""Scores mattes on generated clips, from the encoded video to the final alpha."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from movseg.benchmarks.matting import composites
from movseg.benchmarks.matting.metrics import MatteErrors, compute_matte_errors
from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.benchmarks.scenarios.rendering import FRAME_RATE
from movseg.benchmarks.sequences import open_save_directory
from movseg.datasets.duts import read_duts
from movseg.errors import InputError
from movseg.image.io import read_raw_image
from movseg.image.transforms import format_size
from movseg.matting.estimator import MatteEstimator
from movseg.progress import ProgressCallback
from movseg.segmentation.base import VideoSegmenter
from movseg.video.frame import Frame, format_frame_name
from movseg.video.source import open_source
from movseg.video.writer import CLIP_H264, open_video_writer


@dataclass(frozen=True)
class MattingBenchmarkResult:
    """The errors of each clip by name, and the description of what was scored."""

    clip_errors: dict[str, MatteErrors]
    metadata: dict[str, Any]

    @property
    def mean_errors(self) -> MatteErrors:
        return MatteErrors(*np.mean(list(self.clip_errors.values()), axis=0).tolist())

    def to_json(self) -> dict[str, Any]:
        clips = {name: errors._asdict() for name, errors in self.clip_errors.items()}
        return {**self.metadata, "clips": clips, "mean": self.mean_errors._asdict()}


class MattingBenchmark:
    """`clip_count` clips of each kind, made from the DUTS-TE images in `root`."""

    def __init__(self, root: Path, clip_count: int) -> None:
        self._samples = read_duts(root, "TE")
        self._clip_keys = {
            f"{kind}-{index}": (kind, index)
            for kind in composites.COMPOSITE_CONFIGS
            for index in range(clip_count)
        }
        self.clip_names = list(self._clip_keys)

    def evaluate_segmenter(
        self,
        segmenter: VideoSegmenter,
        on_progress: ProgressCallback = lambda: None,
        *,
        save_directory: Path | None = None,
        overwrite: bool = False,
    ) -> MattingBenchmarkResult:
        """Score the mattes that `--export soft` writes, and call `on_progress` after each clip.

        Args:
            save_directory: Receives each input video as `<clip name>.mp4`.
            overwrite: Replace the videos of a different run in `save_directory`.
        """
        run_config = {"command": "bench matting", "clips": self.clip_names}
        filenames = [f"{name}.mp4" for name in self.clip_names]
        with (
            open_save_directory(save_directory, run_config, filenames, overwrite=overwrite) as output,
            TemporaryDirectory() as directory,
        ):

            def get_mattes(name: str, clip: composites.CompositeClip) -> Generator[np.ndarray]:
                path = Path(directory, f"{name}.mp4")
                _write_clip(path, clip)
                if output:
                    output.write_bytes(path.name, path.read_bytes())
                return _estimate_mattes(segmenter, path)

            return MattingBenchmarkResult(
                self._score_clips(get_mattes, on_progress), segmenter.get_run_metadata()
            )

    def evaluate_directory(
        self, directory: Path, on_progress: ProgressCallback = lambda: None
    ) -> MattingBenchmarkResult:
        """Score the mattes `<clip name>/soft/00000.png`, ... in `directory`.

        Raises:
            InputError: If one is missing, unreadable or of another size than the clips.
        """
        clip_errors = self._score_clips(lambda name, _: _read_mattes(directory / name / "soft"), on_progress)
        return MattingBenchmarkResult(clip_errors, {"mattes": directory.name})

    def _score_clips(
        self,
        get_mattes: Callable[[str, composites.CompositeClip], Generator[np.ndarray]],
        on_progress: ProgressCallback,
    ) -> dict[str, MatteErrors]:
        clip_errors = {}
        for name, (kind, index) in self._clip_keys.items():
            assets = AssetSampler(self._samples, kind, index)
            clip = composites.CompositeClip(assets, composites.COMPOSITE_CONFIGS[kind])
            true_alphas = map(clip.render_alpha, range(composites.FRAME_COUNT))
            with closing(get_mattes(name, clip)) as alphas:
                clip_errors[name] = compute_matte_errors(zip(alphas, true_alphas, strict=True))
            on_progress()
        return clip_errors


def _write_clip(path: Path, clip: composites.CompositeClip) -> None:
    size = composites.FRAME_SIZE
    with open_video_writer(path, size, Fraction(FRAME_RATE), CLIP_H264) as writer:
        for index, image in enumerate(clip.render_images()):
            writer.write_frame(image, Frame(index, format_frame_name(index), index / FRAME_RATE, size, image))


def _estimate_mattes(segmenter: VideoSegmenter, path: Path) -> Generator[np.ndarray]:
    source = open_source(path)
    estimator = MatteEstimator()
    with closing(segmenter.run(source.frames())) as results, closing(source.frames(full_size=True)) as frames:
        for result, frame in zip(results, frames, strict=True):
            yield estimator.estimate_matte(frame.image, result.mask).alpha


def _read_mattes(directory: Path) -> Generator[np.ndarray]:
    for index in range(composites.FRAME_COUNT):
        path = directory / f"{format_frame_name(index)}.png"
        alpha = read_raw_image(path, cv2.IMREAD_GRAYSCALE)
        size = alpha.shape[1], alpha.shape[0]
        if size != composites.FRAME_SIZE:
            reason = f"matte is {format_size(size)}, expected {format_size(composites.FRAME_SIZE)}"
            raise InputError(reason, path=path)
        yield alpha
