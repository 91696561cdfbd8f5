import pytest

from movseg.datasets.davis import download_davis, get_davis_cache_directory, read_davis
from movseg.errors import SetupError
from tests.datasets.dataset_server import serve_davis

EMPTY_ZIP = b"PK\x05\x06" + bytes(18)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_davis(tmp_path, monkeypatch) as dataset_server:
        yield dataset_server


def test_download_davis_extracts_only_480p_files(server):
    progress_updates = []
    download_davis(lambda *progress: progress_updates.append(progress))
    assert progress_updates[-1] == (len(server.body), len(server.body))
    assert [sequence.name for sequence in read_davis(get_davis_cache_directory(), "val")] == ["camel", "cows"]
    assert list(get_davis_cache_directory().parent.iterdir()) == [get_davis_cache_directory()]
    assert not (get_davis_cache_directory() / "JPEGImages/1080p").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"truncated_length": 5000}, "truncated after 5,000 of"),
        ({"truncated_length": 5000, "sends_content_length": False}, "not a zip file"),
        ({"status_code": 404, "body": b""}, "404"),
        ({"body": b"<html>Please log in</html>"}, "not a zip file"),
        ({"body": EMPTY_ZIP}, "has no DAVIS/JPEGImages/480p"),
    ],
)
def test_failed_download_leaves_no_files_and_can_be_retried(server, fault, cause):
    original_state = dict(vars(server))
    vars(server).update(fault)
    with pytest.raises(SetupError, match=f"DAVIS.zip: download failed .*{cause}"):
        download_davis()
    assert list(get_davis_cache_directory().parent.iterdir()) == []
    vars(server).update(original_state)
    download_davis()
    assert len(read_davis(get_davis_cache_directory(), "train")) == 1


def test_download_davis_detects_corrupt_byte(server):
    body = bytearray(server.body)
    body[body.index(b"DAVIS/JPEGImages/480p/cows/00001.jpg") + 500] ^= 0xFF
    server.body = bytes(body)
    with pytest.raises(SetupError, match="download failed"):
        download_davis()
    assert list(get_davis_cache_directory().parent.iterdir()) == []
