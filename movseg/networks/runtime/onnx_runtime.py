"""The CPU runtime: ONNX Runtime on cached graphs. With a warm cache, torch is not imported."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from movseg.errors import SetupError, translate_os_errors
from movseg.networks.hub import BACKBONE, SAM, HubModel
from movseg.networks.runtime.base import (
    ADAPTED_BACKBONE_NETWORK,
    BACKBONE_NETWORK,
    KEYFRAME_NETWORK,
    SAM_NETWORK,
    NetworkSpec,
    load_position_embeddings,
)
from movseg.networks.runtime.graph_cache import compute_cache_key, load_or_export
from movseg.storage.hashing import compute_file_sha256

POSITION_EMBEDDINGS_FILE_NAME = "position_embeddings.npy"
LOG_SEVERITY_ERROR = 3
TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"


class OnnxRuntime:
    """Implements `Runtime` on the CPU. The arguments are those of `load_runtime`.

    Each call of `run` uses only the calling thread, because parallelism across frames is more efficient
    than parallelism within an operator.
    """

    batch_size = 1
    prefers_static_shapes = False

    def __init__(
        self,
        weights_path: Path | None,
        backbone_directory: Path | None,
        *,
        with_sam: bool = False,
        with_backbone: bool = True,
    ) -> None:
        onnxruntime = _import_onnxruntime()
        paths = []
        if with_backbone:
            network = ADAPTED_BACKBONE_NETWORK if weights_path else BACKBONE_NETWORK
            paths += _prepare_files(network, BACKBONE, backbone_directory, weights_path)
            self.position_embeddings = np.load(paths[0].with_name(POSITION_EMBEDDINGS_FILE_NAME))
        if weights_path:
            paths += _prepare_files(KEYFRAME_NETWORK, None, None, weights_path)
        if with_sam:
            paths += _prepare_files(SAM_NETWORK, SAM, backbone_directory, None)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = LOG_SEVERITY_ERROR
        self._sessions = {
            path.stem: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            for path in paths
            if path.suffix == ".onnx"
        }

    def run(
        self, module_name: str, *inputs: Sequence[np.ndarray], keep_on_device: bool = False
    ) -> list[np.ndarray]:
        feeds = {f"input_{index}": sample[None] for index, (sample,) in enumerate(inputs)}
        return self._sessions[module_name].run(None, feeds)

    def concatenate_arrays(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays)

    def download_arrays(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(arrays)


def _import_onnxruntime() -> ModuleType:
    """Only TELEMETRY_VARIABLE, during the first import, disables the uploader and its device identifier."""
    was_set = TELEMETRY_VARIABLE in os.environ
    os.environ.setdefault(TELEMETRY_VARIABLE, "1")
    try:
        import onnxruntime
    finally:
        if not was_set:
            os.environ.pop(TELEMETRY_VARIABLE, None)
    onnxruntime.disable_telemetry_events()  # Applies if the host application imported it earlier.
    return onnxruntime


def _prepare_files(
    network: NetworkSpec, model: HubModel | None, directory: Path | None, weights_path: Path | None
) -> list[Path]:
    """Return the cached files of `network`, exporting them from `model` and `weights_path` if necessary.

    An explicit `directory` of `model` is always verified. The hub is consulted only for an export.
    """
    explicit_path = model.resolve_path(directory) if model and directory else None
    sha256 = model.sha256 if model else ""
    if weights_path:
        with translate_os_errors(SetupError, weights_path):
            sha256 += compute_file_sha256(weights_path)

    def export_files(output_directory: Path) -> None:
        from movseg.networks.runtime.onnx_export import export_network

        paths = [explicit_path or model.resolve_path(None)] if model else []
        export_network(network, [*paths, weights_path] if weights_path else paths, output_directory)
        if model is BACKBONE:
            np.save(output_directory / POSITION_EMBEDDINGS_FILE_NAME, load_position_embeddings(paths[0]))

    return load_or_export(compute_cache_key(network, sha256), export_files)
