"""Synthetic videos with ground truth, for tests that run the packaged weights."""

import cv2
import numpy as np

from tests.clips import make_texture


def make_background(size, seed=0):
    """Return a low-contrast, multi-scale RGB texture on which optical flow is reliable."""
    layers = [make_texture(size, seed + 100 * grain, grain=grain).astype(np.float32) for grain in (3, 9, 30)]
    return (0.6 * sum(layers) / 3 + (30, 55, 20)).astype(np.uint8)


def draw_object(image, center, radius, seed):
    """Draw a red ellipse with dark spots on `image`, and return its mask."""
    rng = np.random.default_rng(seed)
    x, y = (round(value) for value in center)
    texture = np.full_like(image, (205, 60, 35))
    for dx, dy in rng.integers(-radius, radius, (14, 2)).tolist():
        cv2.circle(texture, (x + dx, y + dy), max(1, radius // 6), (25, 20, 20), -1, cv2.LINE_AA)
    ellipse = (x, y), (2.4 * radius, 2 * radius), 0
    mask = cv2.ellipse(np.zeros(image.shape[:2], np.uint8), ellipse, 1, -1) > 0
    image[mask] = texture[mask]
    return mask


def make_moving_and_static_objects(frame_count, size=(480, 270), *, seed=0, pan_speed=2, object_speed=3):
    """Return the images of a pan over two similar objects, the moving one's masks and the static one's."""
    width, height = size
    radius = height // 8
    background = make_background((width + pan_speed * frame_count, height), seed)
    images, moving_masks, static_masks = [], [], []
    for index in range(frame_count):
        camera_x = pan_speed * index
        image = background[:, camera_x : camera_x + width].copy()
        static_masks.append(draw_object(image, (0.75 * width - camera_x, 0.28 * height), radius, seed))
        displacement = abs((object_speed * index + width // 2) % width - width // 2)
        moving_masks.append(draw_object(image, (0.25 * width + displacement, 0.7 * height), radius, seed + 1))
        images.append(image)
    return images, np.array(moving_masks), np.array(static_masks)
