import pytest

from movseg.networks.hub import HubModel
from movseg.networks.weights import DEFAULT_WEIGHTS_PATH
from movseg.storage.hashing import compute_file_sha256


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, with a file name for each repository. Downloading writes the file."""

    def get_cache_path(repository):
        return tmp_path / repository.split("/")[1]

    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda name, *_, **__: str(get_cache_path(name))
    )
    monkeypatch.setattr(
        HubModel, "_has_valid_checksum", lambda _, path: path.exists() and path.read_text() == "complete"
    )
    monkeypatch.setattr(
        HubModel, "resolve_path", lambda model, _: get_cache_path(model.repository).write_text("complete")
    )
    return tmp_path


@pytest.mark.parametrize("content", [None, "compl"])
def test_info_reports_missing_or_truncated_models_without_downloading(run_cli, cache, content):
    if content:
        (cache / "dinov2-small").write_text(content)
    exit_code, stdout, stderr = run_cli("info")
    assert (exit_code, stderr) == (0, "")
    assert stdout.count("`movseg info --download` fetches it") == 2
    assert "cpu (--device auto takes " in stdout
    assert f"default.safetensors (sha256 {compute_file_sha256(DEFAULT_WEIGHTS_PATH)[:12]})" in stdout


def test_info_download_fetches_the_models_and_loads_the_cpu_graphs(run_cli, cache, fake_segmenters):
    stdout = run_cli("info", "--download")[1]
    for name in ("dinov2-small", "sam2.1-hiera-tiny"):
        assert f"facebook/{name}: {cache / name}\n" in stdout
    assert [(fake.settings.preset, fake.settings.device) for fake in fake_segmenters] == [("best", "cpu")]
