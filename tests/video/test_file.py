"""Containers, codecs, streams and timing."""

import struct
from fractions import Fraction

import cv2
import numpy as np
import pytest
from av.stream import Disposition

from movseg.video.source import open_source
from tests.clips import make_moving_square, make_texture, write_clip, write_streams
from tests.video.helpers import B_FRAMES, HIGH_QUALITY, VPX, X265, assert_frames_match, read_all_frames

FORMATS = {
    "h264.mp4": {"options": B_FRAMES},
    "h264.mov": {},
    "h264.mkv": {"options": B_FRAMES},
    "h264.avi": {"options": B_FRAMES},
    "h264.mts": {"options": B_FRAMES, "muxer": "mpegts", "muxer_options": {"mpegts_m2ts_mode": "1"}},
    "h264.flv": {},
    "raw.h264": {"options": B_FRAMES},
    "fragmented.mp4": {"options": B_FRAMES, "muxer_options": {"movflags": "frag_keyframe+delay_moov"}},
    "no-duration.mkv": {"muxer_options": {"live": "1"}},
    "hevc.mp4": {"codec": "libx265", "options": X265 | {"crf": "12"}},
    "vp8.webm": {"codec": "libvpx", "options": VPX},
    "vp9.webm": {"codec": "libvpx-vp9", "options": VPX},
    "av1.mkv": {"codec": "libsvtav1", "options": {"preset": "12", "crf": "10", "svtav1-params": "lp=1"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": HIGH_QUALITY},
    "mpeg4.avi": {"codec": "mpeg4", "options": HIGH_QUALITY | {"bf": "2"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": HIGH_QUALITY | {"bf": "2"}},
    "prores.mov": {"codec": "prores_ks", "pix_fmt": "yuv422p10le"},
    "animated.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "animated.png": {"codec": "apng", "pix_fmt": "rgb24", "muxer": "apng"},
    "video-named.jpg": {"muxer": "mp4"},
}


@pytest.mark.parametrize("name", FORMATS)
def test_video_file_yields_ordered_timed_frames_for_every_format(tmp_path, name):
    images = make_moving_square(10, (64, 64))
    frames = read_all_frames(write_clip(tmp_path / name, images, **FORMATS[name]))
    assert_frames_match(frames, images, tolerance=18 if "gif" in name else 5)
    assert [(frame.index, frame.name) for frame in frames] == [(i, f"0000{i}") for i in range(10)]
    assert [frame.time_seconds for frame in frames] == [i / 25 for i in range(10)]


def test_video_file_reports_size_frame_count_and_frame_rate(tmp_path):
    path = write_clip(tmp_path / "a.mp4", make_moving_square(7), frame_rate=Fraction(30000, 1001))
    source = open_source(str(path))
    assert (source.path, source.size, source.frame_count) == (path, (64, 48), 7)
    assert source.frame_rate == Fraction(30000, 1001)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_video_file_preserves_variable_frame_rate_relative_to_start(tmp_path, name):
    times_ms = [5000, 5040, 5050, 5400, 5433, 7000]
    frames = read_all_frames(
        write_clip(tmp_path / name, make_moving_square(6), times_ms=times_ms, options=B_FRAMES)
    )
    assert [frame.time_seconds for frame in frames] == [0, 0.04, 0.05, 0.4, 0.433, 2]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(("group_size", "jitter_ms"), [(2, 1), (2, 2), (5, 1)])
def test_video_file_spaces_frames_that_share_a_timestamp(tmp_path, name, group_size, jitter_ms):
    times_ms = [100 * (index - index % group_size) + jitter_ms * (index % group_size) for index in range(20)]
    path = write_clip(tmp_path / name, make_moving_square(20), times_ms=times_ms)
    assert [frame.time_seconds for frame in read_all_frames(path)] == pytest.approx(np.arange(20) / 10)
    assert open_source(path).frame_rate == 10


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_video_file_reports_gap_apart_from_frame_duration(tmp_path, name):
    times_ms = [0, 100, 200, 30_300, 30_400, 30_500]
    frames = read_all_frames(
        write_clip(tmp_path / name, make_moving_square(6), times_ms=times_ms, frame_rate=10)
    )
    assert [frame.time_seconds * 1000 for frame in frames] == pytest.approx(times_ms)
    assert [frame.gap_seconds for frame in frames] == pytest.approx([0, 0, 0, 30, 0, 0])
    assert frames[2].duration_seconds == pytest.approx(0.1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_video_file_measures_frame_rate_of_rounded_timestamps(tmp_path, name):
    times_ms = [10 * (100 * index // 15) for index in range(20)]
    path = write_clip(tmp_path / name, make_moving_square(20), times_ms=times_ms, frame_rate=100)
    assert open_source(path).frame_rate == 15


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        (
            "a.hevc",
            {"codec": "libx265", "options": {"x265-params": X265["x265-params"] + ":vui-timing-info=0"}},
        ),
        ("a.mjpeg", FORMATS["mjpeg.avi"]),
        ("a.mpjpeg", FORMATS["mjpeg.avi"] | {"muxer": "mpjpeg"}),
    ],
)
def test_video_file_guesses_or_takes_frame_rate_of_raw_stream(tmp_path, name, encoding):
    path = write_clip(tmp_path / name, make_moving_square(3, (64, 64)), **encoding)
    guessed, stated = open_source(path), open_source(path, frame_rate=Fraction(10))
    assert (guessed.frame_rate, guessed.is_frame_rate_guessed, len(guessed.warnings)) == (25, True, 1)
    assert [frame.time_seconds for frame in stated.frames()] == [0, 0.1, 0.2]
    assert (stated.is_frame_rate_guessed, stated.warnings, stated.losses) == (False, [], [])


@pytest.mark.parametrize("name", ["a.mp4", "a.h264"])
def test_video_file_ignores_requested_rate_with_warning_if_it_has_timing(tmp_path, name):
    source = open_source(write_clip(tmp_path / name, make_moving_square(3)), frame_rate=Fraction(10))
    assert [frame.time_seconds for frame in source.frames()] == [0, 0.04, 0.08]
    assert source.warnings == ["rate 10 is ignored, because the input has timestamps"]


def test_video_file_warns_of_skipped_stream(tmp_path):
    source = open_source(write_streams(tmp_path / "a.mp4", [{"images": make_moving_square(2)}] * 2))
    assert source.warnings == ["video stream 1 (64x48) is skipped; only stream 0 (64x48) is read"]


@pytest.mark.parametrize(("pix_fmt", "rotation"), [("yuv420p", 0), ("yuv420p", 90), ("yuv420p10le", 270)])
def test_lazy_frames_match_frames_and_give_upright_thumbnails(tmp_path, pix_fmt, rotation):
    source = open_source(
        write_clip(tmp_path / "a.mp4", make_moving_square(3), pix_fmt=pix_fmt, rotation=rotation)
    )
    size = source.size[0] // 4, source.size[1] // 4
    for lazy_frame, frame in zip(list(source.iter_lazy_frames()), source.frames(), strict=True):
        expected = cv2.resize(
            cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA
        )
        assert np.corrcoef(lazy_frame.get_gray_thumbnail(size).ravel(), expected.ravel())[0, 1] > 0.99
        assert np.array_equal(lazy_frame.to_frame().image, frame.image)


def test_video_file_skips_frames_before_edit_list(tmp_path):
    images = make_moving_square(10)
    path = write_clip(tmp_path / "a.mp4", images, times_ms=range(-120, 280, 40), options=B_FRAMES)
    frames = read_all_frames(path)
    assert_frames_match(frames, images[3:])
    assert (frames[0].index, frames[0].time_seconds) == (0, 0)


def test_video_file_reports_no_error_when_edit_list_ends_early(tmp_path):
    images = make_moving_square(20)
    path = write_clip(tmp_path / "a.mp4", images, options=B_FRAMES)
    data = bytearray(path.read_bytes())
    struct.pack_into(">I", data, data.index(b"elst") + 12, 240)
    path.write_bytes(data)
    assert_frames_match(read_all_frames(path), images[:6])


@pytest.mark.parametrize("header_count", [0, 3, 500])
def test_video_file_ignores_incorrect_header_frame_count(tmp_path, header_count):
    images = make_moving_square(8)
    path = write_clip(tmp_path / "a.avi", images)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, header_count)
    struct.pack_into("<I", data, data.index(b"strh") + 40, header_count)
    path.write_bytes(data)
    assert_frames_match(read_all_frames(path), images)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.avi", "h264.mts"])
def test_video_file_yields_suffix_of_full_read_for_any_start_index(tmp_path, name):
    source = open_source(write_clip(tmp_path / name, make_moving_square(12), **FORMATS[name]))
    all_frames = [(f.index, f.time_seconds, f.image.tobytes()) for f in source.frames()]
    for start in range(14):
        assert [
            (f.index, f.time_seconds, f.image.tobytes()) for f in source.frames(start_index=start)
        ] == all_frames[start:]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_video_file_selects_largest_stream(tmp_path, name):
    images = make_moving_square(4)
    streams = [{"images": make_moving_square(4, (32, 24))}, {"images": images}]
    assert_frames_match(
        read_all_frames(write_streams(tmp_path / name, streams, audio_seconds=0.5)), images, 8
    )


def test_video_file_prefers_explicit_default_stream(tmp_path):
    streams = [
        {"images": make_moving_square(4, (96, 64))},
        {"images": make_moving_square(4), "disposition": 1},
    ]
    assert open_source(write_streams(tmp_path / "a.mkv", streams)).size == (64, 48)


def test_video_file_skips_cover_art(tmp_path):
    cover = {"images": [make_texture((128, 128))], "codec": "png", "pix_fmt": "rgb24"}
    streams = [cover | {"disposition": Disposition.attached_pic}, {"images": make_moving_square(4)}]
    assert [frame.size for frame in read_all_frames(write_streams(tmp_path / "a.mp4", streams))] == [
        (64, 48)
    ] * 4


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.avi", "animated.gif"])
def test_video_file_reads_one_or_two_frames(tmp_path, name, count):
    images = make_moving_square(count)
    assert_frames_match(read_all_frames(write_clip(tmp_path / name, images, **FORMATS[name])), images, 16)


def test_video_file_ignores_non_utf8_metadata(tmp_path):
    path = write_clip(tmp_path / "a.avi", make_moving_square(2), metadata={"title": "cafe"})
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert len(read_all_frames(path)) == 2


def test_video_file_yields_contiguous_unshared_images(tmp_path):
    images = make_moving_square(3, (50, 38))
    path = write_clip(tmp_path / "a.mov", images, codec="qtrle", pix_fmt="rgb24")
    for frame, image in zip(open_source(path).frames(), images, strict=True):
        assert frame.image.flags.c_contiguous
        assert np.array_equal(frame.image, image)
        frame.image[:] = 0


def test_frame_rate_ignores_bursts_and_clock_resets(tmp_path):
    images = make_moving_square(20)
    burst_times = [200 * (index // 2) + 10 * (index % 2) for index in range(20)]
    assert open_source(write_clip(tmp_path / "bursts.mkv", images, times_ms=burst_times)).frame_rate == 10
    path = write_clip(tmp_path / "spliced.ts", images, times_ms=range(0, 2000, 100))
    path.write_bytes(2 * path.read_bytes())
    assert open_source(path).frame_rate == 10
