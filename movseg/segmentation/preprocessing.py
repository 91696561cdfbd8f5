"""Resizes frames to the networks' input sizes, and normalizes brightness and exposure.

In array shapes, (h, w) is the size of the patch grid.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from movseg.concurrency import CpuLimiter, closing_if_generator
from movseg.image.transforms import downsample_2x, resize_image
from movseg.networks.config import DECODER_SCALE
from movseg.networks.feature_extractor import compute_patch_grid
from movseg.profiling import profile_section
from movseg.segmentation.order_statistics import compute_lower_quantile, compute_median
from movseg.video.frame import Frame

HIGHLIGHT_QUANTILE = 0.99
TARGET_HIGHLIGHT_LEVEL = 170
"""An image whose HIGHLIGHT_QUANTILE is below this level is amplified."""
MAX_GAIN = 3
BLUR_SIGMA_PER_GAIN = 0.35
"""Gain also amplifies noise, so each unit above 1 adds this many pixels of Gaussian blur."""
MIN_EXPOSURE_RATIO = 1.03
"""Smaller exposure changes are not compensated: the networks are trained to ignore them."""
MAX_LINEAR_EXPOSURE_RATIO = 1.5
"""A larger change usually has an offset and clips, so one gain does not compensate it."""
SATURATION_LEVEL = 245


@dataclass(frozen=True, slots=True)
class FramePyramid:
    """A frame at the three resolutions that the networks read.

    Attributes:
        decoder_image: (16h, 16w, 3) uint8 RGB.
        gray_image: (8h, 8w) uint8, the input of optical flow.
        thumbnail: (4h, 4w, 3) uint8 RGB.
        gain: The brightness gain that was applied to all three.
    """

    decoder_image: np.ndarray
    gray_image: np.ndarray
    thumbnail: np.ndarray
    gain: float

    @classmethod
    def from_image(
        cls, image: np.ndarray, grid_size: tuple[int, int], *, normalize_brightness: bool = True
    ) -> "FramePyramid":
        """Build the pyramid of an (H, W, 3) uint8 RGB `image` for a patch grid of `grid_size` (w, h)."""
        decoder_image = resize_image(image, (DECODER_SCALE * grid_size[0], DECODER_SCALE * grid_size[1]))
        gain = estimate_gain(decoder_image) if normalize_brightness else 1
        decoder_image = apply_gain(decoder_image, gain)
        half_size_image = downsample_2x(decoder_image)
        gray_image = cv2.cvtColor(half_size_image, cv2.COLOR_RGB2GRAY)
        return cls(decoder_image, gray_image, downsample_2x(half_size_image), gain)

    @property
    def grid_size(self) -> tuple[int, int]:
        height, width = self.decoder_image.shape[:2]
        return width // DECODER_SCALE, height // DECODER_SCALE

    def compute_half_size_image(self) -> np.ndarray:
        """Return (8h, 8w, 3) uint8 RGB. It is not stored, because only keyframes need it."""
        return downsample_2x(self.decoder_image)

    def get_backbone_input(self, image: np.ndarray) -> np.ndarray:
        """Return the original `image`, which is sharper than `decoder_image`, unless it needed gain."""
        return image if self.gain == 1 else self.decoder_image


def preprocess_frames(
    frames: Iterable[Frame], patch_count: int, cpu_limiter: CpuLimiter
) -> Generator[tuple[Frame, FramePyramid]]:
    """Yield each frame and its pyramid, on the first frame's grid of about `patch_count` patches."""
    grid_size = None
    with closing_if_generator(frames):
        for frame in frames:
            grid_size = grid_size or compute_patch_grid(frame.size, patch_count)
            with cpu_limiter.acquire_slot(), profile_section("flow"):
                pyramid = FramePyramid.from_image(frame.image, grid_size)
            yield frame, pyramid


def estimate_gain(image: np.ndarray) -> float:
    """Return the factor, from 1 to MAX_GAIN, that raises a uint8 image's highlights to the target level."""
    highlight_level = compute_lower_quantile(image[::8, ::8].astype(np.float32), HIGHLIGHT_QUANTILE)
    gain = TARGET_HIGHLIGHT_LEVEL / max(highlight_level, 1)
    return min(max(gain, 1), MAX_GAIN)


def apply_gain(image: np.ndarray, gain: float) -> np.ndarray:
    """Multiply a uint8 image at the decoder's resolution by `gain`, and blur the amplified noise."""
    if gain == 1:
        return image
    amplified = cv2.convertScaleAbs(image, alpha=gain)
    return cv2.GaussianBlur(amplified, (5, 5), BLUR_SIGMA_PER_GAIN * (gain - 1))


def estimate_exposure_ratio(source: np.ndarray, target: np.ndarray) -> float:
    """Return the median of `source / target` for two uint8 gray images, or 1 if it is close to 1."""
    source_levels, target_levels = (
        cv2.resize(image, None, None, 1 / 8, 1 / 8, cv2.INTER_AREA) + 1.0 for image in (source, target)
    )
    unsaturated_mask = np.maximum(source_levels, target_levels) < SATURATION_LEVEL
    if not unsaturated_mask.any():
        return 1
    ratio = compute_median((source_levels / target_levels)[unsaturated_mask])
    return ratio if max(ratio, 1 / ratio) > MIN_EXPOSURE_RATIO else 1


def is_exposure_jump(exposure_ratio: float) -> bool:
    return max(exposure_ratio, 1 / exposure_ratio) > MAX_LINEAR_EXPOSURE_RATIO


def match_exposure(
    source: np.ndarray, target: np.ndarray, exposure_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Equalize the exposure of two uint8 gray images, so that both saturate equally."""
    if is_exposure_jump(exposure_ratio):
        return _match_histograms(source, target)
    if exposure_ratio > 1:
        return source, cv2.convertScaleAbs(target, alpha=exposure_ratio)
    if exposure_ratio < 1:
        return cv2.convertScaleAbs(source, alpha=1 / exposure_ratio), target
    return source, target


def _match_histograms(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map the image with more distinct levels onto the other's histogram, because clipping has no inverse."""
    source_counts, target_counts = (np.bincount(image.ravel(), minlength=256) for image in (source, target))
    if source_counts @ source_counts > target_counts @ target_counts:
        return _match_histograms(target, source)[::-1]
    median_ranks = source_counts.cumsum() - source_counts / 2
    lookup_table = np.searchsorted(target_counts.cumsum(), median_ranks).astype(np.uint8)
    return cv2.LUT(source, lookup_table), target
