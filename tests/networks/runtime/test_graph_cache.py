import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from movseg.errors import SetupError
from movseg.networks.runtime import graph_cache
from movseg.networks.runtime.base import BACKBONE_NETWORK, KEYFRAME_NETWORK, SAM_NETWORK
from movseg.networks.runtime.graph_cache import compute_cache_key, load_or_export

NETWORKS = {"backbone": BACKBONE_NETWORK, "keyframe": KEYFRAME_NETWORK, "sam": SAM_NETWORK}
FILES = {"a.onnx": b"first graph", "b.npy": b"an array"}


class FakeExporter:
    def __init__(self):
        self.call_count = 0

    def __call__(self, output_directory):
        self.call_count += 1
        for name, content in FILES.items():
            (output_directory / name).write_bytes(content)


@pytest.fixture
def exporter(monkeypatch, tmp_path):
    monkeypatch.setattr(graph_cache, "user_cache_path", lambda name: tmp_path)
    return FakeExporter()


@pytest.fixture
def source_directory(monkeypatch, tmp_path):
    """An editable copy of the networks package, from which cache keys are computed."""
    directory = shutil.copytree(graph_cache.NETWORKS_DIRECTORY, tmp_path / "networks")
    monkeypatch.setattr(graph_cache, "NETWORKS_DIRECTORY", directory)
    return directory


def read_files(paths):
    return {path.name: path.read_bytes() for path in paths}


def compute_keys():
    return {name: compute_cache_key(network, "sha256") for name, network in NETWORKS.items()}


def list_invalidated_networks(previous_keys):
    return [name for name, key in compute_keys().items() if key != previous_keys[name]]


def append_source(path, text):
    path.write_bytes(path.read_bytes() + text.encode())


def test_load_or_export_exports_once_per_key_for_concurrent_calls(exporter):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load_or_export, "aaaa", [exporter] * 4))
    assert [read_files(paths) for paths in results] == [FILES] * 4
    assert exporter.call_count == 1
    assert load_or_export("b", exporter) != results[0]


def test_load_or_export_discards_a_failed_export(exporter):
    def export_until_disk_is_full(output_directory):
        (output_directory / "a.onnx").write_bytes(b"first")
        raise OSError(28, "No space left on device")

    with pytest.raises(SetupError, match="No space left"):
        load_or_export("a", export_until_disk_is_full)
    assert read_files(load_or_export("a", exporter)) == FILES


CORRUPTIONS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "byte overwritten": lambda path: path.write_bytes(b"\xff" + path.read_bytes()[1:]),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("file_name", [*FILES, "manifest.json"])
def test_load_or_export_replaces_a_corrupt_entry(exporter, file_name, corruption):
    entry_directory = load_or_export("a", exporter)[0].parent
    CORRUPTIONS[corruption](entry_directory / file_name)
    assert [read_files(load_or_export("a", exporter)) for _ in range(2)] == [FILES, FILES]
    assert exporter.call_count == 2


def test_load_or_export_ignores_hidden_files(exporter):
    entry_directory = load_or_export("a", exporter)[0].parent
    (entry_directory / "._a.onnx").write_bytes(b"AppleDouble")
    assert read_files(load_or_export("a", exporter)) == FILES
    assert exporter.call_count == 1


def test_load_or_export_evicts_the_least_recently_used_entry(exporter, monkeypatch):
    monkeypatch.setattr(graph_cache, "MAX_ENTRY_COUNT", 3)
    for seconds, key in enumerate("abc"):
        entry_directory = load_or_export(key, exporter)[0].parent
        os.utime(entry_directory, (seconds, seconds))
    load_or_export("a", exporter)
    load_or_export("d", exporter)
    assert {path.name for path in entry_directory.parent.iterdir() if path.is_dir()} == set("acd")


@pytest.mark.parametrize(
    "file_name", ["dinov2.py", "keyframe/encoder.py", "sam2/memory.py", "runtime/onnx_operators.py"]
)
def test_cache_key_depends_on_source_code(source_directory, file_name):
    keys = compute_keys()
    assert list_invalidated_networks(keys) == []
    append_source(source_directory / file_name, "\nNEW_CONSTANT = 1\n")
    assert list_invalidated_networks(keys) == list(NETWORKS)


@pytest.mark.parametrize("distribution", ["torch", "onnxruntime"])
def test_cache_key_depends_on_library_version(monkeypatch, distribution):
    monkeypatch.setattr(graph_cache, "_get_version", lambda name: "1")
    keys = compute_keys()
    monkeypatch.setattr(graph_cache, "_get_version", lambda name: "2" if name == distribution else "1")
    assert list_invalidated_networks(keys) == list(NETWORKS)


def test_cache_key_depends_on_weights_and_export_options():
    key = compute_cache_key(BACKBONE_NETWORK, "a")
    assert key != compute_cache_key(BACKBONE_NETWORK, "b")
    assert key != compute_cache_key(replace(BACKBONE_NETWORK, quantized_modules=()), "a")
