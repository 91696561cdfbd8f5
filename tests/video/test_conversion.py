"""Geometry and color."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from movseg.video.source import open_source
from tests.clips import make_moving_square, make_texture, write_clip
from tests.video.helpers import VPX, assert_frames_match, make_color_bars, read_all_frames, sample_bar_colors

TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
COLORS = [(220, 30, 30), (30, 200, 40), (20, 40, 220), (8, 8, 8), (245, 245, 245)]


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_converter_applies_rotation_and_mirroring(tmp_path, rotation, mirror):
    images = make_moving_square(2)
    expected = [np.rot90(image, rotation // 90)[:, :: -1 if mirror else 1] for image in images]
    frames = read_all_frames(write_clip(tmp_path / "a.mp4", images, rotation=rotation, mirror=mirror))
    assert_frames_match(frames, expected)
    assert frames[0].size == expected[0].shape[1::-1]


@pytest.mark.parametrize(("rotation", "size"), [(0, (96, 48)), (90, (48, 96))])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_converter_applies_sample_aspect_ratio_before_rotation(tmp_path, name, rotation, size):
    images = make_moving_square(2)
    frames = read_all_frames(
        write_clip(tmp_path / name, images, rotation=rotation, sample_aspect_ratio=Fraction(3, 2))
    )
    assert frames[0].size == size
    assert_frames_match(frames, [np.rot90(cv2.resize(image, (96, 48)), rotation // 90) for image in images])


@pytest.mark.parametrize("encoding", [{}, {"codec": "libvpx-vp9", "pix_fmt": "yuv420p", "options": VPX}])
def test_converter_preserves_odd_size(tmp_path, encoding):
    images = make_moving_square(2, (65, 49))
    assert_frames_match(read_all_frames(write_clip(tmp_path / "a.mkv", images, **encoding)), images)


def test_converter_preserves_letterbox(tmp_path):
    images = [np.pad(image, ((8, 8), (0, 0), (0, 0))) for image in make_moving_square(2)]
    assert_frames_match(read_all_frames(write_clip(tmp_path / "a.mp4", images)), images)


def test_converter_downsamples_8k_to_720p(tmp_path):
    path = write_clip(tmp_path / "a.mp4", [make_color_bars(COLORS, (7680, 4320))], rotation=180, colorspace=1)
    [frame] = read_all_frames(path)
    assert (frame.size, frame.image.shape) == ((7680, 4320), (720, 1280, 3))
    assert sample_bar_colors(frame.image, 5) == pytest.approx(np.array(COLORS[::-1]), abs=4)


def test_converter_preserves_size_with_full_size(tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", [make_texture((1600, 200))], rotation=90))
    assert next(source.frames()).image.shape == (1280, 160, 3)
    assert next(source.frames(full_size=True)).image.shape == (1600, 200, 3)


def test_source_keeps_first_size_and_increasing_times_across_splice(tmp_path):
    images = make_moving_square(32)
    larger = [cv2.resize(image, (128, 72)) for image in images[16:]]
    parts = write_clip(tmp_path / "a.ts", images[:16]), write_clip(tmp_path / "b.ts", larger)
    (tmp_path / "ab.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_all_frames(tmp_path / "ab.ts")
    assert_frames_match(frames, images)
    assert [frame.time_seconds for frame in frames] == [i / 25 for i in range(32)]


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
@pytest.mark.parametrize("colorspace", [1, 5, 9], ids=["bt709", "bt601", "bt2020"])
def test_converter_returns_same_colors_for_any_matrix_range_and_depth(
    tmp_path, colorspace, color_range, pix_fmt
):
    tags = {"colorspace": colorspace, "color_range": color_range, "pix_fmt": pix_fmt}
    [frame] = read_all_frames(write_clip(tmp_path / "a.mp4", [make_color_bars(COLORS, (80, 48))], **tags))
    assert sample_bar_colors(frame.image, 5) == pytest.approx(np.array(COLORS), abs=4)


@pytest.mark.parametrize(("size", "matrix"), [((640, 32), "itu601"), ((1280, 32), "itu709")])
def test_converter_infers_untagged_matrix_from_size(tmp_path, size, matrix):
    yuv = av.VideoFrame.from_ndarray(make_color_bars(COLORS, size)).to_ndarray(
        format="yuv420p", dst_colorspace=matrix
    )
    path = tmp_path / "a.y4m"
    path.write_bytes(b"YUV4MPEG2 W%d H%d F25:1\nFRAME\n" % size + yuv.tobytes())
    assert sample_bar_colors(read_all_frames(path)[0].image, 5) == pytest.approx(np.array(COLORS), abs=4)


def test_converter_ignores_reserved_color_tags(tmp_path):
    images = make_moving_square(2)
    path = write_clip(tmp_path / "a.mkv", images, codec="ffv1", color_trc=9, color_primaries=22)
    assert_frames_match(read_all_frames(path), images)


def encode_pq(light):
    power = (light * 203 / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(light):
    luminance = light @ [0.2627, 0.678, 0.0593] * 0.203
    scene = light * 0.203 * luminance[..., None] ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-6)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


@pytest.mark.parametrize(("transfer", "curve"), [(16, encode_pq), (18, encode_hlg)], ids=["pq", "hlg"])
def test_converter_maps_hdr_to_equivalent_sdr_colors(tmp_path, transfer, curve):
    colors = [(180, 60, 50), (60, 150, 70), (50, 70, 170), (40, 40, 40), (128, 128, 128)]
    light = (make_color_bars(colors, (80, 48)) / 255) ** 2.4 @ TO_BT2020.T
    tags = {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    [frame] = read_all_frames(
        write_clip(tmp_path / "a.mp4", [np.round(curve(light) * 255).astype(np.uint8)], **tags)
    )
    assert sample_bar_colors(frame.image, 5) == pytest.approx(np.array(colors), abs=10)


@pytest.mark.parametrize("pix_fmt", ["gray", "gray16le"])
def test_converter_expands_gray_to_rgb(tmp_path, pix_fmt):
    images = [image[..., [1, 1, 1]] for image in make_moving_square(2)]
    path = write_clip(tmp_path / "a.mkv", images, codec="ffv1", pix_fmt=pix_fmt, color_range=2)
    assert_frames_match(read_all_frames(path), images, 1)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.webm", {"codec": "libvpx-vp9", "pix_fmt": "yuva420p", "options": VPX}),
        ("a.mov", {"codec": "prores_ks", "pix_fmt": "yuva444p10le"}),
        ("b.mov", {"codec": "png", "pix_fmt": "rgba"}),
    ],
)
def test_source_composites_transparent_pixels_on_black(tmp_path, name, encoding):
    alpha = make_color_bars([(0, 0, 0), (128, 0, 0), (255, 0, 0)])[..., :1]
    image = np.dstack([make_color_bars([(200, 100, 40)]), alpha])
    [frame] = read_all_frames(write_clip(tmp_path / name, [image], **encoding))
    assert sample_bar_colors(frame.image, 3) == pytest.approx(
        np.array([(0, 0, 0), (100, 50, 20), (200, 100, 40)]), abs=4
    )


def test_converter_ignores_all_zero_alpha(tmp_path):
    images = make_moving_square(2)
    unused = [np.pad(image, ((0, 0), (0, 0), (0, 1))) for image in images]
    assert_frames_match(
        read_all_frames(write_clip(tmp_path / "a.avi", unused, codec="rawvideo", pix_fmt="bgra")), images, 0
    )


@pytest.mark.parametrize("count", [1, 4])
def test_deinterlacing_returns_first_field_without_combing(tmp_path, count):
    field_images = make_moving_square(8, (128, 96))
    interlaced = [image.copy() for image in field_images[1::2]]
    for image, first in zip(interlaced, field_images[::2], strict=True):
        image[1::2] = first[1::2]
    path = write_clip(tmp_path / "a.ts", interlaced[:count], options={"flags": "+ildct+ilme"})
    frames = read_all_frames(path)
    assert [frame.time_seconds for frame in frames] == [i / 25 for i in range(count)]
    for frame, first in zip(frames, field_images[::2], strict=False):
        assert np.mean((frame.image.min(2) > 180) != (first.min(2) > 180)) < 0.008
    if count > 1:
        assert np.array_equal(next(open_source(path).frames(start_index=2)).image, frames[2].image)


@pytest.mark.parametrize("high_bit_depth", [False, True])
def test_converter_maps_bt2020_sdr_to_bt709_primaries(tmp_path, high_bit_depth):
    colors = [(180, 60, 50), (60, 150, 70), (50, 70, 170), (40, 40, 40), (245, 245, 245)]
    light = (make_color_bars(colors, (80, 48)) / 255) ** 2.4 @ TO_BT2020.T
    tags = {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": 14}
    path = write_clip(tmp_path / "a.mp4", [np.round(light ** (1 / 2.4) * 255).astype(np.uint8)], **tags)
    [frame] = read_all_frames(path, high_bit_depth=high_bit_depth)
    assert sample_bar_colors(frame.image, 5) / (257 if high_bit_depth else 1) == pytest.approx(
        np.array(colors), abs=6
    )
