"""The options of a scan. Importing this module does not import NumPy."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from movseg.export.options import ExportOptions
from movseg.segmentation.settings import PresetName
from movseg.tracking.selection import TrackFilter
from movseg.video.frame_range import FrameRange

SCAN_EXPORT_NAMES = ("clips", "masks", "megadetector")
DEFAULT_SCAN_PRESET: PresetName = "fast"


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """What counts as an event, and what is written about it.

    Attributes:
        event_options: The minimum area, the zones, the padding and the merging, as `segment` takes them.
        track_filter: The categories that count.
        frame_range: The part of each video to scan. Stills are always scanned in full.
        frame_rate: Frames per second of a raw stream that states none.
        export_names: Members of `SCAN_EXPORT_NAMES`.

    Raises:
        ValueError: If an export is unknown, or `track_filter` names a track id.
    """

    event_options: ExportOptions = field(default_factory=lambda: ExportOptions(names=("events",)))
    track_filter: TrackFilter = field(default_factory=TrackFilter)
    frame_range: FrameRange = field(default_factory=FrameRange)
    frame_rate: Fraction | None = None
    export_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.export_names:
            if name not in SCAN_EXPORT_NAMES:
                raise ValueError(f"export must be one of {', '.join(SCAN_EXPORT_NAMES)}, got {name!r}")
        for item in self.track_filter.keep:
            if isinstance(item, int):
                raise ValueError(f"keep takes only categories in a scan, which has no track ids, got {item}")

    def to_report_entries(self) -> dict[str, Any]:
        """Return the entries that determine the events. Exports are not among them: they can be added."""
        event_entries = self.event_options.to_report_entries()["exports"]
        return {
            "span": str(self.frame_range),
            "requested_rate": self.frame_rate and str(self.frame_rate),
            "event_options": {
                key: event_entries[key] for key in event_entries if key not in ("names", "label")
            },
            "keep": sorted(map(str, self.track_filter.keep)),
        }


DEFAULT_SCAN_OPTIONS = ScanOptions()
