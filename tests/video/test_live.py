import os
import shutil
import socket
import ssl
import subprocess
import threading
import traceback
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from movseg.errors import InputError
from movseg.image.encoding import encode_jpeg
from movseg.video.live import open_live_source
from movseg.video.url import redact_url
from tests.clips import get_packet_byte_ranges, make_moving_square, write_clip


@pytest.fixture(autouse=True)
def disable_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    monkeypatch.delenv("https_proxy", raising=False)


@pytest.fixture(autouse=True)
def shorten_reconnect_timeout(monkeypatch):
    monkeypatch.setattr("movseg.video.stream.RECONNECT_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("movseg.video.stream.RECONNECT_INTERVAL_SECONDS", 0.01)


@contextmanager
def serve_http(body, status=200, *, then_stall=False):
    """Yield the URL, with secrets in it, of a loopback server, and the authorizations that it is sent."""
    authorizations, done = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers["Authorization"])
            self.send_response(status if authorizations[-1] else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Length", str(len(body) + then_stall if authorizations[-1] else 0))
            self.end_headers()
            if authorizations[-1]:
                self.wfile.write(body)
                done.wait(30 if then_stall else 0)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://admin:hunter2@127.0.0.1:{server.server_port}/hunter2?key=hunter2", authorizations
        finally:
            done.set()
            server.shutdown()


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:pw@cam.local:554/main?key=1", "rtsp stream from cam.local:554"),
        ("RTMP://[::1]/live/key", "rtmp stream from [::1]"),
        ("rtsp://admin:p@w@cam/", "rtsp stream from cam"),
        ("rtsp://admin:12/w@cam/", "rtsp stream"),
        ("rtsp://admin:p#w@cam/", "rtsp stream"),
        ("http://cam/?user=me@secret", "http stream"),
        ("http://cam;password=1", "http stream"),
    ],
)
def test_redact_url_removes_credentials(url, name):
    assert redact_url(url) == name


def test_stream_source_sends_url_credentials(tmp_path):
    with serve_http(write_clip(tmp_path / "a.ts", make_moving_square(12), frame_rate=30).read_bytes()) as (
        url,
        authorizations,
    ):
        source, is_recording = open_live_source(url)
        frames = list(source.frames())
    assert [frame.time_seconds for frame in frames] == pytest.approx(np.arange(12) / 30)
    assert (source.size, source.frame_rate, source.losses, is_recording) == ((64, 48), 30, [], False)
    assert authorizations[-1] == "Basic YWRtaW46aHVudGVyMg=="


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 404, "404 Not Found"),
        (b"<html>" * 99, 200, "not a video"),
        (b"ffconcat version 1.0\nfile a", 200, "not a video"),
    ],
)
def test_stream_source_error_names_host_without_credentials(body, status, cause, capfd, caplog):
    with (
        serve_http(body, status) as (url, _),
        pytest.raises(InputError, match=f"127.0.0.1:.*{cause}") as error,
    ):
        next(open_live_source(url)[0].frames())
    assert "hunter2" not in "".join(
        [*traceback.format_exception(error.value), *capfd.readouterr(), caplog.text]
    )


def test_stream_source_times_out_without_response(monkeypatch):
    monkeypatch.setattr("movseg.video.stream.READ_TIMEOUT_SECONDS", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(InputError, match=r"no response in 0\.1 s"),
    ):
        next(open_live_source(f"rtsp://a:b@127.0.0.1:{server.getsockname()[1]}/")[0].frames())


def read_until_error(source):
    frames = []
    with pytest.raises(
        InputError, match=r"stream from 127.0.0.1:\d+: the stream broke off, and reconnecting failed"
    ):
        frames.extend(source.frames())
    return frames


def test_stream_source_raises_after_read_timeout_without_repeating_frames(tmp_path, monkeypatch):
    monkeypatch.setattr("movseg.video.stream.READ_TIMEOUT_SECONDS", 0.7)
    body = write_clip(tmp_path / "a.flv", make_moving_square(200)).read_bytes()
    with serve_http(body, then_stall=True) as (url, _):
        source, _ = open_live_source(url)
        assert len(read_until_error(source)) == 200
    assert source.losses == ["the stream is cut short or damaged after 7.96 s"]


@contextmanager
def serve_connections(*handlers):
    """Yield a loopback address. Each handler serves one connection, and further ones are refused."""
    server = socket.create_server(("127.0.0.1", 0))

    def serve():
        with server:
            for handler in handlers:
                with server.accept()[0] as client, suppress(OSError):
                    handler(client)

    threading.Thread(target=serve, daemon=True).start()
    yield f"127.0.0.1:{server.getsockname()[1]}"


def test_stream_source_continues_indices_and_times_after_reconnecting(tmp_path):
    body = write_clip(tmp_path / "a.ts", make_moving_square(12)).read_bytes()
    with serve_connections(
        lambda client: client.sendall(body), lambda _: None, lambda client: client.sendall(body)
    ) as address:
        source, _ = open_live_source(f"tcp://{address}")
        frames = read_until_error(source)
    assert [(frame.index, frame.name) for frame in frames] == [(index, f"{index:05d}") for index in range(24)]
    assert [frame.index for frame in frames if frame.gap_seconds] == [12]
    assert np.diff([frame.time_seconds for frame in frames]) == pytest.approx(
        [0.04] * 11 + [frames[12].gap_seconds] + [0.04] * 11
    )
    assert len(source.losses) == 1


def test_stream_source_times_mjpeg_by_arrival(monkeypatch):
    def send_mjpeg(client):
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        for jpeg in map(encode_jpeg, make_moving_square(6)):
            client.sendall(
                b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
            )

    monkeypatch.setattr("movseg.video.stream.time.perf_counter_ns", count(0, 500_000_000).__next__)
    with serve_connections(send_mjpeg) as address:
        source, _ = open_live_source(f"http://{address}/video")
        frames = read_until_error(source)
    assert [frame.time_seconds for frame in frames] == [0, 0.5, 1, 1.5, 2, 2.5]
    assert (source.frame_rate, source.is_frame_rate_guessed) == (2, False)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("is_trusted", [True, False])
def test_stream_source_verifies_https_certificate(tmp_path, monkeypatch, is_trusted):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(
        [*command.split(), "-keyout", "key", "-out", "cert", "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    body = write_clip(tmp_path / "a.flv", make_moving_square(4)).read_bytes()

    def send_file(client):
        with context.wrap_socket(client, server_side=True) as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    with serve_connections(send_file) as address, nullcontext() if is_trusted else pytest.raises(InputError):
        assert len(list(open_live_source(f"https://{address}/a.flv")[0].frames())) == 4


def serve_rtsp(client, packets):
    """Serve one client, with RTP inside the RTSP connection."""
    sdp = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    with client.makefile("rb") as requests:
        method = None
        while method != b"PLAY":
            lines = list(iter(lambda: requests.readline().strip(), b""))
            method = lines[0].split()[0]
            number = next(line for line in lines if line.startswith(b"CSeq")).decode()
            body = sdp if method == b"DESCRIBE" else ""
            client.sendall(
                f"RTSP/1.0 200 OK\r\n{number}\r\nSession: 1\r\nTransport: RTP/AVP/TCP;interleaved=0-1\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
        client.sendall(b"".join(b"$\0" + len(packet).to_bytes(2) + packet for packet in packets))


def make_rtp_packets(tmp_path, rtp_flags):
    packets = []
    sink = SimpleNamespace(write=lambda data: packets.append(bytes(data)))
    with (
        av.open(write_clip(tmp_path / "a.ts", make_moving_square(50))) as clip,
        av.open(sink, "w", "rtp", container_options={"packetsize": "1400", "rtpflags": rtp_flags}) as rtp,
    ):
        track = rtp.add_stream_from_template(clip.streams[0])
        for packet in filter(lambda packet: packet.size, clip.demux()):
            packet.stream = track
            rtp.mux(packet)
    return packets


def test_stream_source_ends_normally_at_rtsp_bye(tmp_path):
    with serve_connections(partial(serve_rtsp, packets=make_rtp_packets(tmp_path, "send_bye"))) as address:
        source, _ = open_live_source(f"rtsp://{address}/main")
        assert (len(list(source.frames())), source.losses) == (50, [])


def test_stream_source_reads_rtsp_and_raises_if_closed_without_bye(tmp_path):
    packets = make_rtp_packets(tmp_path, "skip_rtcp")
    with serve_connections(partial(serve_rtsp, packets=packets)) as address:
        frames = read_until_error(open_live_source(f"rtsp://{address}/main")[0])
    assert [frame.time_seconds for frame in frames] == pytest.approx(np.arange(50) / 25)
    assert frames[-1].image[18, 58].min() > 240


def test_open_live_source_rejects_unsupported_scheme():
    with pytest.raises(InputError, match=r"^concat stream from a: the URL must begin with one of http"):
        open_live_source("concat://a")


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_stream_source_starts_at_keyframe_when_pipe_begins_mid_stream(tmp_path):
    path = write_clip(tmp_path / "a.ts", make_moving_square(12), options={"g": "4"})
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(
        target=pipe.write_bytes, args=[path.read_bytes()[get_packet_byte_ranges(path)[2][0] :]]
    ).start()
    source, is_recording = open_live_source(str(pipe))
    assert (len(list(source.frames())), source.losses, is_recording) == (8, [], False)


def test_open_live_source_reports_file_as_recording(clip):
    source, is_recording = open_live_source(str(clip))
    assert (source.size, is_recording) == ((64, 48), True)


def install_fake_camera(monkeypatch, images):
    events = []

    class Capture:
        def __init__(self, device, _):
            events.append(device)

        def get(self, _):
            return 30.0

        def read(self):
            return (True, images.pop()) if images else (False, None)

        def release(self):
            events.append("released")

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    return events


def test_camera_source_yields_rgb_and_releases_device(monkeypatch):
    events = install_fake_camera(monkeypatch, [np.full((48, 64, 3), (255, 0, 0), np.uint8)] * 2)
    source, _ = open_live_source("2")
    assert events == [2]  # On the calling thread, where macOS can ask for permission.
    first, second = source.frames()
    assert first.image[0, 0].tolist() == [0, 0, 255]
    assert 0 == first.time_seconds < second.time_seconds
    assert (source.frame_rate, source.size, events) == (30, (64, 48), [2, "released"])
    assert source.losses == ["the camera stopped sending images"]


def test_camera_source_raises_without_device(monkeypatch):
    install_fake_camera(monkeypatch, [])
    with pytest.raises(InputError, match="camera 0: returns no image"):
        next(open_live_source(0)[0].frames())
