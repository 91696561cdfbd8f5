"""Errors of a sequence of mattes: SAD (Rhemann et al., CVPR 2009) and dtSSD (Erofeev et al., BMVC 2015)."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np


class MatteErrors(NamedTuple):
    """Means over a clip. Alpha is scaled to [0, 1], and every pixel of the frame counts.

    Attributes:
        sad: Sum of absolute differences from the true alpha, in thousands of pixels per frame.
        dtssd: Euclidean norm of the error in alpha's change between consecutive frames.
    """

    sad: float
    dtssd: float


def compute_matte_errors(alpha_pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> MatteErrors:
    """Score the (estimated, true) (H, W) uint8 alphas of at least two consecutive frames."""
    absolute_errors, temporal_errors = [], []
    previous_error = None
    for alpha, true_alpha in alpha_pairs:
        error = cv2.subtract(alpha, true_alpha, dtype=cv2.CV_16S)
        absolute_errors.append(cv2.norm(error, cv2.NORM_L1) / 255)
        if previous_error is not None:
            temporal_errors.append(cv2.norm(error, previous_error, cv2.NORM_L2) / 255)
        previous_error = error
    return MatteErrors(fmean(absolute_errors) / 1000, fmean(temporal_errors))
