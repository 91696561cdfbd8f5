import hashlib
import re

import pytest

from movseg.errors import SetupError
from movseg.networks.hub import BACKBONE, SAM, WEIGHTS_FILE_NAME, HubModel

CONTENT = b"the complete file"
REVISION = "a" * 40
MODEL = HubModel("owner/model", REVISION, hashlib.sha256(CONTENT).hexdigest(), "model")


@pytest.fixture
def responses(monkeypatch, tmp_path):
    """Replace the hub client by one that serves this list at `REVISION` and caches in `tmp_path`."""
    cached_path, contents = tmp_path / WEIGHTS_FILE_NAME, []

    def download_file(repository, file_name, *, revision, force_download):
        if force_download or not cached_path.exists():
            if not contents:
                raise ConnectionError
            cached_path.write_bytes(contents.pop(0) if revision == REVISION else b"a newer commit")
        return str(cached_path)

    def find_in_cache(repository, file_name, *, revision):
        return str(cached_path) if revision == REVISION and cached_path.exists() else None

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", find_in_cache)
    return contents


def test_resolve_path_downloads_the_pinned_revision_once(responses):
    responses += [CONTENT, b"a second download"]
    assert MODEL.find_cached_file() is None
    assert [MODEL.resolve_path(None).read_bytes() for _ in range(2)] == [CONTENT, CONTENT]
    assert MODEL.find_cached_file().read_bytes() == CONTENT
    assert len(responses) == 1


@pytest.mark.parametrize("model", [BACKBONE, SAM], ids=lambda model: model.repository)
def test_revision_is_a_commit_hash(model):
    assert re.fullmatch("[0-9a-f]{40}", model.revision)


def test_resolve_path_retries_a_truncated_download(responses):
    responses += [CONTENT[:5], CONTENT]
    assert MODEL.resolve_path(None).read_bytes() == CONTENT


def test_resolve_path_replaces_a_corrupt_cached_file(responses, tmp_path):
    (tmp_path / WEIGHTS_FILE_NAME).write_bytes(CONTENT[:5])
    responses.append(CONTENT)
    assert MODEL.resolve_path(None).read_bytes() == CONTENT


def test_resolve_path_fails_if_the_retry_is_corrupt(responses):
    responses += [CONTENT[:5]] * 9
    with pytest.raises(SetupError, match="failed its SHA-256 check"):
        MODEL.resolve_path(None)


def test_resolve_path_explains_offline_setup_on_connection_error(responses):
    message = rf"cannot download owner/model.*{REVISION}.*DIRECTORY.model.*--backbone"
    with pytest.raises(SetupError, match=message):
        MODEL.resolve_path(None)


def test_resolve_path_uses_and_verifies_an_explicit_directory(responses, tmp_path):
    path = tmp_path / "explicit" / "model" / WEIGHTS_FILE_NAME
    path.parent.mkdir(parents=True)
    with pytest.raises(SetupError, match=r"explicit.model.model\.safetensors: missing"):
        MODEL.resolve_path(tmp_path / "explicit")
    path.write_bytes(CONTENT[:5])
    with pytest.raises(SetupError, match="SHA-256 differs"):
        MODEL.resolve_path(tmp_path / "explicit")
    path.write_bytes(CONTENT)
    assert MODEL.resolve_path(tmp_path / "explicit") == path
