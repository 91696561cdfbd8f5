"""The options of one clip's segmentation run."""

from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from movseg.export.options import ExportOptions
from movseg.jobs.view import MaskView
from movseg.jobs.workers import ChunkWorkers
from movseg.progress import ProgressFactory
from movseg.segmentation.settings import Settings

if TYPE_CHECKING:
    from movseg.correction.corrector import Corrector


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What a command asks of one clip. See `SegmentationJob` for the fields."""

    settings: Settings
    export_options: ExportOptions
    view: MaskView
    corrector: "Corrector | None"
    frame_rate: Fraction | None
    workers: ChunkWorkers | None
    counts_categories: bool
    track_progress: ProgressFactory
