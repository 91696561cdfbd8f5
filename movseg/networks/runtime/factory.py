"""Selects a device and loads its runtime. torch is imported only if a GPU may be present."""

import ctypes
import platform
import warnings
from pathlib import Path

from movseg.errors import SetupError
from movseg.networks.runtime.base import Runtime

MAX_GPU_PROCESS_COUNT = 8
GPU_BYTES_PER_PROCESS = 3 << 30


def select_device(name: str) -> str:
    """Resolve a device name to "cuda", "mps" or "cpu". "auto" selects the first of these that is usable.

    Raises:
        SetupError: If `name` is a GPU that torch cannot use.
    """
    if name == "auto":
        return next((device for device in _list_candidate_devices() if not _diagnose_gpu(device)), "cpu")
    if name != "cpu" and (problem := _diagnose_gpu(name)):
        raise SetupError(f"device {name} is not available: {problem}; try --device cpu")
    return name


def get_max_gpu_process_count(device: str) -> int:
    """Return how many worker processes may share `device`, "cuda" or "mps", given its free memory."""
    if device != "cuda":
        return 1
    import torch

    free_bytes, _ = torch.cuda.mem_get_info()
    return max(1, min(free_bytes // GPU_BYTES_PER_PROCESS, MAX_GPU_PROCESS_COUNT))


def load_runtime(
    device: str,
    weights_path: Path | None,
    backbone_directory: Path | None,
    *,
    with_sam: bool = False,
    with_backbone: bool = True,
) -> Runtime:
    """Load the requested networks: in ONNX Runtime for "cpu", else in torch.

    Args:
        device: A result of `select_device`.
        weights_path: Keyframe model weights, or None to omit the keyframe model.
        backbone_directory: Directory of pretrained weights, or None to use the Hugging Face hub.
        with_sam: Whether to load SAM 2.1.
        with_backbone: Whether to load DINOv2 and its position embeddings.

    Raises:
        SetupError: If a weights file is missing or invalid, or the graph cache is not writable.
    """
    if device == "cpu":
        from movseg.networks.runtime.onnx_runtime import OnnxRuntime

        return OnnxRuntime(weights_path, backbone_directory, with_sam=with_sam, with_backbone=with_backbone)
    from movseg.networks.runtime.torch_runtime import TorchRuntime

    return TorchRuntime(
        weights_path,
        backbone_directory,
        device,
        half_precision=device == "cuda",
        with_sam=with_sam,
        with_backbone=with_backbone,
    )


def _list_candidate_devices() -> list[str]:
    """Exclude GPUs without importing torch, which takes longer than segmenting a short clip."""
    if platform.system() == "Darwin":
        return ["mps"] if platform.machine() == "arm64" else []
    try:
        ctypes.CDLL("nvcuda.dll" if platform.system() == "Windows" else "libcuda.so.1")
    except OSError:
        return []
    return ["cuda"]


def _diagnose_gpu(device: str) -> str | None:
    """Return the reason why torch cannot use `device`, or None if it can."""
    import torch

    if not (torch.cuda.is_available() if device == "cuda" else torch.backends.mps.is_available()):
        return "torch does not detect it"
    # is_available() is also true for a GPU whose architecture the torch build has no kernels for.
    # Launching a kernel tests this without reimplementing CUDA's binary and PTX compatibility rules.
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        return f"torch {torch.__version__} cannot run a kernel on it ({first_line})"
    return None
