"""Converts each supported dataset into clips of lazily loaded samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np

from movseg.datasets.base import AnnotatedSequence
from movseg.datasets.custom import CustomSequence, load_custom_dataset
from movseg.datasets.duts import DutsSample, read_duts
from movseg.datasets.flying_things import read_flying_things
from movseg.datasets.fusionseg import read_fusionseg
from movseg.errors import InputError
from movseg.flow.io import hash_file_metadata
from movseg.image.io import read_display_image
from movseg.image.listing import list_image_files
from movseg.image.transforms import format_size
from movseg.training.synthetic.catalog import ImageCatalog
from movseg.training.synthetic.rendering import SceneRenderer
from movseg.training.synthetic.scenes import generate_scene
from movseg.training.two_stream.config import StageName

HASH_LENGTH = 20
"""Hexadecimal digits of the hashes of sample keys, in cache file names and in `report.json`."""
RENDERED_SCENE_CACHE_SIZE = 64
FOREGROUND_THRESHOLD = 127
"""Of a uint8 alpha channel or soft mask."""


@dataclass(frozen=True)
class Sample:
    """One annotated frame, as functions that load its parts."""

    key: str
    """Unique among the samples in a cache."""
    load_frame: Callable[[], np.ndarray]
    """Returns (H, W, 3) uint8 RGB, like `load_next_frame`."""
    load_next_frame: Callable[[], np.ndarray]
    """For the last frame of a sequence, returns the previous frame."""
    load_mask: Callable[[], np.ndarray]
    """Returns (H, W) bool."""
    load_flow: Callable[[], np.ndarray] | None = None
    """Returns the (H, W, 2) float32 ground-truth flow to the next frame, in pixels."""

    def load_frame_and_mask(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame and its (H, W) uint8 mask of 0 and 255.

        Raises:
            InputError: If their sizes differ.
        """
        image, mask = self.load_frame(), self.load_mask()
        if image.shape[:2] != mask.shape:
            mask_size, frame_size = format_size(mask.shape[::-1]), format_size(image.shape[1::-1])
            raise InputError(f"mask size {mask_size} differs from frame size {frame_size}", path=self.key)
        return image, np.multiply(mask, 255, dtype=np.uint8)


Clip = Sequence[Sample]
"""Samples in temporal order, at a constant interval."""


def load_training_clips(root: Path, stage: StageName) -> list[Clip]:
    """Return each run of consecutive annotated frames. Of a public dataset, only the train split is read.

    Raises:
        InputError: If `root` has no supported layout, or `stage` is "memory" and no run has two frames.
    """
    clips = [clip for samples in _read_sequences(root, stage) for clip in _split_at_gaps(samples)]
    if stage == "memory":
        clips = [clip for clip in clips if len(clip) > 1]
    if not clips:
        raise InputError("training the memory requires masks of consecutive frames, found none", path=root)
    return clips


def make_sequence_samples(
    sequence: AnnotatedSequence, read_flow: Callable[[int], np.ndarray] | None = None
) -> dict[int, Sample]:
    """Return the sample of each annotated frame, by frame index."""
    return {
        index: _make_frame_sample(sequence.frame_paths, index, sequence.read_ground_truth, read_flow)
        for index in sequence.annotated_indices
    }


def make_image_samples(images: Sequence[DutsSample]) -> list[Sample]:
    """Return one static sample per image, with the salient object as its foreground."""

    def make_sample(image: DutsSample) -> Sample:
        def load_frame() -> np.ndarray:
            return image.read_rgba()[..., :3].copy()

        def load_mask() -> np.ndarray:
            return image.read_rgba()[..., 3] > FOREGROUND_THRESHOLD

        return Sample(str(image.image_path), load_frame, load_frame, load_mask)

    return [make_sample(image) for image in images]


def make_synthetic_samples(images: Sequence[DutsSample], scene_count: int) -> list[Sample]:
    """Return one sample, with ground-truth flow, of each of `scene_count` scenes composed from `images`."""
    catalog = ImageCatalog.from_unlabeled(images)

    @lru_cache(maxsize=RENDERED_SCENE_CACHE_SIZE)
    def render_scene(scene_index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(scene_index)
        renderer = SceneRenderer(generate_scene(catalog, rng), rng)
        frame = renderer.render_frame(0)
        return {
            "frame": frame.image,
            "next_frame": renderer.render_frame(1).image,
            "mask": frame.mask > FOREGROUND_THRESHOLD,
            "flow": renderer.compute_flow(),
        }

    def make_sample(scene_index: int) -> Sample:
        return Sample(
            key=f"scene {scene_index}",
            load_frame=lambda: render_scene(scene_index)["frame"],
            load_next_frame=lambda: render_scene(scene_index)["next_frame"],
            load_mask=lambda: render_scene(scene_index)["mask"],
            load_flow=lambda: render_scene(scene_index)["flow"],
        )

    return [make_sample(scene_index) for scene_index in range(scene_count)]


def _read_sequences(root: Path, stage: StageName) -> list[dict[int, Sample]]:
    """Select the reader by the directory that the documentation lists for each dataset."""
    if (root / "JPEGImages").is_dir():
        return [_make_custom_samples(sequence) for sequence in load_custom_dataset(root)]
    if (root / "camera_data").is_dir():
        sequences = read_flying_things(root, "train")
        return [make_sequence_samples(sequence, sequence.read_flow) for sequence in sequences]
    if (root / "ground_truth").is_dir():
        return [make_sequence_samples(sequence) for sequence in read_fusionseg(root)]
    if (root / "DUTS-TR").is_dir() or (root / "DUTS-TR-Image").is_dir():
        images = read_duts(root)
        if stage == "motion":
            return [{0: sample} for sample in make_synthetic_samples(images, len(images))]
        return [{0: sample} for sample in make_image_samples(images)]
    raise InputError(
        "expected a subdirectory JPEGImages (DAVIS layout), camera_data (FlyingThings3D), "
        "ground_truth (FusionSeg), DUTS-TR or DUTS-TR-Image",
        path=root,
    )


def _make_custom_samples(sequence: CustomSequence) -> dict[int, Sample]:
    directory = sequence.source.path
    if not directory.is_dir():
        raise InputError("two-stream training expects a directory of frames, got a file", path=directory)
    frame_paths = list_image_files(directory)
    samples = {}
    for index, mask_path in sequence.mask_paths.items():
        # The key includes the file metadata, so that an edited mask invalidates the cache.
        key = f"{frame_paths[index]} ({hash_file_metadata([frame_paths[index], mask_path])})"
        sample = _make_frame_sample(frame_paths, index, sequence.read_ground_truth)
        samples[index] = replace(sample, key=key)
    return samples


def _make_frame_sample(
    frame_paths: Sequence[Path],
    index: int,
    read_ground_truth: Callable[[int], np.ndarray],
    read_flow: Callable[[int], np.ndarray] | None = None,
) -> Sample:
    next_index = index + 1 if index + 1 < len(frame_paths) else index - 1
    return Sample(
        key=str(frame_paths[index]),
        load_frame=partial(read_display_image, frame_paths[index]),
        load_next_frame=partial(read_display_image, frame_paths[next_index]),
        load_mask=partial(read_ground_truth, index),
        load_flow=partial(read_flow, index) if read_flow else None,
    )


def _split_at_gaps(samples: dict[int, Sample]) -> list[Clip]:
    # The frame index minus the position is constant within a run of consecutive frames.
    runs = groupby(enumerate(samples), key=lambda item: item[1] - item[0])
    return [[samples[frame_index] for _, frame_index in run] for _, run in runs]
