"""DAVIS 2016 (Perazzi et al., CVPR 2016) at 480p, read from the 2016 or the 2017 archive."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from movseg.datasets import Split
from movseg.datasets.base import read_mask, read_text_file
from movseg.datasets.download import DownloadCallback, download_zip_directory
from movseg.errors import InputError, translate_os_errors

# No digest is pinned: the publisher has replaced the archive at this URL several times.
ARCHIVE_URL = "https://graphics.ethz.ch/Downloads/Data/Davis/DAVIS-data.zip"
LICENSE_NOTICE = "1.9 GB, for non-commercial use under CC BY-NC 4.0"


@dataclass(frozen=True)
class DavisSequence:
    """An `AnnotatedSequence` in which every frame is annotated."""

    name: str
    frame_paths: list[Path]
    mask_paths: list[Path]
    """One per frame, with the frame's stem."""

    @property
    def annotated_indices(self) -> list[int]:
        return list(range(len(self.frame_paths)))

    def read_ground_truth(self, index: int) -> np.ndarray:
        return read_mask(self.mask_paths[index])


def read_davis(root: Path, split: Split) -> list[DavisSequence]:
    """Return the sequences of `split`, sorted by name.

    Args:
        root: Directory that contains `JPEGImages`, `Annotations` and `ImageSets`.

    Raises:
        InputError: If the split is not listed, or a frame or an annotation is missing.
    """
    root = Path(root)
    with translate_os_errors(InputError, root):
        names = _read_sequence_names(root, split)
    if not names:
        raise InputError(f"the {split} split lists no sequences", path=root)
    return [_read_sequence(root, name) for name in sorted(names)]


def get_davis_cache_directory() -> Path:
    """Return the target of `download_davis`. It exists only after a complete download."""
    return user_cache_path("movseg") / "datasets" / "DAVIS"


def download_davis(on_progress: DownloadCallback = lambda received_bytes, total_bytes: None) -> None:
    """Download the 2016 archive from its publisher and extract the 480p files to the cache directory."""
    subdirectories = ("JPEGImages/480p", "Annotations/480p", "ImageSets/480p")
    download_zip_directory(ARCHIVE_URL, get_davis_cache_directory(), subdirectories, on_progress)


def _read_sequence_names(root: Path, split: Split) -> set[str]:
    frame_list_2016 = root / "ImageSets" / "480p" / f"{split}.txt"
    sequence_list_2017 = root / "ImageSets" / "2016" / f"{split}.txt"
    if frame_list_2016.is_file():
        return {Path(path).parent.name for path in read_text_file(frame_list_2016).split()}
    if sequence_list_2017.is_file():
        return set(read_text_file(sequence_list_2017).split())
    raise InputError(
        f"not a DAVIS directory: expected ImageSets/480p/{split}.txt or ImageSets/2016/{split}.txt", path=root
    )


def _read_sequence(root: Path, name: str) -> DavisSequence:
    frame_directory = root / "JPEGImages" / "480p" / name
    frame_paths = sorted(frame_directory.glob("[0-9]*.jpg"))
    mask_paths = sorted((root / "Annotations" / "480p" / name).glob("[0-9]*.png"))
    if not frame_paths:
        raise InputError("no frames found, but the split lists this sequence", path=frame_directory)
    if unpaired_stems := {path.stem for path in frame_paths} ^ {path.stem for path in mask_paths}:
        raise InputError(
            f"frame {min(unpaired_stems)} of {name} lacks its image or its annotation", path=root
        )
    return DavisSequence(name, frame_paths, mask_paths)
