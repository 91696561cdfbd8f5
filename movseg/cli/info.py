"""`movseg info`."""

from typing import Annotated

import typer

from movseg._version import __version__
from movseg.cli.progress import show_loading_spinner
from movseg.extras import EXTRAS, is_extra_installed
from movseg.segmentation import factory
from movseg.segmentation.settings import Settings


def run_info_command(
    download: Annotated[
        bool, typer.Option("--download", help="First download and optimize the models, for offline use.")
    ] = False,
) -> None:
    """Show the devices, the models and where they are cached.

    \b
    Examples:
      movseg info
      movseg info --download
    """
    if download:
        with show_loading_spinner():
            prepare_offline_models()
    for label, value in collect_environment_info().items():
        typer.echo(f"{label:12}{value}")


def prepare_offline_models() -> None:
    """Download the pretrained models and export their CPU graphs, unless they are cached."""
    from movseg.networks.hub import BACKBONE, SAM

    for model in (BACKBONE, SAM):
        model.resolve_path(None)  # A CPU run with cached graphs does not read these files.
    factory.load_segmenter(Settings(preset="best", device="cpu"))


def collect_environment_info() -> dict[str, str]:
    """Describe the devices, models and extras by label, without network access."""
    from huggingface_hub.constants import HF_HUB_CACHE
    from platformdirs import user_cache_path

    from movseg.concurrency import get_cpu_count
    from movseg.networks.hub import BACKBONE, SAM
    from movseg.networks.runtime.factory import select_device
    from movseg.networks.weights import DEFAULT_WEIGHTS_PATH
    from movseg.storage.hashing import compute_file_sha256

    default_device = select_device("auto")
    devices = dict.fromkeys([default_device, "cpu"])
    graph_directory = user_cache_path("movseg") / "graphs"
    graph_bytes = sum(path.stat().st_size for path in graph_directory.rglob("*") if path.is_file())
    not_cached = f"not in {HF_HUB_CACHE}; `movseg info --download` fetches it"
    extras = [f"{name} ({'installed' if is_extra_installed(name) else 'absent'})" for name in EXTRAS]
    return {
        "version": __version__,
        "devices": f"{', '.join(devices)} (--device auto takes {default_device})",
        "CPU cores": str(get_cpu_count()),
        "weights": f"{DEFAULT_WEIGHTS_PATH} (sha256 {compute_file_sha256(DEFAULT_WEIGHTS_PATH)[:12]})",
        "backbone": f"{BACKBONE.repository}: {BACKBONE.find_cached_file() or not_cached}",
        "SAM": f"{SAM.repository}: {SAM.find_cached_file() or not_cached}",
        "CPU graphs": f"{graph_directory} ({graph_bytes / 1e6:.0f} MB)",
        "extras": ", ".join(extras),
    }
