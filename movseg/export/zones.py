"""Zones and counting lines, as users specify them. Importing this module does not import NumPy."""

import math
import os
import re
from collections.abc import Iterable, Sized
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

Shape = tuple[int, ...]
"""Pixels from the top left corner: (x, y, width, height) of a box, or (x1, y1, x2, y2, ...) of a polygon."""
Zone = tuple[Shape, ...]
"""A union of shapes."""
Line = tuple[int, ...]
"""(x1, y1, x2, y2) in pixels."""

BOX_VALUE_COUNT = LINE_VALUE_COUNT = 4
MIN_POLYGON_VALUE_COUNT = 6
_SEPARATORS = r"[\s,;()\[\]]+"


def parse_zone(name: str, value: Any) -> Zone:
    """Parse the option `name`: None, a shape as numbers or text, a region file, or a list of those.

    Raises:
        ValueError: If a shape is invalid, or a file is unreadable.
    """
    shapes: list[Shape] = []
    for item in _list_items(value):
        if isinstance(item, os.PathLike) or (isinstance(item, str) and not re.fullmatch(r"[-\d\s,.]*", item)):
            shapes += _read_region_file(name, Path(item))
        else:
            shapes.append(_validate_shape(name, _parse_coordinates(name, item)))
    return tuple(shapes)


def parse_lines(value: Any) -> tuple[Line, ...]:
    """Parse None, a line as numbers or text, or a list of those. Raise ValueError for an invalid line."""
    lines = tuple(_parse_coordinates("line", item) for item in _list_items(value))
    for line in lines:
        if len(line) != LINE_VALUE_COUNT or line[:2] == line[2:]:
            raise ValueError(f"line requires two different points X1,Y1,X2,Y2, got {format_shape(line)}")
    return lines


def format_shape(shape: Shape) -> str:
    return ",".join(map(str, shape))


def get_vertices(shape: Shape) -> tuple[int, ...]:
    """Return the shape's (x1, y1, x2, y2, ...)."""
    if len(shape) != BOX_VALUE_COUNT:
        return shape
    x, y, width, height = shape
    return x, y, x + width, y, x + width, y + height, x, y + height


def render_zone_mask(roi: Zone, ignore: Zone, frame_size: tuple[int, int]) -> "np.ndarray | None":
    """Return the (H, W) bool mask of `roi` without `ignore`, or None if that is not restricted."""
    if not roi and not ignore:
        return None
    import cv2
    import numpy as np

    mask = np.full(frame_size[::-1], not roi, np.uint8)
    for zone, value in ((roi, 1), (ignore, 0)):
        for shape in zone:
            if len(shape) == BOX_VALUE_COUNT:
                cv2.rectangle(mask, shape, value, cv2.FILLED)
            else:
                cv2.fillPoly(mask, [np.reshape(shape, (-1, 2)).astype(np.int32)], value)
    return mask.view(bool)


def _list_items(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    items = list(value)
    if items and all(isinstance(item, Real) for item in items):
        return [items]
    if items and all(map(_is_point, items)):
        return [[coordinate for point in items for coordinate in point]]
    return items


def _is_point(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str) and len(value) == 2


def _parse_coordinates(name: str, value: Any) -> tuple[int, ...]:
    """Return the numbers of a string or a sequence, rounded to pixels."""
    items = [word for word in re.split(_SEPARATORS, value) if word] if isinstance(value, str) else value
    try:
        coordinates = [float(item) for item in items]
    except (TypeError, ValueError):
        coordinates = [math.nan]
    if not all(0 <= coordinate < math.inf for coordinate in coordinates):
        raise ValueError(f"{name} requires pixel coordinates >= 0, got {value!r}")
    if max(coordinates, default=0) <= 1 and any(coordinate % 1 for coordinate in coordinates):
        raise ValueError(f"{name} requires coordinates in pixels, not fractions of the frame, got {value!r}")
    return tuple(map(round, coordinates))


def _validate_shape(name: str, shape: Shape) -> Shape:
    if len(shape) != BOX_VALUE_COUNT:
        return _validate_polygon(name, shape, "X,Y,W,H, a region file or ")
    if min(shape[2:]) < 1:
        raise ValueError(f"{name} requires width >= 1 and height >= 1, got {format_shape(shape)}")
    return shape


def _validate_polygon(name: str, shape: Shape, alternatives: str = "") -> Shape:
    if len(shape) < MIN_POLYGON_VALUE_COUNT or len(shape) % 2:
        raise ValueError(f"{name} requires {alternatives}3 or more X,Y points, got {len(shape)} numbers")
    offsets = [(x - shape[0], y - shape[1]) for x, y in zip(shape[::2], shape[1::2], strict=True)]
    axis_x, axis_y = max(offsets, key=lambda offset: math.hypot(*offset))
    if not any(axis_x * y - axis_y * x for x, y in offsets):
        raise ValueError(f"{name} requires a polygon with an area, got {format_shape(shape)}")
    return shape


def _read_region_file(name: str, path: Path) -> list[Shape]:
    """Read DVR-Scan's format: one polygon per line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise ValueError(f"{name} requires numbers or a region file, got {str(path)!r}: {reason}") from error
    polygons = []
    for line_number, line in enumerate(lines, 1):
        location = f"{name}: line {line_number} of {path}"
        if coordinates := _parse_coordinates(location, line.partition("#")[0]):
            polygons.append(_validate_polygon(location, coordinates))
    if not polygons:
        raise ValueError(f"{name}: the region file {path} contains no polygon")
    return polygons
