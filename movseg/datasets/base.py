"""The sequence interface of the segmentation datasets, and the file readers that they share."""

from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from movseg.errors import InputError, translate_os_errors
from movseg.image.io import read_raw_image


class AnnotatedSequence(Protocol):
    """A frame sequence with ground-truth masks for some or all frames."""

    @property
    def name(self) -> str:
        """Unique within the dataset. It may have several components, separated by `/`."""

    @property
    def frame_paths(self) -> list[Path]:
        """All frames, in temporal order."""

    @property
    def annotated_indices(self) -> list[int]:
        """Ascending indices into `frame_paths` of the frames with ground truth; never empty."""

    def read_ground_truth(self, index: int) -> np.ndarray:
        """Return the (H, W) bool mask of the moving objects in an annotated frame."""


def read_mask(path: Path) -> np.ndarray:
    """Return an (H, W) bool mask of the non-black pixels, which merges the objects of a palette image."""
    image = read_raw_image(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    return (image[..., 0] | image[..., 1] | image[..., 2]) != 0


def read_text_file(path: Path) -> str:
    """Return the text of a UTF-8 file without its byte order mark, or raise `InputError`."""
    with translate_os_errors(InputError, path):
        return path.read_text("utf-8-sig", errors="replace")


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted subdirectories that are not hidden; none if `directory` does not exist."""
    return sorted(path for path in directory.glob("[!.]*") if path.is_dir())
