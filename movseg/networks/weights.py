"""The weights file format shared by keyframe, two-stream and detector models.

A weights file is a safetensors file, so loading it cannot execute code. Its `movseg` metadata entry
is a JSON object with `format_version`, `model_type` and `config`. Version 1 files are migrated on
load. Importing this module does not import torch.
"""

import json
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from movseg.errors import SetupError

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 2
METADATA_KEY = "movseg"
V1_DETECTOR_METADATA_KEY = "movseg_detector"

DEFAULT_WEIGHTS_PATH = Path(str(files("movseg.weights") / "default.safetensors"))
DEFAULT_DETECTOR_PATH = Path(str(files("movseg.weights") / "detector.safetensors"))

ModelType = Literal["keyframe", "two_stream", "detector"]
Config = dict[str, Any]
Tensors = dict[str, np.ndarray]
T = TypeVar("T")
ModuleT = TypeVar("ModuleT", bound="nn.Module")


@dataclass(frozen=True)
class WeightsFormat:
    """Describes the weights files of one model type."""

    model_type: ModelType
    migrate_v1: Callable[[Config, Tensors], tuple[Config, Tensors]]
    """Converts the config keys and tensor names of a version 1 file to the current ones."""


@dataclass(frozen=True)
class _Header:
    format_version: int
    model_type: ModelType
    config: Config


def read_model_type(path: Path) -> ModelType:
    """Return the type of the model in a weights file, without reading its tensors.

    Raises:
        SetupError: If the file is unreadable, is not a movseg weights file or has a newer format.
    """
    with _translate_read_errors(path):
        return _read_header(path).model_type


def save_weights(
    path: Path, weights_format: WeightsFormat, config: Config, tensors: Mapping[str, np.ndarray]
) -> None:
    """Write `tensors` and the JSON-serializable `config` in the current format version."""
    header = {"format_version": FORMAT_VERSION, "model_type": weights_format.model_type, "config": config}
    contiguous_tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    path.write_bytes(save(contiguous_tensors, {METADATA_KEY: json.dumps(header)}))


def load_weights(path: Path, weights_format: WeightsFormat, build: Callable[[Config, Tensors], T]) -> T:
    """Read a weights file of any supported format version, and return `build(config, tensors)`.

    Raises:
        SetupError: If the file is unreadable, has a newer format or another model type, or if
            `build` rejects its contents.
    """
    with _translate_read_errors(path):
        header = _read_header(path)
        if header.model_type != weights_format.model_type:
            raise SetupError(
                f"expected {weights_format.model_type} weights, got {header.model_type} weights", path=path
            )
        config, tensors = header.config, load_file(path)
        if header.format_version == 1:
            config, tensors = weights_format.migrate_v1(config, tensors)
        return build(config, tensors)


def save_module(path: Path, weights_format: WeightsFormat, config: Config, module: "nn.Module") -> None:
    """Write the state dict of `module` with `save_weights`."""
    tensors = {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}
    save_weights(path, weights_format, config, tensors)


def load_module(path: Path, weights_format: WeightsFormat, build: Callable[[Config], ModuleT]) -> ModuleT:
    """Return `build(config)` in evaluation mode, with the file's tensors as its state dict.

    Raises:
        SetupError: As `load_weights`, and if the tensors do not match the module.
    """
    import torch

    def build_module(config: Config, tensors: Tensors) -> ModuleT:
        module = build(config)
        module.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})
        return module.eval()

    return load_weights(path, weights_format, build_module)


def rename_prefixes(tensors: Mapping[str, T], prefixes: Mapping[str, str]) -> dict[str, T]:
    """Replace the longest matching key of `prefixes` at the start of each tensor name.

    A prefix matches only whole dot-separated components. Names without a match are unchanged.
    """

    def rename_tensor(name: str) -> str:
        matches = [prefix for prefix in prefixes if f"{name}.".startswith(f"{prefix}.")]
        if not matches:
            return name
        prefix = max(matches, key=len)
        return prefixes[prefix] + name.removeprefix(prefix)

    return {rename_tensor(name): tensor for name, tensor in tensors.items()}


def _read_header(path: Path) -> _Header:
    path.open("rb").close()  # safetensors reports no errno when it cannot open a file.
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    is_v1_detector = V1_DETECTOR_METADATA_KEY in metadata
    fields = dict(json.loads(metadata[V1_DETECTOR_METADATA_KEY if is_v1_detector else METADATA_KEY]))
    format_version = fields.pop("format_version")
    if format_version > FORMAT_VERSION:
        raise SetupError(
            f"weights format version {format_version} is newer than the supported version "
            f"{FORMAT_VERSION}; upgrade movseg",
            path=path,
        )
    if format_version > 1:
        return _Header(format_version, fields["model_type"], fields["config"])
    if is_v1_detector:
        return _Header(1, "detector", fields)
    if "two_stream" in fields:
        return _Header(1, "two_stream", fields["two_stream"])
    return _Header(1, "keyframe", fields["architecture"])


@contextmanager
def _translate_read_errors(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot read the weights file: {error.strerror or error}", path=path) from error
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise SetupError(
            "not a complete movseg weights file; expected a safetensors file written by `movseg train`",
            path=path,
        ) from error
