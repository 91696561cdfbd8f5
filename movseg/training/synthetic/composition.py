"""Image operations that turn catalog images into canvas-sized backgrounds and sprites."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from movseg.image.transforms import resize_image
from movseg.training.synthetic.catalog import MIXED_PRIOR, ImageCatalog, Prior
from movseg.training.synthetic.layers import (
    HEIGHT,
    WIDTH,
    Sprite,
    sample_fractal_noise,
    sample_log_uniform,
    sample_smooth_field,
)

CANVAS_SIZE = (WIDTH, HEIGHT)
MIN_OBJECT_AREA = 16
MAX_EXTRACTED_OBJECTS = 4
INPAINTING_SIZE = (64, 36)


def crop_to_size(image: np.ndarray, size: tuple[int, int], rng: Generator) -> np.ndarray:
    """Return a random crop of `image` that is resized, with a slight stretch, to (width, height)."""
    width, height = size
    source_height, source_width = image.shape[:2]
    stretch = np.clip(width / height * source_height / source_width, 0.75, 1.35) ** rng.random()
    scale = min(source_width * stretch / width, source_height / height) * rng.uniform(0.9, 1)
    crop_width, crop_height = max(1, int(scale * width / stretch)), max(1, int(scale * height))
    left = int((source_width - crop_width) * rng.beta(2, 2))
    top = int((source_height - crop_height) * rng.beta(2, 2))
    return resize_image(image[top : top + crop_height, left : left + crop_width], size)


def split_image(image: Sprite, rng: Generator) -> tuple[Sprite, list[Sprite]]:
    """Crop `image` to the canvas, and return its inpainted background and each of its connected objects."""
    image = replace(image, rgba=crop_to_size(image.rgba, CANVAS_SIZE, rng))
    alpha = image.rgba[..., 3]
    dilated = cv2.dilate((alpha > 64).view(np.uint8), np.ones((7, 7), np.uint8))
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(dilated)
    order = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA] * rng.uniform(0.3, 1, count - 1))
    objects = []
    for label in order[:MAX_EXTRACTED_OBJECTS]:
        rgba = image.rgba.copy()
        rgba[..., 3] = alpha * (labels == label)
        objects.append(replace(image, rgba=rgba))
    return inpaint_objects(image.rgba), [sprite for sprite in objects if sprite.area >= MIN_OBJECT_AREA]


def inpaint_objects(rgba: np.ndarray) -> Sprite:
    """Fill the masked pixels of a canvas with the surrounding colors and with texture from elsewhere."""
    image, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3)
    small_mask = cv2.dilate(resize_image(alpha, INPAINTING_SIZE), np.ones((2, 2), np.uint8))
    colors = cv2.inpaint(resize_image(image, INPAINTING_SIZE), small_mask, 2, cv2.INPAINT_TELEA)
    shifted = np.roll(image, (HEIGHT // 2, WIDTH // 2), (0, 1))
    texture = cv2.subtract(shifted, cv2.blur(shifted, (9, 9)), dtype=cv2.CV_16S)
    filled = cv2.add(resize_image(colors, CANVAS_SIZE), texture, dtype=cv2.CV_8U)
    cv2.copyTo(filled, (alpha > 96).view(np.uint8), image)
    return Sprite(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA))


def sample_background(catalog: ImageCatalog, rng: Generator, prior: Prior = MIXED_PRIOR) -> Sprite:
    """Return a canvas that shows no prominent object that can move."""
    if catalog.backgrounds and rng.random() < 0.55:
        image = catalog.backgrounds[int(rng.integers(len(catalog.backgrounds)))]()
        canvas = crop_to_size(image[:, :: rng.choice((1, -1))], CANVAS_SIZE, rng)
        return Sprite(cv2.cvtColor(canvas, cv2.COLOR_RGB2RGBA))
    candidates = [catalog.sample_image(prior, rng).rgba for _ in range(3)]
    emptiest = min(candidates, key=lambda rgba: cv2.mean(rgba)[3])
    return inpaint_objects(crop_to_size(emptiest, CANVAS_SIZE, rng))


def sample_mosaic(catalog: ImageCatalog, prior: Prior, rng: Generator) -> tuple[Sprite, list[Sprite]]:
    """Tile the canvas with images, so that objects are small and keep their own surroundings."""
    canvas = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    objects = []
    split_x = int(WIDTH * rng.uniform(0.35, 0.65))
    for left, right in ((0, split_x), (split_x, WIDTH)):
        split_y = int(HEIGHT * rng.uniform(0.35, 0.65))
        for top, bottom in ((0, HEIGHT),) if rng.random() < 0.5 else ((0, split_y), (split_y, HEIGHT)):
            image = catalog.sample_image(prior, rng)
            rgba = np.zeros_like(canvas)
            rgba[top:bottom, left:right] = crop_to_size(image.rgba, (right - left, bottom - top), rng)
            canvas |= rgba
            objects.append(replace(image, rgba=rgba))
    return inpaint_objects(canvas), [sprite for sprite in objects if sprite.area >= MIN_OBJECT_AREA]


def sample_object(catalog: ImageCatalog, prior: Prior, rng: Generator) -> Sprite:
    """Return an object that is cropped to its mask, and by preference not truncated by its image."""
    for _ in range(3):
        image = catalog.sample_image(prior, rng)
        alpha = image.rgba[..., 3]
        if max(border.mean() for border in (alpha[0], alpha[-1], alpha[:, 0], alpha[:, -1])) < 12:
            break
    x, y, width, height = image.box_xywh
    return replace(image, rgba=image.rgba[y : y + height, x : x + width]) if width else image


def paste_object(
    sprite: Sprite, background: Sprite, height: float, foot_xy: tuple[float, float], rng: Generator
) -> Sprite:
    """Return a canvas on which `sprite` is `height` pixels tall, with its bottom center at `foot_xy`.

    Its colors move toward the background's there, at times so far that it is camouflaged.
    """
    source_height, source_width = sprite.rgba.shape[:2]
    scale = min(height / source_height, 0.9 * WIDTH / source_width)
    size = max(3, round(source_width * scale * rng.uniform(0.9, 1.1))), max(3, round(source_height * scale))
    resized = resize_image(sprite.rgba, size)
    x, y = np.clip((foot_xy[0], foot_xy[1] - size[1] / 2), 0, (WIDTH - 1, HEIGHT - 1)).astype(int)
    surrounding_color = cv2.mean(background.rgba[max(0, y - 20) : y + 20, max(0, x - 20) : x + 20])[:3]
    blend = rng.uniform(0.35, 0.65) if rng.random() < 0.12 else rng.uniform(0, 0.2)
    gain = (1 - blend) * (rng.uniform(0.2, 0.7) if rng.random() < 0.22 else rng.uniform(0.8, 1.1))
    color_matrix = np.hstack([np.diag([gain, gain, gain, 1]), blend * np.c_[[*surrounding_color, 0]]])
    transform = cv2.getRotationMatrix2D((size[0] / 2, size[1]), rng.normal(0, 4), 1)
    transform[:, 2] = transform[:, 2] + np.subtract(foot_xy, (size[0] / 2, size[1]))
    return replace(sprite, rgba=cv2.warpAffine(cv2.transform(resized, color_matrix), transform, CANVAS_SIZE))


def extract_color_region(background: Sprite, rng: Generator) -> Sprite:
    """Return an irregular part of `background` whose outline follows the edges of the image."""
    small = resize_image(background.rgba, (WIDTH // 2, HEIGHT // 2))[..., :3]
    blurred = cv2.GaussianBlur(small, (0, 0), sample_log_uniform(rng, 0.6, 3))
    greenness = np.array([-1, 1.5, -1])
    projection = greenness if rng.random() < 0.3 else rng.normal(size=3)
    score = cv2.transform(blurred.astype(np.float32), projection[None])
    envelope = cv2.resize(sample_smooth_field(rng, 3, 1), score.shape[::-1])
    score = score / (score.std() + 1e-3) + envelope
    selected = score > np.quantile(score[::4, ::4], rng.uniform(0.5, 0.93))
    rgba = background.rgba.copy()
    rgba[..., 3] = cv2.resize(selected * np.uint8(255), CANVAS_SIZE)
    return Sprite(rgba)


def draw_occluders(background: Sprite, rng: Generator) -> Sprite:
    """Return poles, foliage or a fence, textured from a corner of `background`."""
    alpha = np.zeros((HEIGHT, WIDTH), np.uint8)
    if rng.random() < 0.25:
        spacing, thickness, slant = int(rng.integers(14, 60)), int(rng.integers(2, 7)), rng.normal(0, 40)
        for x in range(-100, WIDTH + 100, spacing):
            cv2.line(alpha, (x, int(rng.integers(5))), (int(x + slant), HEIGHT), 255, thickness, cv2.LINE_AA)
    else:
        for _ in range(rng.integers(1, 4)):
            x, y, slant = int(rng.integers(WIDTH)), int(rng.integers(HEIGHT)), int(rng.normal(0, 20))
            if rng.random() < 0.7:
                thickness = int(sample_log_uniform(rng, 3, 60))
                cv2.line(alpha, (x - slant, 0), (x + slant, HEIGHT), 255, thickness, cv2.LINE_AA)
                continue
            leaves = rng.integers((x - 50, y - 50, 12, 4, 0), (x + 50, y + 50, 44, 16, 180), (25, 5))
            for center_x, center_y, length, width, angle in leaves.tolist():
                cv2.ellipse(alpha, ((center_x, center_y), (length, width), angle), 255, -1, cv2.LINE_AA)
    rgba = resize_image(background.rgba[-HEIGHT // 2 :, : WIDTH // 2], CANVAS_SIZE)
    rgba = cv2.convertScaleAbs(rgba, alpha=rng.uniform(0.4, 1.4))
    rgba[..., 3] = alpha
    return Sprite(rgba)


def draw_shadow(sprite: Sprite, rng: Generator) -> Sprite:
    """Return the silhouette of `sprite` on the ground, as a shadow or as a reflection."""
    _, top, _, height = sprite.box_xywh
    foot_y = top + height
    if rng.random() < 0.25:
        vertical_scale, shear, color_gain = -rng.uniform(0.5, 1), 0.0, 0.7
    else:
        vertical_scale, shear, color_gain = rng.choice((-1, 1)) * rng.uniform(0.1, 0.5), rng.normal(0, 0.7), 0
    transform = np.array([[1, shear, -shear * foot_y], [0, vertical_scale, (1 - vertical_scale) * foot_y]])
    blur_size = int(rng.integers(1, 3 + min(height // 20, 6)))
    projected = cv2.blur(cv2.warpAffine(sprite.rgba, transform, CANVAS_SIZE), (blur_size, blur_size))
    return Sprite(cv2.transform(projected, np.diag([color_gain] * 3 + [rng.uniform(0.25, 0.8)])))


def draw_foam(envelope: np.ndarray, rng: Generator) -> Sprite:
    """Return foam, dust or smoke, which is dense where the (HEIGHT, WIDTH) `envelope` is above 0."""
    texture = sample_fractal_noise(rng, rng.uniform(0.8, 3))
    opacity = np.clip((0.6 * texture + envelope) * sample_log_uniform(rng, 0.4, 3), 0, 1)
    shading = np.clip(rng.uniform(170, 255) + np.flip(texture) * rng.uniform(3, 25), 0, 255)
    rgba = cv2.cvtColor(shading.astype(np.uint8), cv2.COLOR_GRAY2RGBA)
    rgba[..., 3] = opacity * rng.uniform(170, 255)
    return Sprite(rgba)


def draw_wake(sprite: Sprite, direction: np.ndarray, rng: Generator) -> Sprite:
    """Return the foam or dust that trails an object which moves along the (x, y) `direction`."""
    x, y, width, height = sprite.box_xywh
    length = max(width, height) * rng.uniform(0.8, 4)
    start = np.array([x + width / 2, y + height * rng.uniform(0.75, 1)])
    end = start - length * direction * (1, 0.4) / (np.linalg.norm(direction) + 1e-6)
    trail = np.zeros((HEIGHT // 4, WIDTH // 4), np.float32)
    thickness = max(1, round(height * rng.uniform(0.2, 0.8) / 4))
    cv2.line(trail, (start / 4).astype(int).tolist(), (end / 4).astype(int).tolist(), 1, thickness)
    envelope = cv2.resize(cv2.GaussianBlur(trail, (0, 0), 0.3 * thickness + 0.3), CANVAS_SIZE)
    return draw_foam(4 * envelope - 2.8, rng)
