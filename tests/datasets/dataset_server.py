"""A loopback HTTP server that replaces the publisher of DAVIS."""

import shutil
import threading
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.datasets.layouts import write_davis


@dataclass
class DatasetServer:
    body: bytes
    cache_directory: Path
    status_code: int = 200
    truncated_length: int | None = None
    sends_content_length: bool = True
    request_count: int = 0


@contextmanager
def serve_davis(directory: Path, monkeypatch: pytest.MonkeyPatch) -> Generator[DatasetServer]:
    """Redirect the download to a new server, and the cache to `directory/cache`."""
    root = write_davis(directory / "published" / "DAVIS")
    shutil.copytree(root / "JPEGImages/480p", root / "JPEGImages/1080p")
    archive_path = Path(shutil.make_archive(str(directory / "archive"), "zip", root.parent))
    state = DatasetServer(archive_path.read_bytes(), directory / "cache")

    class RequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.request_count += 1
            self.send_response(state.status_code)
            if state.sends_content_length:
                self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            self.wfile.write(state.body[: state.truncated_length])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            "movseg.datasets.davis.ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}/DAVIS.zip"
        )
        monkeypatch.setattr("movseg.datasets.davis.user_cache_path", lambda name: state.cache_directory)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield state
        finally:
            server.shutdown()
