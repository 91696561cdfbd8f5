"""The options that select and configure exports."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from movseg.categories import CATEGORIES
from movseg.export.options import (
    DEFAULT_EXPORT_OPTIONS,
    DEFAULT_MIN_AREA_RATIO,
    CutoutFormat,
    ExportOptions,
)
from movseg.export.registry import EXPORT_NAMES

OUTPUTS_PANEL = "Outputs"
OBJECTS_PANEL = "Objects"

ExportOption = Annotated[
    list[str] | None,
    Option(
        "--export",
        metavar="LIST",
        help=f"Additional outputs, separated by commas: {', '.join(EXPORT_NAMES)}.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
LabelOption = Annotated[
    bool,
    Option(
        "--label",
        help="Classify each object with the detector: person, car, dog and so on, or unknown.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
ThresholdOption = Annotated[
    float,
    Option(
        "--threshold",
        metavar="P",
        help="Foreground probability. Lower raises recall; higher raises precision.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
CutoutFormatOption = Annotated[
    CutoutFormat,
    Option(
        "--cutout-format",
        case_sensitive=False,
        help="File format of the cutout.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
MinAreaOption = Annotated[
    int | None,
    Option(
        "--min-area",
        metavar="PIXELS",
        help="Smaller regions are neither objects nor events.",
        show_default=f"{DEFAULT_MIN_AREA_RATIO:.1%} of the frame",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
RoiOption = Annotated[
    list[str] | None,
    Option(
        "--roi",
        metavar="ZONE",
        help="Only motion in this zone starts an event: X,Y,W,H, a polygon X1,Y1,X2,Y2,X3,Y3,... "
        "or a DVR-Scan region file. Repeatable.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
IgnoreOption = Annotated[
    list[str] | None,
    Option(
        "--ignore",
        metavar="ZONE",
        help="Motion in this zone starts no event. Repeatable.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
LineOption = Annotated[
    list[str] | None,
    Option(
        "--line",
        metavar="X1,Y1,X2,Y2",
        help="Count the objects that cross this line, in counts.csv. Repeatable.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
EveryOption = Annotated[
    int,
    Option(
        "--every",
        metavar="N",
        help="Export every Nth frame for colmap and nerfstudio.",
        rich_help_panel=OUTPUTS_PANEL,
    ),
]
PadSecondsOption = Annotated[
    float,
    Option(
        "--pad-seconds", metavar="S", help="Margin before and after an event.", rich_help_panel=OUTPUTS_PANEL
    ),
]
MergeSecondsOption = Annotated[
    float,
    Option(
        "--merge-seconds", metavar="S", help="Longest pause within one event.", rich_help_panel=OUTPUTS_PANEL
    ),
]

KeepOption = Annotated[
    list[str] | None,
    Option(
        "--keep",
        metavar="LIST",
        help=f"Show only these ids and categories ({', '.join(CATEGORIES)}), separated by commas.",
        rich_help_panel=OBJECTS_PANEL,
    ),
]
DropOption = Annotated[
    list[str] | None,
    Option("--drop", metavar="LIST", help="Hide these ids and categories.", rich_help_panel=OBJECTS_PANEL),
]
IncludeOption = Annotated[
    list[str] | None,
    Option(
        "--include",
        metavar="WHEN:X,Y",
        help="Add the object at this point throughout its shot. Repeatable.",
        rich_help_panel=OBJECTS_PANEL,
    ),
]
ExcludeOption = Annotated[
    list[str] | None,
    Option(
        "--exclude",
        metavar="WHEN:X,Y",
        help="Remove the object at this point. Repeatable.",
        rich_help_panel=OBJECTS_PANEL,
    ),
]


def reject_list_items_as_inputs(inputs: list[str]) -> None:
    """Reject `--export soft coco` or `--keep 2 5`, whose second item the parser takes as another input."""
    for name in inputs if len(inputs) > 1 else ():
        items = name.lower().strip(",").split(",")
        if (
            all(item in (*EXPORT_NAMES, *CATEGORIES) or item.isdecimal() for item in items)
            and not Path(name).exists()
        ):
            raise BadParameter(
                f"{name!r} does not exist; separate the items of a list with commas and no spaces, as in "
                "--export soft,coco",
                param_hint="INPUT",
            )


def parse_export_options(
    export: ExportOption = None,
    label: LabelOption = False,
    cutout_format: CutoutFormatOption = DEFAULT_EXPORT_OPTIONS.cutout_format,
    min_area: MinAreaOption = None,
    roi: RoiOption = None,
    ignore: IgnoreOption = None,
    lines: LineOption = None,
    every: EveryOption = DEFAULT_EXPORT_OPTIONS.every,
    pad_seconds: PadSecondsOption = DEFAULT_EXPORT_OPTIONS.pad_seconds,
    merge_seconds: MergeSecondsOption = DEFAULT_EXPORT_OPTIONS.merge_seconds,
) -> ExportOptions:
    """Build the export options from the command line. Use it with `expand_parameter`."""
    return ExportOptions(
        names=tuple(name for names in export or () for name in names.split(",")),
        label=label,
        cutout_format=cutout_format,
        min_area=min_area,
        roi=roi,
        ignore=ignore,
        lines=lines,
        every=every,
        pad_seconds=pad_seconds,
        merge_seconds=merge_seconds,
    )
