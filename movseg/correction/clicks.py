"""Parses `--include` and `--exclude`, and records them in reports. Imports no NumPy."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypeAlias, get_args

from movseg.video.position import Position, parse_position

ClickAction = Literal["include", "exclude"]
ClickValue: TypeAlias = str | tuple[int | float | str, int, int]
"""`"TIME:X,Y"` or `(time, x, y)`."""

_CLICK_PATTERN = re.compile(r"\s*(\S+)\s*:\s*(-?\d+)\s*,\s*(-?\d+)\s*")


@dataclass(frozen=True)
class Click:
    """A point on an object to add or remove.

    Attributes:
        action: Whether the object is added to the masks or removed from them.
        position: The frame, as an index (int) or a time in seconds (float).
        x: Column in the upright frame at its full size, from 0.
        y: Row, from 0.
    """

    action: ClickAction
    position: Position
    x: int
    y: int

    def __str__(self) -> str:
        time = self.position if isinstance(self.position, int) else f"{self.position:.10g}s"
        return f"{self.action} {time}:{self.x},{self.y}"


def parse_clicks(
    include: ClickValue | Iterable[ClickValue] | None, exclude: ClickValue | Iterable[ClickValue] | None
) -> tuple[Click, ...]:
    """Return the distinct clicks, in an order that does not depend on the arguments' order.

    Raises:
        ValueError: If a value is malformed.
    """
    clicks = [_parse_click("include", value) for value in _list_values(include)]
    clicks += [_parse_click("exclude", value) for value in _list_values(exclude)]
    # Frame 2 and 2.0 seconds compare equal, but their texts differ.
    clicks_by_text = {str(click): click for click in clicks}
    return tuple(sorted(clicks_by_text.values(), key=lambda click: (click.position, str(click))))


def to_report_entries(clicks: Sequence[Click]) -> dict[str, list[dict[str, Position]]]:
    """Return the entries `include` and `exclude` of report.json."""
    entries: dict[str, list[dict[str, Position]]] = {action: [] for action in get_args(ClickAction)}
    for click in clicks:
        position_key = "frame" if isinstance(click.position, int) else "time_seconds"
        entries[click.action].append({position_key: click.position, "x": click.x, "y": click.y})
    return entries


def _list_values(values: object) -> list[object]:
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    items = list(values)
    is_single_tuple = bool(items) and not isinstance(items[-1], Iterable)
    return [tuple(items)] if is_single_tuple else items


def _parse_click(action: ClickAction, value: object) -> Click:
    if isinstance(value, str) and (match := _CLICK_PATTERN.fullmatch(value)):
        return Click(action, parse_position(match[1]), int(match[2]), int(match[3]))
    match value:
        case (time, Integral() as x, Integral() as y):
            return Click(action, parse_position(time), int(x), int(y))
    raise ValueError(
        f"{action} must be TIME:X,Y with X and Y in whole pixels, such as 120:640,360 or 1:30:640,360, "
        f"got {value!r}"
    )
