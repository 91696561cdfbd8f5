"""A read that seeks must equal the end of a read that decodes everything."""

import os
import random
from itertools import accumulate, islice

import numpy as np
import pytest

from movseg.video import file
from movseg.video.frame_range import FrameRange, FrameRangeReader
from movseg.video.source import open_source
from tests.clips import get_packet_byte_ranges, make_texture, write_clip, write_image_directory
from tests.video.helpers import HIGH_QUALITY, VPX, X265

FRAME_COUNT = 60
IMAGES = [np.roll(make_texture((128, 64)), 3 * index, axis=1) for index in range(FRAME_COUNT)]
CLOSED_GOP = {"x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0"}
OPEN_GOP = {"x264-params": "bframes=3:b-adapt=0:keyint=10:scenecut=0:open-gop=1"}
VARIABLE_TIMES = list(accumulate(random.Random(0).choices([2, 20, 40, 40, 900], k=FRAME_COUNT)))
HEVC = {"codec": "libx265", "options": X265 | {"g": "10"}}
SEEKABLE_FORMATS = {
    "closed.mp4": {"options": CLOSED_GOP},
    "open.mp4": {"options": OPEN_GOP},
    "open.mkv": {"options": OPEN_GOP, "muxer_options": {"cluster_time_limit": "200"}},
    "open.ts": {"options": OPEN_GOP},
    "variable.mp4": {"options": OPEN_GOP, "times_ms": VARIABLE_TIMES},
    "variable.mkv": {"options": {"g": "7"}, "times_ms": VARIABLE_TIMES},
    "edit-list.mp4": {"options": CLOSED_GOP, "times_ms": range(-120, 40 * FRAME_COUNT - 120, 40)},
    "one-gop.mov": {},
    "interlaced.mp4": {"options": CLOSED_GOP | {"flags": "+ildct+ilme"}},
    "h264.avi": {"options": {"g": "9"}},
    "hevc.mp4": HEVC,
    "hevc.ts": HEVC,
    "vp8.webm": {"codec": "libvpx", "options": VPX | {"g": "9"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": VPX | {"g": "9"}},
    "av1.mkv": {"codec": "libsvtav1", "options": {"preset": "12", "g": "16", "svtav1-params": "lp=1"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": HIGH_QUALITY | {"bf": "2"}},
    "mpeg4.mp4": {"codec": "mpeg4", "options": HIGH_QUALITY | {"bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "prores.mov": {"codec": "prores_ks", "pix_fmt": "yuv422p10le"},
}
OTHER_FORMATS = {
    "b-frames.avi": {"options": CLOSED_GOP},
    "raw.h264": {"options": OPEN_GOP},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": HIGH_QUALITY | {"bf": "2"}},
    "intra-refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=10"}},
    "intra-refresh.ts": {"options": {"x264-params": "intra-refresh=1:keyint=10"}},
    "animated.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}
FORMATS = SEEKABLE_FORMATS | OTHER_FORMATS


@pytest.fixture(autouse=True)
def seek_any_distance(monkeypatch):
    monkeypatch.setattr("movseg.video.base._MIN_SEEK_PIXEL_COUNT", 1)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    return {name: write_clip(directory / name, IMAGES, **encoding) for name, encoding in FORMATS.items()}


def describe_frames(frames):
    return [
        (
            frame.index,
            frame.name,
            frame.time_seconds,
            frame.duration_seconds,
            frame.gap_seconds,
            hash(frame.image.tobytes()),
        )
        for frame in frames
    ]


def assert_seeking_is_exact(path, start_indices):
    expected = describe_frames(open_source(path).frames())
    for start_index in start_indices:
        frames = islice(open_source(path).frames(start_index=start_index), 14)
        assert describe_frames(frames) == expected[start_index : start_index + 14]


@pytest.mark.parametrize("name", FORMATS)
def test_seek_to_index_or_time_equals_full_read(clips, name):
    source = open_source(clips[name])
    expected = describe_frames(source.frames())
    # Most of the formats have a keyframe at one of the fixed indices.
    for index in [*random.Random(name).sample(range(1, len(expected)), 4), 18, 20, 48]:
        assert describe_frames(source.frames(start_index=index)) == expected[index:]
        assert describe_frames(source.frames(start_seconds=expected[index][2])) == expected[index:]
    assert list(source.frames(start_index=FRAME_COUNT + 5)) == source.losses == []


@pytest.mark.parametrize("name", SEEKABLE_FORMATS)
def test_seek_skips_earlier_frames_and_reports_no_error(clips, name, monkeypatch):
    source, first_indices = open_source(clips[name]), []
    index_frames = file.index_frames

    def record_first_index(frames, get_timing, error_log, first_index=0):
        first_indices.append(first_index)
        return index_frames(frames, get_timing, error_log, first_index)

    monkeypatch.setattr(file, "index_frames", record_first_index)
    list(source.frames(start_index=50))
    assert first_indices in ([49], [50])
    assert source.losses == []


@pytest.mark.parametrize("name", ["open.ts", "hevc.ts", "mpeg2.ts"])
@pytest.mark.parametrize("first_packet_index", [0, 5])
def test_seek_is_exact_across_splice_and_after_partial_first_gop(tmp_path, clips, name, first_packet_index):
    data = clips[name].read_bytes()
    offset = get_packet_byte_ranges(clips[name])[first_packet_index][0] if first_packet_index else 0
    (tmp_path / name).write_bytes(data[offset:] + data)
    assert_seeking_is_exact(tmp_path / name, [30, 59, 62, 70, 100])


@pytest.mark.parametrize("seed", range(int(os.environ.get("MOVSEG_DAMAGED_COPIES", "40"))))
def test_seek_is_exact_after_overwritten_packets(tmp_path, clips, seed):
    rng = random.Random(seed)
    name = list(SEEKABLE_FORMATS)[seed % len(SEEKABLE_FORMATS)]
    data = bytearray(clips[name].read_bytes())
    position, size = get_packet_byte_ranges(clips[name])[rng.randrange(14, 45)]
    length = rng.choice([size, 2 * size, 512])
    data[position : position + length] = rng.choice([bytes(length), rng.randbytes(length)])
    (tmp_path / name).write_bytes(data)
    assert_seeking_is_exact(tmp_path / name, [40, 52])


@pytest.mark.parametrize("name", ["av1.mkv", "hevc.ts", "mjpeg.avi"])
def test_frame_range_has_the_indices_of_a_full_read_after_bit_flips(tmp_path, clips, name):
    byte_ranges = get_packet_byte_ranges(clips[name])[1:30]
    damaged_count = 0
    for seed in range(12):
        rng = random.Random(seed)
        data = bytearray(clips[name].read_bytes())
        for position, size in rng.sample(byte_ranges, 8):
            data[position + rng.randrange(min(size, 200))] ^= 1 << rng.randrange(8)
        (tmp_path / name).write_bytes(data)
        expected = describe_frames(open_source(tmp_path / name).frames())
        damaged_count += len(expected) < FRAME_COUNT
        index, _, time_seconds, *_ = expected[-3]
        for start in (index, time_seconds):
            reader = FrameRangeReader(open_source(tmp_path / name), FrameRange(start))
            assert describe_frames(reader.frames()) == describe_frames(reader.frames()) == expected[-3:]
    assert damaged_count > 0


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
def test_seek_in_image_directory_gives_no_index_to_corrupt_image(tmp_path, suffix):
    write_image_directory(tmp_path, IMAGES[:6], [f"{index}{suffix}" for index in range(6)])
    path = tmp_path / f"2{suffix}"
    path.write_bytes(path.read_bytes()[:-400])
    assert_seeking_is_exact(tmp_path, [1, 3, 4])
