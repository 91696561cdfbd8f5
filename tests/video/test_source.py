"""Paths, and rejected inputs."""

import os
import re
import socket
import struct
import zlib
from pathlib import Path

import pytest
from av.stream import Disposition

from movseg.errors import InputError
from movseg.video.source import open_source
from tests.clips import make_moving_square, make_texture, write_clip, write_image_directory, write_streams
from tests.video.helpers import read_all_frames


def assert_rejected(path, cause):
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}: [^\n]*{cause}[^\n]*$"):
        open_source(path)


@pytest.mark.parametrize(
    "name", ["a b", "видео 動画", "100%d %03d", "pipe:0", "concat:a|b", "[red]a[0]*?", "-i"]
)
def test_open_source_treats_special_names_as_paths(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    images = make_moving_square(2)
    assert len(read_all_frames(write_clip(Path(f"{name}.mp4"), images))) == 2
    assert (
        read_all_frames(write_image_directory(Path(name), images, [f"{name}1.png", f"{name}2.png"]))[1].name
        == f"{name}2"
    )


def test_open_source_rejects_missing_and_empty_files(tmp_path):
    assert_rejected(tmp_path / "[a].mp4", "No such file")
    (tmp_path / "a.mp4").touch()
    assert_rejected(tmp_path / "a.mp4", "the file is empty")


@pytest.mark.parametrize("name", ["a.mp4", "a.txt", "a.png", "a.bin", "a.h264"])
def test_open_source_rejects_text(tmp_path, name):
    (tmp_path / name).write_text("This is plain text, not a video.\n" * 200)
    assert_rejected(tmp_path / name, "(not a video|no frame could be decoded)")


def test_open_source_rejects_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    assert_rejected(tmp_path / "a.mp4", "a pipe or a device")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read anything")
@pytest.mark.parametrize("name", ["a.mp4", "directory", "directory/00000.png"])
def test_open_source_reports_permission_error(tmp_path, name):
    write_clip(tmp_path / "a.mp4", make_moving_square(1))
    write_image_directory(tmp_path / "directory", make_moving_square(1))
    (tmp_path / name).chmod(0)
    assert_rejected(tmp_path / name, "Permission denied")
    (tmp_path / name).chmod(0o700)


@pytest.mark.parametrize("name", ["a.wav", "a.m4a", "a.mkv"])
def test_open_source_rejects_audio(tmp_path, name):
    assert_rejected(write_streams(tmp_path / name, [], audio_seconds=0.2), "only audio")


def test_open_source_rejects_audio_with_cover_art(tmp_path):
    cover = {"images": [make_texture((64, 64))], "codec": "png", "pix_fmt": "rgb24"}
    streams = [cover | {"disposition": Disposition.attached_pic}]
    assert_rejected(write_streams(tmp_path / "a.mp4", streams, audio_seconds=0.2), "only audio")


def test_open_source_rejects_unknown_codec(tmp_path):
    path = write_clip(tmp_path / "a.avi", make_moving_square(2), codec="ffv1")
    path.write_bytes(path.read_bytes().replace(b"FFV1", b"????"))
    assert_rejected(path, "codec is not supported")


def test_open_source_rejects_corrupt_heic(tmp_path):
    assert_rejected(
        write_clip(tmp_path / "a.mp4", make_moving_square(1), muxer_options={"brand": "heic"}), "HEIC"
    )


def test_open_source_rejects_video_above_size_limit(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W12000 H9000 F25:1\nFRAME\n" + bytes(100))
    assert_rejected(tmp_path / "a.y4m", "12000x9000 exceeds the limit of 67 megapixels")


@pytest.mark.parametrize("name", ["a.avi", "a.mov", "a.mkv"])
def test_open_source_rejects_oversized_frames_despite_small_header_size(tmp_path, name):
    path = write_clip(tmp_path / name, make_moving_square(2), codec="mjpeg", pix_fmt="yuvj420p")
    small, large = (struct.pack(">BHH", 8, *size) for size in [(48, 64), (12000, 12000)])
    path.write_bytes(path.read_bytes().replace(small, large))
    assert_rejected(path, "(exceeds the limit|no frame could be decoded)")


@pytest.mark.parametrize("side", [9000, 12000, 60000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_open_source_rejects_image_above_size_limit(tmp_path, side):
    path = write_image_directory(tmp_path, make_moving_square(1)) / "00000.png"
    data = bytearray(path.read_bytes())
    struct.pack_into(">II", data, 16, side, side)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    assert_rejected(path, "exceeds the limit of 67 megapixels")


PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize("text", ["ffconcat version 1.0\nfile other.ts\n", PLAYLIST.format("other.ts")])
def test_open_source_does_not_follow_playlist_to_file(tmp_path, name, text):
    write_clip(tmp_path / "other.ts", make_moving_square())
    (tmp_path / name).write_text(text)
    assert_rejected(tmp_path / name, "not a video")


def test_open_source_does_not_follow_playlist_to_host(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / "a.m3u8").write_text(PLAYLIST.format(f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"))
        assert_rejected(tmp_path / "a.m3u8", "not a video")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
