"""Drawing captions, boxes and soft masks on RGB images."""

from collections.abc import Sequence

import cv2
import numpy as np

BOX_COLORS = ((230, 25, 75), (0, 130, 200), (40, 150, 60), (235, 110, 20), (145, 30, 180), (0, 128, 128))
_MASK_OPACITY = 0.5
_BOX_THICKNESS = 2
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MIN_FONT_SCALE = 0.4
_SHORT_SIDE_AT_UNIT_FONT_SCALE = 900
_TEXT_COLOR = (255, 255, 255)
_TEXT_PADDING = 2


def measure_caption(image: np.ndarray, text: str) -> tuple[int, int]:
    """Return the (width, height) in pixels of the rectangle that `draw_caption` draws on `image`."""
    (text_width, text_height), descent = cv2.getTextSize(text, _FONT, _get_font_scale(image), 1)
    return text_width + 2 * _TEXT_PADDING, text_height + descent + _TEXT_PADDING


def draw_caption(
    image: np.ndarray, text: str, bottom_left: tuple[int, int], color: tuple[int, int, int]
) -> None:
    """Draw white text on a filled rectangle, in place.

    Args:
        image: (H, W, 3) uint8 RGB.
        text: One line of text.
        bottom_left: (x, y) of the rectangle in pixels. It is moved to keep the text inside the image.
        color: RGB color of the rectangle.
    """
    scale = _get_font_scale(image)
    width, height = measure_caption(image, text)
    _, descent = cv2.getTextSize(text, _FONT, scale, 1)
    left = max(0, min(bottom_left[0], image.shape[1] - width))
    bottom = max(bottom_left[1], height)
    cv2.rectangle(image, (left, bottom - height), (left + width - 1, bottom), color, cv2.FILLED)
    cv2.putText(
        image, text, (left + _TEXT_PADDING, bottom - descent), _FONT, scale, _TEXT_COLOR, 1, cv2.LINE_AA
    )


def draw_boxes(
    image: np.ndarray, boxes_xyxy: np.ndarray, captions: Sequence[str], masks: Sequence[np.ndarray]
) -> np.ndarray:
    """Return a copy of `image` with a tinted mask, an outline and a caption for each box.

    Args:
        image: (H, W, 3) uint8 RGB.
        boxes_xyxy: (N, 4) in pixels. The first box is drawn on top.
        captions: N captions.
        masks: N float32 masks from 0 to 1. Each covers the whole image, at any resolution.
    """
    canvas = image.copy()
    size = image.shape[1], image.shape[0]
    colors = [BOX_COLORS[index % len(BOX_COLORS)] for index in range(len(boxes_xyxy))]
    layers = list(zip(boxes_xyxy, captions, masks, colors, strict=True))[::-1]
    for _, _, mask, color in layers:
        weight = _MASK_OPACITY * cv2.resize(mask, size)
        canvas = cv2.blendLinear(np.full_like(canvas, color), canvas, weight, 1 - weight)
    for box_xyxy, caption, _, color in layers:
        left, top, right, bottom = box_xyxy.round().astype(int).tolist()
        cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), color, _BOX_THICKNESS)
        draw_caption(canvas, caption, (left, top), color)
    return canvas


def _get_font_scale(image: np.ndarray) -> float:
    short_side: int = min(image.shape[:2])
    return max(_MIN_FONT_SCALE, short_side / _SHORT_SIDE_AT_UNIT_FONT_SCALE)
