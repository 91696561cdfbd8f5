"""Segments independently moving objects in video."""

from movseg._version import __version__
from movseg.api import (
    DamagedInputWarning,
    UndecidedInputWarning,
    detect,
    estimate_flow,
    scan,
    segment,
    segment_to_directory,
)
from movseg.errors import InputError, MovsegError, OutputError, SetupError, UsageError

__all__ = [
    "DamagedInputWarning",
    "InputError",
    "MovsegError",
    "OutputError",
    "SetupError",
    "UndecidedInputWarning",
    "UsageError",
    "__version__",
    "detect",
    "estimate_flow",
    "scan",
    "segment",
    "segment_to_directory",
]
