"""The optional dependencies, grouped as the extras of `pyproject.toml`."""

from importlib.util import find_spec
from typing import Literal

from movseg.errors import SetupError

ExtraName = Literal["cluster", "crf", "mot", "train"]

EXTRAS: dict[ExtraName, dict[str, str]] = {
    "cluster": {"distributed": "distributed"},
    "crf": {"pydensecrf2": "pydensecrf"},
    "mot": {"motmetrics": "motmetrics"},
    "train": {
        "blosc2": "blosc2",
        "matplotlib": "matplotlib",
        "scikit-learn": "sklearn",
        "threadpoolctl": "threadpoolctl",
    },
}
"""The packages of each extra, and the module that each one provides."""


def is_extra_installed(name: ExtraName) -> bool:
    """Return whether all modules of the extra can be found, without importing them."""
    return all(map(find_spec, EXTRAS[name].values()))


def require_extra(name: ExtraName, feature: str) -> None:
    """Raise SetupError unless the extra is installed. `feature` is the subject of the message."""
    if not is_extra_installed(name):
        raise make_missing_extra_error(name, feature)


def make_missing_extra_error(name: ExtraName, feature: str) -> SetupError:
    """Return the error for a failed import of one of the extra's modules."""
    return SetupError(f"{feature} needs the extra `{name}`: run `pip install {' '.join(EXTRAS[name])}`")
