import os
import random

import pytest
from PIL import Image

from movseg.video.probe import MediaKind, probe_file
from tests.clips import make_moving_square, make_texture, write_clip, write_streams

MJPEG = {"codec": "mjpeg", "pix_fmt": "yuvj420p"}


@pytest.mark.parametrize("name", ["a.insv", "a", "a.txt"])
@pytest.mark.parametrize(
    "encoding",
    [
        {"muxer": "mp4"},
        {"muxer": "mpegts"},
        {"muxer": "vob", "codec": "mpeg2video"},
        MJPEG | {"muxer": "mjpeg"},
    ],
    ids=lambda encoding: encoding["muxer"],
)
def test_probe_detects_video_under_any_name(tmp_path, name, encoding):
    assert probe_file(write_clip(tmp_path / name, make_moving_square(), **encoding)).kind == MediaKind.VIDEO


@pytest.mark.parametrize("name", ["a.jpg", "a", "a.mp4"])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_probe_detects_image_under_any_name(tmp_path, name, image_format):
    Image.fromarray(make_texture((64, 48))).save(tmp_path / name, image_format)
    assert probe_file(tmp_path / name).kind == MediaKind.IMAGE


@pytest.mark.parametrize(
    ("name", "data", "kind", "reason"),
    [
        ("a.mp4", b"", MediaKind.UNREADABLE, "empty"),
        ("a.mov", b"text " * 99, MediaKind.UNREADABLE, "not a video"),
        ("a.h264", b"text " * 99, MediaKind.UNREADABLE, "not a video"),
        ("a.insv", b"\0\0\0\x10ftypisom" + bytes(99), MediaKind.UNREADABLE, "header is damaged"),
        ("a.NEF", b"II*\0" + bytes(99), MediaKind.UNREADABLE, "camera raw"),
        ("a.txt", b"", MediaKind.OTHER, "empty"),
        ("a.srt", b"1\n00:00:00,000 --> 00:00:01,000\ntext\n", MediaKind.OTHER, "not a video"),
        ("a.bin", random.Random(0).randbytes(9999), MediaKind.OTHER, "not a video"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_probe_separates_unreadable_media_from_other_files(tmp_path, name, data, kind, reason):
    (tmp_path / name).write_bytes(data)
    result = probe_file(tmp_path / name)
    assert result.kind == kind
    assert reason in result.reason


def test_probe_classifies_audio_pipe_and_missing_file(tmp_path):
    os.mkfifo(tmp_path / "pipe.mp4")
    paths = (
        write_streams(tmp_path / "c.mp4", [], audio_seconds=0.2).rename(tmp_path / "c.m4a"),
        tmp_path / "pipe.mp4",
        tmp_path / "b.mp4",
        write_streams(tmp_path / "a.mp4", [], audio_seconds=0.2),
    )
    assert [probe_file(path).kind for path in paths] == [
        MediaKind.OTHER,
        MediaKind.OTHER,
        MediaKind.UNREADABLE,
        MediaKind.UNREADABLE,
    ]
