"""The registry of exporters. Importing this module does not import NumPy or any exporter.

To add an export, write a module with a `base.ExporterFactory`, and add one `ExporterSpec` to `EXPORTERS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

OutputGlobs = tuple[str, ...]


@dataclass(frozen=True)
class ExporterSpec:
    """A registry entry.

    Attributes:
        factory: `module:function` of the `ExporterFactory`, relative to this package.
        output_globs: The files that it may write, relative to the output directory, or a function from the
            option values by name to those. Only the last path component may contain wildcards.
        option_names: The fields of `ExportOptions` that it reads. They are recorded in `report.json`, and
            setting one is an error unless an exporter that reads it is enabled.
        is_default: Whether it always runs.
        enabling_option: The field of `ExportOptions` that enables it when set. If None, `--export` does.
        needs_image: Whether it reads `Frame.image`. If no exporter does, stored masks need no decoding.
        needs_tracking: Whether it reads `TrackedFrame.objects`. This implies `TRACKING_OPTION_NAMES`.
        supports_live: False if it needs every frame of the input or decodes the input again.
    """

    factory: str
    output_globs: OutputGlobs | Callable[[Mapping[str, Any]], OutputGlobs]
    option_names: tuple[str, ...] = ()
    is_default: bool = False
    enabling_option: str | None = None
    needs_image: bool = True
    needs_tracking: bool = False
    supports_live: bool = True

    def reads_option(self, name: str) -> bool:
        return name in (*self.option_names, self.enabling_option) or (
            self.needs_tracking and name in TRACKING_OPTION_NAMES
        )

    def get_output_globs(self, option_values: Mapping[str, Any]) -> OutputGlobs:
        return self.output_globs(option_values) if callable(self.output_globs) else self.output_globs


TRACKING_OPTION_NAMES = ("min_area",)
_EVENT_OPTION_NAMES = ("roi", "ignore", "pad_seconds", "merge_seconds")
_CUTOUT_GLOBS = {"prores": ("cutout.mov",), "webm": ("cutout.webm",), "png": ("cutout/*.png",)}

EXPORTERS: dict[str, ExporterSpec] = {
    "masks": ExporterSpec(
        "masks:open_mask_writer", ("[0-9]" * 5 + ".png",), is_default=True, needs_image=False
    ),
    "mask-video": ExporterSpec(
        "masks:open_mask_video_writer", ("mask.mp4",), is_default=True, needs_image=False
    ),
    "overlay": ExporterSpec("overlay:open_overlay_writer", ("overlay.mp4",), is_default=True),
    "cutout": ExporterSpec(
        "cutout:open_cutout_writer",
        lambda option_values: _CUTOUT_GLOBS[option_values["cutout_format"]],
        option_names=("cutout_format",),
        supports_live=False,
    ),
    "soft": ExporterSpec("soft:open_matte_writer", ("soft/*.png",)),
    "objects": ExporterSpec(
        "mot:open_mot_writer",
        ("objects.csv", "tracks.csv", "objects/*.png"),
        needs_image=False,
        needs_tracking=True,
    ),
    "coco": ExporterSpec("coco:open_coco_writer", ("coco.json",), needs_image=False, needs_tracking=True),
    "cvat": ExporterSpec("cvat:open_cvat_writer", ("cvat.zip",), needs_image=False, needs_tracking=True),
    "counts": ExporterSpec(
        "counts:open_count_writer",
        ("counts.csv",),
        enabling_option="lines",
        needs_image=False,
        needs_tracking=True,
    ),
    "events": ExporterSpec(
        "events:open_event_writer",
        ("events.csv", "events/sheet-*.jpg"),
        option_names=_EVENT_OPTION_NAMES,
        needs_tracking=True,
    ),
    "clips": ExporterSpec(
        "clips:open_clip_writer",
        ("clips/event-*.mp4",),
        option_names=_EVENT_OPTION_NAMES,
        needs_tracking=True,
        supports_live=False,
    ),
    "colmap": ExporterSpec(
        "reconstruction:open_colmap_writer",
        ("colmap/images/*.jpg", "colmap/masks/*.png"),
        option_names=("every",),
        supports_live=False,
    ),
    "nerfstudio": ExporterSpec(
        "reconstruction:open_nerfstudio_writer",
        ("nerfstudio/images/*.jpg", "nerfstudio/masks/*.png"),
        option_names=("every",),
        supports_live=False,
    ),
}
"""Writers run in this order."""

EXPORT_NAMES = tuple(
    name for name, spec in EXPORTERS.items() if not (spec.is_default or spec.enabling_option)
)
"""The values of `--export`."""
