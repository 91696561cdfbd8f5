"""A user's own videos in the DAVIS directory layout, with masks for some or all frames."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from movseg.datasets.base import list_subdirectories, read_mask
from movseg.datasets.davis import read_davis
from movseg.errors import InputError
from movseg.image.io import read_raw_image
from movseg.image.listing import list_image_files
from movseg.image.transforms import format_size
from movseg.video.base import FileSource
from movseg.video.source import open_source


@dataclass(frozen=True)
class CustomSequence:
    source: FileSource
    mask_directory: Path
    mask_paths: dict[int, Path]
    """Keyed by frame index, in ascending order."""

    def iter_frames(self, frame_indices: set[int]) -> Generator[tuple[int, np.ndarray]]:
        """Decode the requested frames in one pass. Unannotated indices past the end are skipped.

        Yields:
            The frame index and the (H, W, 3) uint8 RGB image at the working size.

        Raises:
            InputError: On a decode error, or if the video ends before an annotated frame.
        """
        index, last_requested_index = -1, max(frame_indices)
        with closing(self.source.frames()) as frames:
            for frame in frames:
                if self.source.losses:
                    reason = f"{self.source.losses[0]}; masks would be misaligned"
                    raise InputError(reason, path=self.source.path)
                index = frame.index
                if index in frame_indices:
                    yield index, frame.image
                if index >= last_requested_index:
                    return
        for mask_index, mask_path in self.mask_paths.items():
            if mask_index > index:
                raise InputError(f"{self.source.path.name} ends at frame {index}", path=mask_path)

    def read_ground_truth(self, index: int) -> np.ndarray:
        """Return an (H, W) bool mask: opaque pixels if the file has transparency, else non-black pixels."""
        path = self.mask_paths[index]
        alpha = np.atleast_3d(read_raw_image(path, cv2.IMREAD_UNCHANGED))[..., 3:]
        has_transparency = alpha.size and alpha.min() == 0
        mask = alpha[..., 0] > np.iinfo(alpha.dtype).max // 2 if has_transparency else read_mask(path)
        mask_size = mask.shape[1], mask.shape[0]
        if mask_size != self.source.size:
            reason = f"mask is {format_size(mask_size)}, but its frame is {format_size(self.source.size)}"
            raise InputError(reason, path=path)
        return mask


def load_custom_dataset(root: Path) -> list[CustomSequence]:
    """Pair each `Annotations/NAME/*.png` with `JPEGImages/NAME`, a frame directory or a video file.

    If `root` has `ImageSets`, as DAVIS does, only the train split is loaded.

    Raises:
        InputError: If the layout is invalid, or a mask does not correspond to exactly one frame.
    """
    video_root, mask_root = root / "JPEGImages", root / "Annotations"
    if not (video_root.is_dir() and mask_root.is_dir()):
        raise InputError("expected the subdirectories JPEGImages and Annotations", path=root)
    if (mask_root / "480p").is_dir() and not list_image_files(mask_root / "480p"):
        video_root, mask_root = video_root / "480p", mask_root / "480p"
    if (root / "ImageSets").is_dir():
        mask_directories = [mask_root / sequence.name for sequence in read_davis(root, "train")]
    else:
        mask_directories = [path for path in list_subdirectories(mask_root) if list_image_files(path)]
    if not mask_directories:
        raise InputError("no mask directories found; expected files such as CLIP/00000.png", path=mask_root)
    return [_load_sequence(video_root, directory) for directory in mask_directories]


def _load_sequence(video_root: Path, mask_directory: Path) -> CustomSequence:
    name = mask_directory.name
    matches = [
        path for path in video_root.glob("[!.]*") if name == (path.name if path.is_dir() else path.stem)
    ]
    if len(matches) != 1:
        reason = f"expected one video or directory named {name} in {video_root}, found {len(matches)}"
        raise InputError(reason, path=mask_directory)
    source = open_source(matches[0])
    with closing(source.frames()) as frames:
        if len(list(islice(frames, 2))) < 2:
            raise InputError("one frame shows no motion; add the adjacent frames", path=source.path)
    return CustomSequence(source, mask_directory, _index_masks(mask_directory, source.path))


def _index_masks(mask_directory: Path, video_path: Path) -> dict[int, Path]:
    """Match masks to frames by stem in a frame directory, and by frame index in a video file."""
    is_frame_directory = video_path.is_dir()
    frame_paths = list_image_files(video_path) if is_frame_directory else []
    indices_by_stem = {path.stem: index for index, path in enumerate(frame_paths)}
    mask_paths: dict[int, Path] = {}
    for path in list_image_files(mask_directory):
        if path.suffix.lower() != ".png":
            raise InputError("masks must be PNG files", path=path)
        is_frame_index = not is_frame_directory and path.stem.isdecimal()
        index = int(path.stem) if is_frame_index else indices_by_stem.get(path.stem)
        if index is None:
            raise InputError(f"{video_path.name} has no frame of this name", path=path)
        if index in mask_paths:
            raise InputError(f"{mask_paths[index].name} is a mask of the same frame", path=path)
        mask_paths[index] = path
    return dict(sorted(mask_paths.items()))
