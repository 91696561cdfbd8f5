"""The registry of flow backends. Importing this module does not import NumPy.

To add a backend, write a module with a function that returns a `FlowEstimator`, and add it to `BACKENDS`.
"""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from movseg.flow.base import FlowEstimator


@dataclass(frozen=True)
class BackendSpec:
    """A registry entry.

    Attributes:
        loader: `module:function` that returns a `FlowEstimator`. It is imported on first use.
        uses_torch: Whether the backend runs in torch. If so, the loader takes the keyword `device`.
        needs_checkpoint: Whether the user supplies weights. If so, the loader takes the keyword `checkpoint`.
    """

    loader: str
    uses_torch: bool = False
    needs_checkpoint: bool = False


BACKENDS: dict[str, BackendSpec] = {
    "dis": BackendSpec("movseg.flow.dis:load_estimator"),
    "ldof": BackendSpec("movseg.flow.ldof:load_estimator", uses_torch=True),
    "epic": BackendSpec("movseg.flow.epic:load_estimator"),
    "flownet2": BackendSpec("movseg.flow.flownet2:load_estimator", uses_torch=True, needs_checkpoint=True),
}
DEFAULT_BACKEND = "dis"

if TYPE_CHECKING:
    BackendName = str
else:
    BackendName = Literal[tuple(BACKENDS)]  # Typer reads the choices of an option from a Literal.


def load_backend(name: BackendName, device: str = "cpu", checkpoint: Path | None = None) -> FlowEstimator:
    """Load a flow backend.

    Args:
        name: Key of `BACKENDS`.
        device: Torch device. The OpenCV backends always run on the CPU.
        checkpoint: Weights file, for a backend that needs one.

    Raises:
        SetupError: If a required checkpoint is missing or invalid.
    """
    spec = BACKENDS[name]
    arguments: dict[str, object] = {}
    if spec.uses_torch:
        arguments["device"] = device
    if spec.needs_checkpoint:
        arguments["checkpoint"] = checkpoint
    return resolve_name(spec.loader)(**arguments)


@dataclass(frozen=True)
class FlowConfig:
    """The source of optical flow: a backend, or a directory of precomputed flow files.

    Raises:
        ValueError: If `backend` is unknown or the fields conflict.
    """

    backend: BackendName = DEFAULT_BACKEND
    checkpoint: Path | None = None
    directory: Path | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise ValueError(f"flow backend must be one of {', '.join(BACKENDS)}, got {self.backend!r}")
        if self.directory and (self.backend != DEFAULT_BACKEND or self.checkpoint):
            raise ValueError(
                f"precomputed flow from {self.directory} cannot be combined with a backend or a checkpoint"
            )
        if self.checkpoint and not BACKENDS[self.backend].needs_checkpoint:
            raise ValueError(f"flow backend {self.backend} takes no checkpoint, got {self.checkpoint}")

    def compute_fingerprint(self) -> str:
        """Return the backend's name or `files`, followed by a hash of the metadata of any file it reads."""
        from movseg.flow.io import FlowDirectory, hash_file_metadata

        if self.directory:
            return f"files {hash_file_metadata(FlowDirectory(self.directory).file_paths)}"
        if self.checkpoint:
            return f"{self.backend} {hash_file_metadata([self.checkpoint])}"
        return self.backend
