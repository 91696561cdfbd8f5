"""Truncated and corrupt files. MOVSEG_DAMAGED_COPIES=500 makes the seeded test thorough."""

import os
import random
import re
from itertools import pairwise

import av
import pytest

from movseg.errors import InputError
from movseg.video.decode_errors import DecodeError, DecodeErrorKind
from movseg.video.source import open_source
from movseg.video.writer import open_video_writer
from tests.clips import get_packet_byte_ranges, make_moving_square, write_clip
from tests.video.helpers import B_FRAMES, HIGH_QUALITY, VPX, X265, assert_frames_match

SHORT_CLUSTERS = {"cluster_time_limit": "100"}
FASTSTART = {"movflags": "faststart"}
FORMATS = {
    "h264.mp4": {"options": B_FRAMES, "muxer_options": FASTSTART},
    "h264.mkv": {"options": B_FRAMES, "muxer_options": SHORT_CLUSTERS},
    "h264.ts": {"options": B_FRAMES},
    "hevc.mp4": {
        "codec": "libx265",
        "options": X265 | {"g": "8"},
        "muxer_options": FASTSTART,
    },
    "vp9.webm": {"codec": "libvpx-vp9", "options": VPX | {"g": "8"}, "muxer_options": SHORT_CLUSTERS},
    "av1.mkv": {
        "codec": "libsvtav1",
        "options": {"preset": "12", "g": "8", "svtav1-params": "lp=1"},
        "muxer_options": SHORT_CLUSTERS,
    },
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": HIGH_QUALITY},
    "mpeg4.avi": {"codec": "mpeg4", "options": HIGH_QUALITY | {"bf": "2"}},
    "prores.mov": {
        "codec": "prores_ks",
        "pix_fmt": "yuv422p10le",
        "muxer_options": FASTSTART,
    },
    "animated.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}
IMAGES = make_moving_square(24, (64, 64))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    return {name: write_clip(directory / name, IMAGES, **encoding) for name, encoding in FORMATS.items()}


def read_corrupt_file(path, data):
    path.write_bytes(data)
    source = open_source(path)
    return list(source.frames()), source.losses


@pytest.mark.parametrize("name", FORMATS)
def test_source_yields_earlier_frames_and_error_when_truncated_inside_frame(tmp_path, clips, name, capfd):
    position, size = get_packet_byte_ranges(clips[name])[16]
    frames, losses = read_corrupt_file(tmp_path / name, clips[name].read_bytes()[: position + size // 2])
    assert len(frames) in (16, 17)
    assert_frames_match(frames[:12], IMAGES[:12], 18)
    assert losses
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "mjpeg.avi"])
def test_source_reports_truncation_between_frames(tmp_path, clips, name):
    position, size = get_packet_byte_ranges(clips[name])[15]
    frames, losses = read_corrupt_file(
        tmp_path / name, clips[name].read_bytes()[: position + size + 4 * ("mkv" in name)]
    )
    assert_frames_match(frames, IMAGES[:16])
    assert re.search("cut short|8 frames that the file should hold", losses[0])


def test_source_preserves_times_after_undecodable_packet(tmp_path, clips):
    data = bytearray(clips["prores.mov"].read_bytes())
    position, size = get_packet_byte_ranges(clips["prores.mov"])[10]
    data[position : position + size] = bytes(size)
    frames, losses = read_corrupt_file(tmp_path / "a.mov", data)
    assert_frames_match(frames, IMAGES[:10] + IMAGES[11:])
    assert [(frame.index, frame.time_seconds) for frame in frames[9:11]] == [(9, 0.36), (10, 0.44)]
    assert losses == ["1 frame could not be decoded, near 0.36 s"]


@pytest.mark.parametrize("name", FORMATS)
def test_source_reports_zeroed_range_and_reads_past_it(tmp_path, clips, name):
    data = bytearray(clips[name].read_bytes())
    byte_ranges = get_packet_byte_ranges(clips[name])
    start, end = byte_ranges[5][0], byte_ranges[7][0]
    data[start:end] = bytes(end - start)
    frames, losses = read_corrupt_file(tmp_path / name, data)
    assert losses
    if name != "animated.gif":  # GIF has no resynchronization markers.
        assert_frames_match(frames[-4:], IMAGES[-4:], 8)


def test_source_yields_same_frames_of_truncated_file_for_any_thread_count(tmp_path):
    path = write_clip(tmp_path / "a.mp4", make_moving_square(8, (2560, 1024)), **FORMATS["h264.mp4"])
    path.write_bytes(path.read_bytes()[:-20])
    assert [len(list(open_source(path).frames(thread_count=threads))) for threads in (1, 2)] == [7, 7]


def test_open_source_rejects_mp4_without_index(tmp_path):
    path = write_clip(tmp_path / "a.mp4", IMAGES)
    with pytest.raises(InputError, match="its header is damaged"):
        read_corrupt_file(path, path.read_bytes()[:3000])


def corrupt_randomly(data: bytes, rng: random.Random) -> bytes:
    start = rng.randrange(len(data))
    length = min(rng.choice([4, 64, 1000]), len(data) - start)
    before, after = data[:start], data[start + length :]
    flipped = bytearray(data)
    for index in rng.sample(range(rng.choice([1000, len(data)])), rng.choice([1, 5, 40])):
        flipped[index] ^= 1 << rng.randrange(8)
    overwritten = [
        before + replacement + after for replacement in (b"", bytes(length), rng.randbytes(length))
    ]
    return rng.choice([before, bytes(flipped), bytes(flipped), *overwritten])


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOVSEG_DAMAGED_COPIES", "40"))))
def test_source_yields_valid_frames_or_input_error_for_random_corruption(tmp_path, clips, seed, capfd):
    name = list(FORMATS)[seed % len(FORMATS)]
    path = tmp_path / name
    path.write_bytes(corrupt_randomly(clips[name].read_bytes(), random.Random(seed)))
    try:
        source = open_source(path)
    except InputError as error:
        assert re.fullmatch(f"{re.escape(str(path))}: .+", str(error))
        return
    frames = list(source.frames())
    assert [frame.index for frame in frames] == list(range(len(frames))) != []
    assert all(
        a.time_seconds < b.time_seconds and a.image.shape == b.image.shape for a, b in pairwise(frames)
    )
    with open_video_writer(tmp_path / "out.mp4", frames[0].image.shape[1::-1], source.frame_rate) as writer:
        for frame in frames:
            writer.write_frame(frame.image, frame)
    assert capfd.readouterr() == ("", "")


def test_decode_errors_are_structured_and_survive_a_shorter_read(tmp_path, clips):
    data = bytearray(clips["prores.mov"].read_bytes())
    position, size = get_packet_byte_ranges(clips["prores.mov"])[10]
    data[position : position + size] = bytes(size)
    (tmp_path / "a.mov").write_bytes(data)
    source = open_source(tmp_path / "a.mov")
    list(source.frames())
    next(source.frames())
    assert source.decode_errors == [DecodeError(DecodeErrorKind.UNDECODABLE_FRAMES, 1, 0.36, 0.36)]


def test_reading_matroska_leaves_ffmpeg_log_level_unchanged(clips):
    assert {av.logging.get_level() for _ in open_source(clips["h264.mkv"]).frames()} == {None}
