"""Samples a clip's backgrounds and sprites from DUTS, rejecting images with ambiguous ground truth."""

import zlib
from collections import deque
from collections.abc import Generator, Sequence

import cv2
import numpy as np

from movseg.datasets.duts import DutsSample
from movseg.errors import InputError

SCENE_IMAGE_PREFIX = "sun_"
"""DUTS's images from the SUN scene database. The others, from ImageNet, mostly show objects."""
MIN_TEXTURE_LEVELS = 2
"""Median local contrast in gray levels. Camera motion is unobservable on a textureless image."""
MIN_SPRITE_CONTRAST_LEVELS = 35
"""Mean difference in gray levels between a sprite and the background behind it."""
MIN_BOX_FILL_RATIO = 0.45
MAX_ASPECT_RATIO = 2
MIN_SPRITE_SIDE_LENGTH = 64
MIN_BORDER_DISTANCE = 4
SPRITE_PADDING = 2
"""Transparent pixels around a sprite, so that warping antialiases its edges."""
MAX_TRANSPARENT_ALPHA = 127


class AssetSampler:
    """A random source of images and numbers, determined by `seed_name` and `clip_index`."""

    def __init__(self, samples: Sequence[DutsSample], seed_name: str, clip_index: int) -> None:
        self.clip_index = clip_index
        self.rng = np.random.default_rng([zlib.crc32(seed_name.encode()), clip_index])
        self._image_directory = samples[0].image_path.parent
        self._shuffled_samples = deque(samples[index] for index in self.rng.permutation(len(samples)))

    def sample_signed_uniform(self, min_magnitude: float, max_magnitude: float) -> float:
        return float(self.rng.choice([-1, 1]) * self.rng.uniform(min_magnitude, max_magnitude))

    def sample_object_image(self, size: tuple[int, int]) -> np.ndarray:
        """Return an RGB image of a salient object, scaled to cover `size` (width, height)."""
        return self._sample_image(size, 0.08, 0.5, is_scene_image=False)

    def sample_background(self, size: tuple[int, int]) -> np.ndarray:
        """Return an RGB image without a salient object, scaled to cover `size` (width, height)."""
        return self._sample_image(size, 0, 0.03, is_scene_image=True)

    def sample_sprite(self, object_size: float, background: np.ndarray, x: float, y: float) -> np.ndarray:
        """Return an RGBA image of one complete object.

        Args:
            object_size: Square root of the area of the object's box, in pixels.
            background: The object contrasts with this RGB image at (`x`, `y`) from its center.
        """
        center = background.shape[1] / 2 + x, background.shape[0] / 2 + y
        patch = cv2.getRectSubPix(background, (round(object_size), round(object_size)), center)
        background_level = _convert_to_gray(patch).mean()
        candidates = self._iter_images("a complete object with enough contrast", is_scene_image=False)
        while True:
            sprite = _crop_to_object(next(candidates))
            if sprite is None:
                continue
            differences = np.abs(_convert_to_gray(sprite) - background_level)
            if differences[sprite[..., 3] > MAX_TRANSPARENT_ALPHA].mean() >= MIN_SPRITE_CONTRAST_LEVELS:
                return _pad_sprite(_scale_image(sprite, object_size / np.sqrt(sprite[..., 3].size)))

    def _sample_image(
        self,
        size: tuple[int, int],
        min_object_fraction: float,
        max_object_fraction: float,
        *,
        is_scene_image: bool,
    ) -> np.ndarray:
        requirement = f"texture and an object area of {min_object_fraction:.0%} to {max_object_fraction:.0%}"
        candidates = self._iter_images(requirement, is_scene_image=is_scene_image)
        while True:
            image = next(candidates)
            height, width = image.shape[:2]
            if (
                width > height
                and min_object_fraction <= image[..., 3].mean() / 255 <= max_object_fraction
                and _measure_texture(image) >= MIN_TEXTURE_LEVELS
            ):
                self._shuffled_samples.popleft()  # The two shots of a cut must have different backgrounds.
                return _scale_image(image[..., :3], max(size[0] / width, size[1] / height))

    def _iter_images(self, requirement: str, *, is_scene_image: bool) -> Generator[np.ndarray]:
        """Continue through the samples from the previous position, and fail after one full cycle."""
        for _ in range(len(self._shuffled_samples)):
            self._shuffled_samples.rotate()
            sample = self._shuffled_samples[0]
            if sample.image_path.name.startswith(SCENE_IMAGE_PREFIX) == is_scene_image:
                yield sample.read_rgba()
        raise InputError(f"found no image with {requirement}", path=self._image_directory)


def _crop_to_object(image: np.ndarray) -> np.ndarray | None:
    """Return None unless the object is one compact component that does not touch the image border."""
    mask = image[..., 3] > MAX_TRANSPARENT_ALPHA
    label_count, _, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    if label_count != 2:
        return None
    left, top, width, height, area = statistics[1]
    border_distance = min(left, top, image.shape[1] - left - width, image.shape[0] - top - height)
    short_side, long_side = sorted((width, height))
    is_compact = area >= MIN_BOX_FILL_RATIO * width * height and long_side <= MAX_ASPECT_RATIO * short_side
    if border_distance < MIN_BORDER_DISTANCE or short_side < MIN_SPRITE_SIDE_LENGTH or not is_compact:
        return None
    return image[top : top + height, left : left + width]


def _pad_sprite(sprite: np.ndarray) -> np.ndarray:
    padded = np.pad(sprite, ((SPRITE_PADDING,), (SPRITE_PADDING,), (0,)), "edge")
    padded[..., 3] = np.pad(sprite[..., 3], SPRITE_PADDING)
    return padded


def _convert_to_gray(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _measure_texture(image: np.ndarray) -> float:
    gray_image = _convert_to_gray(image)
    return float(np.median(np.abs(gray_image - cv2.blur(gray_image, (9, 9)))))


def _scale_image(image: np.ndarray, scale: float) -> np.ndarray:
    return cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
