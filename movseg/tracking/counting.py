"""Counts the tracks that cross a line segment, by direction."""

import math
from collections import Counter
from collections.abc import Sequence

from movseg.tracking.base import TrackedObject

HYSTERESIS_RATIO = 0.15
"""A box's center must pass the line by this fraction of the box's shorter side, so jitter does not count."""


class LineCounter:
    """Counts each crossing of a box's center.

    Args:
        line: (x1, y1, x2, y2) in pixels.

    Attributes:
        directions: The names of the two directions: ("right", "left") or ("down", "up").
        normal: The (x, y) unit vector of the first direction.
        crossing_counts: The number of crossings by (direction, track id).
        direction_counts: The number of crossings by direction.
    """

    def __init__(self, line: Sequence[int]) -> None:
        self.line = line
        x1, y1, x2, y2 = line
        self._length = math.hypot(x2 - x1, y2 - y1)
        self._tangent = (x2 - x1) / self._length, (y2 - y1) / self._length
        normal_x, normal_y = self._tangent[1], -self._tangent[0]
        is_vertical = abs(normal_x) >= abs(normal_y)
        sign = math.copysign(1, normal_x if is_vertical else normal_y)
        self.normal = sign * normal_x, sign * normal_y
        self.directions = ("right", "left") if is_vertical else ("down", "up")
        self.crossing_counts: Counter[tuple[str, int]] = Counter()
        self.direction_counts: Counter[str] = Counter()
        # Each track's last position on the side that it is known to be on, along the line and across it.
        self._positions: dict[int, tuple[float, float]] = {}

    def update_counts(self, objects: Sequence[TrackedObject]) -> None:
        """Process the objects of the next frame."""
        for item in objects:
            along, across = self._project_point(item.center)
            previous_along, previous_across = self._positions.setdefault(item.id, (along, across))
            if (across >= 0) != (previous_across >= 0):
                if abs(across) < HYSTERESIS_RATIO * min(item.box[2:]):
                    continue
                fraction = previous_across / (previous_across - across)
                if 0 <= previous_along + fraction * (along - previous_along) <= self._length:
                    direction = self.directions[0 if across >= 0 else 1]
                    self.crossing_counts[direction, item.id] += 1
                    self.direction_counts[direction] += 1
            self._positions[item.id] = along, across

    def _project_point(self, point: tuple[float, float]) -> tuple[float, float]:
        x, y = point[0] - self.line[0], point[1] - self.line[1]
        return x * self._tangent[0] + y * self._tangent[1], x * self.normal[0] + y * self.normal[1]
