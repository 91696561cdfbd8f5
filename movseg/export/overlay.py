"""`overlay.mp4`: a preview of the foreground, with ids, zones and counting lines if objects are tracked."""

from collections.abc import Generator
from contextlib import contextmanager

import cv2
import numpy as np

from movseg.export.base import ExportContext, FrameWriter
from movseg.export.masks import open_preview_writer
from movseg.export.options import ExportOptions
from movseg.export.zones import get_vertices
from movseg.image.drawing import BOX_COLORS, draw_caption, measure_caption
from movseg.image.transforms import get_working_size
from movseg.profiling import profile_section
from movseg.tracking.base import TrackedFrame, TrackedObject
from movseg.tracking.blobs import Blob, crop_blob
from movseg.tracking.classifier import UNKNOWN_LABEL
from movseg.tracking.counting import LineCounter

Color = tuple[int, int, int]
BoxXyxy = tuple[int, int, int, int]

TINT_COLOR = (255, 0, 128)
TINT_OPACITY = 0.4
OUTLINE_COLOR = (255, 255, 255)
ROI_COLOR = (255, 220, 0)
IGNORE_COLOR = (255, 60, 60)
LINE_COLOR = (0, 255, 255)
COUNT_BACKGROUND_COLOR = (0, 70, 70)
THICK_OUTLINE_MIN_SIDE_LENGTH = 360
CAPTION_ROW_OFFSETS = (0, -1, -2, 1, -3, 2)
ARROW_LENGTH_RATIO = 0.06
"""Relative to the image's shorter side."""


@contextmanager
def open_overlay_writer(context: ExportContext) -> Generator[FrameWriter]:
    """Write `overlay.mp4` at the working resolution."""

    def write_frame(tracked_frame: TrackedFrame) -> None:
        frame = tracked_frame.frame
        if context.options.needs_tracking:
            video.write_frame(_draw_tracking_overlay(context, tracked_frame), frame)
        else:
            video.write_frame(draw_mask_overlay(frame.image, tracked_frame.mask), frame)

    with open_preview_writer(context, "overlay.mp4", get_working_size(context.source.size)) as video:
        yield write_frame


@profile_section("writing")
def draw_mask_overlay(image: np.ndarray, mask: np.ndarray, *, tinted: bool = True) -> np.ndarray:
    """Outline and optionally tint the foreground.

    Args:
        image: (H, W, 3) uint8 RGB image. It is not modified.
        mask: Bool mask of any size, which is resized to the image.
        tinted: Whether to blend the foreground with `TINT_COLOR`.

    Returns:
        A new image, or `image` itself if the mask is empty.
    """
    blob = crop_blob(mask)
    if not blob:
        return image
    overlay = image.copy()
    _draw_blob(overlay, blob, mask.shape[::-1], TINT_COLOR if tinted else None)
    return overlay


def draw_zones(image: np.ndarray, options: ExportOptions, frame_size: tuple[int, int]) -> None:
    """Outline `options.roi` and `options.ignore`, which refer to `frame_size`, in place."""
    scale = np.divide(image.shape[1::-1], frame_size)
    for zone, color in ((options.roi, ROI_COLOR), (options.ignore, IGNORE_COLOR)):
        for shape in zone:
            points = np.rint(np.reshape(get_vertices(shape), (-1, 2)) * scale).astype(np.int32)
            cv2.polylines(image, [points], True, color, _get_thickness(image))


@profile_section("writing")
def _draw_tracking_overlay(context: ExportContext, tracked_frame: TrackedFrame) -> np.ndarray:
    frame, objects = tracked_frame.frame, tracked_frame.objects
    overlay = frame.image.copy()
    if np.count_nonzero(tracked_frame.mask) > sum(item.blob.area for item in objects):
        untracked_mask = tracked_frame.mask.copy()
        for item in objects:
            untracked_mask[item.blob.slices] &= ~item.blob.mask
        if untracked_blob := crop_blob(untracked_mask):
            _draw_blob(overlay, untracked_blob, frame.size, OUTLINE_COLOR)
    for item in objects:
        _draw_blob(overlay, item.blob, frame.size, _get_object_color(item))

    scale = np.divide(overlay.shape[1::-1], frame.size)
    draw_zones(overlay, context.options, frame.size)
    caption_boxes: list[BoxXyxy] = []
    for counter in context.line_counters:
        _draw_counting_line(overlay, counter, scale, caption_boxes)
    for item in objects:
        label = context.classifier.get_label(item.id) if context.classifier else UNKNOWN_LABEL
        text = f"{item.id} {item.category}" + (
            "" if label in (UNKNOWN_LABEL, item.category) else f": {label}"
        )
        position = _round_point(scale * (item.blob.x, item.blob.y))
        _draw_separate_caption(overlay, text, position, _get_object_color(item), caption_boxes)
    return overlay


def _draw_blob(image: np.ndarray, blob: Blob, frame_size: tuple[int, ...], tint_color: Color | None) -> None:
    """Tint and outline a blob of a frame of (width, height), in place."""
    scale = np.tile(np.divide(image.shape[1::-1], frame_size), 2)
    left, top, right, bottom = np.rint(blob.box_xyxy * scale).astype(int).tolist()
    crop = image[top:bottom, left:right]
    if not crop.size:
        return
    mask = cv2.resize(blob.mask.view(np.uint8), crop.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    if tint_color:
        matrix = np.column_stack([(1 - TINT_OPACITY) * np.eye(3), TINT_OPACITY * np.array(tint_color)])
        cv2.copyTo(cv2.transform(crop, matrix), mask, crop)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))
    cv2.drawContours(image, contours, -1, OUTLINE_COLOR, _get_thickness(image))


def _draw_counting_line(
    image: np.ndarray, counter: LineCounter, scale: np.ndarray, caption_boxes: list[BoxXyxy]
) -> None:
    """Draw the line, and for each direction an arrow and its count. Extend `caption_boxes`."""
    start, end = np.reshape(counter.line, (2, 2)) * scale
    thickness = _get_thickness(image)
    cv2.line(image, _round_point(start), _round_point(end), LINE_COLOR, thickness, cv2.LINE_AA)
    arrow = ARROW_LENGTH_RATIO * min(image.shape[:2]) * np.array(counter.normal)
    for direction, sign, fraction in zip(counter.directions, (1, -1), (0.3, 0.7), strict=True):
        center = start + fraction * (end - start)
        tail, tip = _round_point(center - sign * arrow), _round_point(center + sign * arrow)
        cv2.arrowedLine(image, tail, tip, LINE_COLOR, thickness, cv2.LINE_AA, tipLength=0.25)
        text = f"{direction} {counter.direction_counts[direction]}"
        position = _round_point(np.array([max(tail[0], tip[0]) + 3 * thickness, min(tail[1], tip[1])]))
        _draw_separate_caption(image, text, position, COUNT_BACKGROUND_COLOR, caption_boxes)


def _draw_separate_caption(
    image: np.ndarray, text: str, bottom_left: tuple[int, int], color: Color, caption_boxes: list[BoxXyxy]
) -> None:
    """Draw a caption on the nearest row where it overlaps none of `caption_boxes`, and add its box."""
    width, height = measure_caption(image, text)
    left = max(0, min(bottom_left[0], image.shape[1] - width))
    bottoms = [max(bottom_left[1] + offset * (height + 1), height) for offset in CAPTION_ROW_OFFSETS]
    column = [box for box in caption_boxes if box[0] < left + width and left < box[2]]
    bottom = min(bottoms, key=lambda y: sum(box[1] < y and y - height < box[3] for box in column))
    draw_caption(image, text, (left, bottom), color)
    caption_boxes.append((left, bottom - height, left + width, bottom))


def _get_object_color(item: TrackedObject) -> Color:
    return BOX_COLORS[(item.id - 1) % len(BOX_COLORS)]


def _get_thickness(image: np.ndarray) -> int:
    return 1 if min(image.shape[:2]) < THICK_OUTLINE_MIN_SIDE_LENGTH else 2


def _round_point(point: np.ndarray) -> tuple[int, int]:
    return round(point[0]), round(point[1])
