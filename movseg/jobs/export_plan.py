"""Decides which exports of a complete run are missing or out of date.

The report's `outputs` entry records, for each export, the options and the masks that it was made from.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from movseg.export.options import DEFAULT_EXPORT_OPTIONS, ExportOptions
from movseg.export.registry import EXPORT_NAMES, EXPORTERS

INTERRUPTED = "interrupted"
"""Replaces a hash in the report while the files that it describes are being rewritten."""


@dataclass(frozen=True)
class ExportState:
    """How an export was made. The field names are keys of `report.json`.

    Attributes:
        name: A key of `EXPORTERS`.
        options: Those of the command that made it.
        mask_edits: `MaskStore.hash_edits` at the time.
        view: `MaskView.hash_options` at the time.
    """

    name: str
    options: ExportOptions
    mask_edits: str
    view: str

    @property
    def output_globs(self) -> tuple[str, ...]:
        """Identifies the export: two formats of a cutout can exist side by side."""
        return EXPORTERS[self.name].get_output_globs(vars(self.options))

    @property
    def relevant_options(self) -> dict[str, Any]:
        """The options whose change requires this export again, unless they have their defaults."""
        spec = EXPORTERS[self.name]
        values = {
            key: value
            for key, value in vars(self.options).items()
            if value != getattr(DEFAULT_EXPORT_OPTIONS, key)
        }
        if self.name != "overlay":
            return {
                key: values[key]
                for key in values
                if spec.reads_option(key) or (key == "label" and spec.needs_tracking)
            }
        # Any tracking export makes a new overlay show ids, but only `objects` is worth encoding it again.
        id_options = {"min_area": self.options.min_area} if "objects" in self.options.names else {}
        return {key: values[key] for key in ("label", "lines") if key in values} | id_options

    def select_files(self, names: Iterable[str]) -> list[str]:
        globs = self.output_globs
        return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "options": self.options.to_report_entries()["exports"]}


@dataclass(frozen=True)
class ExportUpdate:
    """An export to write.

    Attributes:
        replaces_edits: True if its options or the view changed, so that its edited files go to the backup.
            Otherwise they are kept.
    """

    state: ExportState
    replaces_edits: bool


def create_export_states(options: ExportOptions, mask_edits: str, view: str) -> list[ExportState]:
    """Return the state of each export that `options` enables. The masks are the store's, not an export."""
    return [
        ExportState(name, options, mask_edits, view) for name in options.exporter_names if name != "masks"
    ]


def read_export_states(report: Mapping[str, Any], mask_edits: str) -> list[ExportState]:
    """Return a complete run's exports. Those of version 0.1.0, which has no record, count as up to date."""
    if "outputs" not in report:
        return create_export_states(parse_options_entry(report["exports"]), mask_edits, "")
    return [
        ExportState(entry["name"], parse_options_entry(entry["options"]), entry["mask_edits"], entry["view"])
        for entry in report["outputs"]
    ]


def plan_export_updates(
    earlier_states: Sequence[ExportState],
    requested_states: Sequence[ExportState],
    missing_files: Sequence[str],
) -> list[ExportUpdate]:
    """Return what a command must write.

    An export that the command names is written if it is new, incomplete or out of date. Any other, a default
    one included, keeps its options and follows a new view. It also follows a corrected mask, unless the
    command adds an export, which must be quick.
    """
    earlier_by_globs = {state.output_globs: state for state in earlier_states}
    requested_by_globs = {state.output_globs: state for state in requested_states}
    updates = [
        ExportUpdate(state, replaces_edits=False)
        for globs, state in requested_by_globs.items()
        if globs not in earlier_by_globs
    ]
    adds_export = bool(updates)
    current = requested_states[0]
    for globs, earlier in earlier_by_globs.items():
        requested = requested_by_globs.get(globs)
        is_named = requested is not None and not EXPORTERS[requested.name].is_default
        has_new_options = requested is not None and _has_new_options(earlier, requested, is_named)
        replaces_edits = has_new_options or earlier.view != current.view
        is_incomplete = bool(earlier.select_files(missing_files))
        if is_incomplete and requested is None and not replaces_edits and earlier.mask_edits != INTERRUPTED:
            continue  # The user deleted files of it, and has not asked for it again.
        is_stale = earlier.mask_edits != current.mask_edits and (is_named or not adds_export)
        if replaces_edits or is_incomplete or is_stale or earlier.mask_edits == INTERRUPTED:
            keeps_options = requested is None or (earlier.name == "overlay" and not has_new_options)
            options = earlier.options if keeps_options else current.options
            updates.append(ExportUpdate(replace(current, name=earlier.name, options=options), replaces_edits))
    return updates


def to_report_entries(states: Sequence[ExportState], requested_options: ExportOptions) -> dict[str, Any]:
    """Return the report's `exports`, which sums up the exports in the directory, and its `outputs`."""
    outputs = [state.to_json() for name in EXPORTERS for state in states if state.name == name]
    exports = requested_options.to_report_entries()["exports"]
    for output in outputs:
        spec = EXPORTERS[output["name"]]
        exports |= {key: value for key, value in output["options"].items() if spec.reads_option(key)}
    exports["names"] = [name for name in EXPORT_NAMES if any(state.name == name for state in states)]
    exports["label"] = any(state.options.label for state in states)
    return {"exports": exports, "outputs": outputs}


def parse_options_entry(entry: Mapping[str, Any]) -> ExportOptions:
    """Invert `ExportOptions.to_report_entries` for the value of its `exports`."""
    return ExportOptions(**entry)


def _has_new_options(earlier: ExportState, requested: ExportState, is_named: bool) -> bool:
    """A default export is not reset when a later command leaves an option out."""
    options = (
        requested.relevant_options if is_named else earlier.relevant_options | requested.relevant_options
    )
    return options != earlier.relevant_options
