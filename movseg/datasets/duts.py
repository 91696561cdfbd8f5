"""DUTS (Wang et al., CVPR 2017): images with masks of their salient objects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from movseg.errors import InputError
from movseg.image.io import read_raw_image


@dataclass(frozen=True)
class DutsSample:
    image_path: Path
    mask_path: Path

    def read_rgba(self) -> np.ndarray:
        """Return the (H, W, 4) uint8 RGB image with its saliency mask as the alpha channel."""
        image = read_raw_image(self.image_path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        mask = read_raw_image(self.mask_path, cv2.IMREAD_GRAYSCALE)
        return np.dstack([image, cv2.resize(mask, image.shape[1::-1])])


def read_duts(root: Path, split: Literal["TR", "TE"] = "TR") -> list[DutsSample]:
    """Return the training (`TR`) or test (`TE`) samples, sorted by name.

    Args:
        root: The `DUTS-TR` or `DUTS-TE` directory, or its parent.
    """
    name = f"DUTS-{split}"
    directory = root / name if (root / name).is_dir() else root
    image_paths = sorted((directory / f"{name}-Image").glob("[!.]*.jpg"))
    if not image_paths:
        raise InputError(f"not a DUTS directory: no images in {name}-Image", path=root)
    return [DutsSample(path, directory / f"{name}-Mask" / f"{path.stem}.png") for path in image_paths]
