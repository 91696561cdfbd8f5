"""The options that select and configure exports. Importing this module does not import NumPy."""

import math
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from movseg.errors import InputError
from movseg.export.registry import EXPORT_NAMES, EXPORTERS, TRACKING_OPTION_NAMES
from movseg.export.zones import Zone, format_shape, get_vertices, parse_lines, parse_zone
from movseg.segmentation.settings import validate_positive_integer

CutoutFormat = Literal["prores", "webm", "png"]

DEFAULT_MIN_AREA_RATIO = 0.001


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The selection and configuration of a job's exports. The field names are keys of `report.json`.

    Attributes:
        names: Members of `EXPORT_NAMES` to write in addition to the default outputs.
        label: Whether the detector classifies each track.
        cutout_format: Codec of the cut-out.
        min_area: Pixels that an object needs to be tracked. None means `DEFAULT_MIN_AREA_RATIO` of the frame.
        roi: Zone in which motion triggers an event. Empty means the whole frame. The constructor takes any
            value that `parse_zone` does.
        ignore: Zone in which it does not, likewise.
        lines: Lines whose crossings are counted. The constructor takes any value that `parse_lines` does.
        pad_seconds: Time that an event includes before and after its motion.
        merge_seconds: Longest pause in the motion that does not end an event.
        every: Interval, in frames, between the images of the reconstruction exports.

    Raises:
        ValueError: If a value is out of range, or is set although no enabled export reads it.
    """

    names: tuple[str, ...] = ()
    label: bool = False
    cutout_format: CutoutFormat = "prores"
    min_area: int | None = None
    roi: Any = ()
    ignore: Any = ()
    lines: Any = ()
    pad_seconds: float = 0.5
    merge_seconds: float = 1.0
    every: int = 1

    def __post_init__(self) -> None:
        set_field = partial(object.__setattr__, self)
        set_field("names", tuple(name.strip().lower() for name in self.names))
        set_field("roi", parse_zone("roi", self.roi))
        set_field("ignore", parse_zone("ignore", self.ignore))
        set_field("lines", parse_lines(self.lines))
        self._validate_values()
        self._reject_unused_options()

    @property
    def enabled_exports(self) -> list[str]:
        """`names` without duplicates, in registry order."""
        return [name for name in EXPORT_NAMES if name in self.names]

    @property
    def exporter_names(self) -> list[str]:
        """The default exporters, `enabled_exports` and those that an option enables, in registry order."""
        return [
            name
            for name, spec in EXPORTERS.items()
            if spec.is_default
            or name in self.names
            or (spec.enabling_option and getattr(self, spec.enabling_option))
        ]

    @property
    def file_only_exports(self) -> list[str]:
        """The enabled exports that do not support a live source."""
        return [name for name in self.enabled_exports if not EXPORTERS[name].supports_live]

    @property
    def needs_tracking(self) -> bool:
        return self.label or any(EXPORTERS[name].needs_tracking for name in self.exporter_names)

    def get_output_globs(self) -> list[str]:
        """Return globs, relative to the output directory, of the files that the exporters may write."""
        return [glob for name in self.exporter_names for glob in EXPORTERS[name].get_output_globs(vars(self))]

    def get_min_area(self, frame_size: tuple[int, int]) -> int:
        """Return the minimum object area, in pixels, for frames of (width, height)."""
        return self.min_area or get_default_min_area(frame_size)

    def validate_roi(self, frame_size: tuple[int, int], path: Path | str) -> None:
        """Raise InputError for the input `path` if a zone or a line exceeds its frames of (width, height)."""
        width, height = frame_size
        for flag, shapes in (("--roi", self.roi), ("--ignore", self.ignore), ("--line", self.lines)):
            for shape in shapes:
                vertices = shape if flag == "--line" else get_vertices(shape)
                if max(vertices[::2]) > width or max(vertices[1::2]) > height:
                    message = f"{flag} {format_shape(shape)} exceeds the frame size {width}x{height}"
                    raise InputError(message, path=path)

    def to_report_entries(self) -> dict[str, Any]:
        """Return the `exports` entry of `report.json`, which is equal to its own JSON round trip."""
        values = {
            **vars(self),
            "roi": _zone_to_json(self.roi),
            "ignore": _zone_to_json(self.ignore),
            "lines": list(map(list, self.lines)),
        }
        used_values = {name: values[name] for name in _EXPORTER_OPTION_NAMES if self._is_option_used(name)}
        return {"exports": {"names": self.enabled_exports, "label": self.label, **used_values}}

    def _validate_values(self) -> None:
        for name in self.names:
            if name not in EXPORT_NAMES:
                raise ValueError(f"export must be one of {', '.join(EXPORT_NAMES)}, got {name!r}")
        if self.cutout_format not in (formats := get_args(CutoutFormat)):
            raise ValueError(f"cutout_format must be one of {', '.join(formats)}, got {self.cutout_format!r}")
        if self.min_area is not None:
            validate_positive_integer("min_area", self.min_area)
        validate_positive_integer("every", self.every)
        for name, seconds in (("pad_seconds", self.pad_seconds), ("merge_seconds", self.merge_seconds)):
            if not 0 <= seconds < math.inf:
                raise ValueError(f"{name} must be finite and >= 0, got {seconds}")

    def _reject_unused_options(self) -> None:
        for option_name in _EXPORTER_OPTION_NAMES:
            is_set = getattr(self, option_name) != getattr(ExportOptions, option_name)
            if is_set and not self._is_option_used(option_name):
                alternatives = [name for name in EXPORT_NAMES if EXPORTERS[name].reads_option(option_name)]
                if option_name in TRACKING_OPTION_NAMES:
                    alternatives += ["--label", "--line"]
                flag = "--" + option_name.replace("_", "-")  # Typer's rule for deriving flags.
                raise ValueError(f"{flag} requires --export {' or '.join(alternatives)}")

    def _is_option_used(self, option_name: str) -> bool:
        if self.label and option_name in TRACKING_OPTION_NAMES:
            return True
        return any(EXPORTERS[name].reads_option(option_name) for name in self.exporter_names)


def get_default_min_area(frame_size: tuple[int, int]) -> int:
    return math.ceil(DEFAULT_MIN_AREA_RATIO * frame_size[0] * frame_size[1])


def _zone_to_json(zone: Zone) -> list[int] | list[list[int]] | None:
    """Return None for an empty zone, the numbers of a single shape, or a list of those."""
    shapes = list(map(list, zone))
    return shapes[0] if len(shapes) == 1 else shapes or None


_EXPORTER_OPTION_NAMES = [
    field.name
    for field in fields(ExportOptions)
    if any(spec.reads_option(field.name) for spec in EXPORTERS.values())
]

DEFAULT_EXPORT_OPTIONS = ExportOptions()
