"""Image directories and single images."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from movseg.errors import InputError
from movseg.video.source import open_source
from tests.clips import make_moving_square, make_texture, write_image_directory
from tests.video.helpers import assert_frames_match, read_all_frames

STORED_FOR_ORIENTATION = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}


def test_image_sequence_sorts_naturally_and_skips_other_files(tmp_path):
    images = make_moving_square(5)
    write_image_directory(
        tmp_path, images, ["frame1.PNG", "Frame2.jpg", "frame9.bmp", "frame10.JPEG", "frame011.tif"]
    )
    for other_name in (".DS_Store", "._frame3.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / other_name).write_bytes(b"other_name")
    write_image_directory(tmp_path / "masks.png", images)
    frames = read_all_frames(tmp_path)
    assert [frame.name for frame in frames] == ["frame1", "Frame2", "frame9", "frame10", "frame011"]
    assert [(frame.index, frame.time_seconds) for frame in frames] == [(i, i / 25) for i in range(5)]
    assert_frames_match(frames, images)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
def test_image_sequence_applies_exif_orientation(tmp_path, suffix):
    image = make_texture((64, 48), grain=16)
    for orientation, stored in STORED_FOR_ORIENTATION.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(stored(image)).save(
            tmp_path / f"{orientation}{suffix}", exif=exif, quality=95, speed=10
        )
    for frame in read_all_frames(tmp_path):
        assert_frames_match([frame], [image])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [[1], [2, 1, 0]], ids=["gray", "color"])
def test_image_sequence_scales_16_bit_images(tmp_path, suffix, channels):
    image = make_texture((64, 48))
    cv2.imwrite(str(tmp_path / f"a{suffix}"), image[..., channels].astype(np.uint16) * 257)
    assert_frames_match(read_all_frames(tmp_path), [image[..., [1, 1, 1]] if channels == [1] else image], 0)


def test_source_composites_transparent_pixels_on_black(tmp_path):
    Image.fromarray(np.array([[[200, 100, 40, 255], [200, 100, 40, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert read_all_frames(tmp_path)[0].image.tolist() == [[[200, 100, 40], [0, 0, 0]]]


def test_image_sequence_downsamples_large_images_unless_full_size(tmp_path):
    source = open_source(write_image_directory(tmp_path, [make_texture((1600, 200))]))
    assert source.size == (1600, 200)
    assert next(source.frames()).image.shape == (160, 1280, 3)
    assert next(source.frames(full_size=True)).image.shape == (200, 1600, 3)


def test_open_source_reads_single_image_as_one_frame(tmp_path):
    images = make_moving_square(1)
    frames = read_all_frames(write_image_directory(tmp_path, images, ["photo%02d.jpg"]) / "photo%02d.jpg")
    assert_frames_match(frames, images)
    assert frames[0].name == "00000"


@pytest.mark.parametrize("names", [["a.jpg", "a.png"], ["A.jpg", "a.png"]])
def test_open_source_rejects_duplicate_stems(tmp_path, names):
    with pytest.raises(InputError, match=f"{names[0]} and {names[1]} would share one mask"):
        open_source(write_image_directory(tmp_path, make_moving_square(2), names))


def test_open_source_rejects_images_of_different_sizes(tmp_path):
    write_image_directory(tmp_path, [*make_moving_square(3), make_texture((32, 24))])
    with pytest.raises(InputError, match=r"differ in size: 00000\.png is 64x48 and 00003\.png is 32x24"):
        open_source(tmp_path)


def test_image_sequence_reports_corrupt_images_and_assigns_them_no_index(tmp_path, capfd):
    images = make_moving_square(5)
    write_image_directory(tmp_path, images, ["a.png", "b.png", "c.jpg", "d.jpg", "e.png"])
    (tmp_path / "a.png").write_bytes(b"")
    (tmp_path / "c.jpg").write_bytes((tmp_path / "c.jpg").read_bytes()[:-400])
    source = open_source(tmp_path)
    assert [(frame.index, frame.name) for frame in source.frames()] == [(0, "b"), (1, "d"), (2, "e")]
    assert [(frame.index, frame.name) for frame in source.frames(start_index=2)] == [(2, "e")]
    assert source.losses == ["a.png could not be decoded", "c.jpg could not be decoded"]
    assert capfd.readouterr() == ("", "")


def test_open_source_rejects_directory_without_images(tmp_path):
    with pytest.raises(InputError, match="contains no images"):
        open_source(tmp_path)
    (tmp_path / "a.png").write_text("not a picture")
    with pytest.raises(InputError, match="no image could be decoded"):
        open_source(tmp_path)


def encode_cinema_image(image, codec, pixel_format):
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt = pixel_format
    frame = av.VideoFrame.from_ndarray(image, format="gbrpf32le" if codec == "exr" else "rgb24")
    return bytes(encoder.encode(frame.reformat(format=pixel_format))[0])


@pytest.mark.parametrize("suffix", [".exr", ".dpx", ".heic", ".jp2", ".tga"])
def test_image_sequence_reads_professional_and_phone_formats(tmp_path, suffix):
    images = make_moving_square(2, (66, 48))
    for index, image in enumerate(images):
        path = tmp_path / f"{index}{suffix}"
        if suffix == ".exr":
            light = ((image / 255 + 0.055) / 1.055) ** 2.4
            path.write_bytes(encode_cinema_image(light.astype(np.float32), "exr", "gbrpf32le"))
        elif suffix == ".dpx":
            path.write_bytes(encode_cinema_image(image, "dpx", "gbrp10le"))
        elif suffix == ".heic":
            pillow_heif.from_pillow(Image.fromarray(image)).save(path, quality=95, chroma=444)
        else:
            Image.fromarray(image).save(path)
    assert_frames_match(read_all_frames(tmp_path), images, 2)
    assert_frames_match(read_all_frames(path), images[1:], 2)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    source = open_source(tmp_path)
    assert (len(list(source.frames())), source.losses) == (1, [f"1{suffix} could not be decoded"])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_image_sequence_keeps_16_bits_on_request(tmp_path, suffix):
    image = np.random.default_rng(0).integers(0, 65536, (8, 8, 3), np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), image[..., ::-1])
    source = open_source(tmp_path)
    assert source.bit_depth == 16
    assert np.array_equal(next(source.frames(high_bit_depth=True)).image, image)


def test_image_sequence_detects_images_by_content_only_without_known_suffixes(tmp_path):
    images = make_moving_square(2)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"frame.{index}", "PNG")
    (tmp_path / "notes").write_text("text")
    assert [frame.name for frame in read_all_frames(tmp_path)] == ["frame.0", "frame.1"]
    write_image_directory(tmp_path, images[:1], ["a.png"])
    assert [frame.name for frame in read_all_frames(tmp_path)] == ["a"]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str)
def test_jpeg_is_read_without_end_marker_but_not_without_data(tmp_path, options):
    path = tmp_path / "a.jpg"
    Image.fromarray(make_texture((64, 48))).save(path, quality=95, **options)
    data, [expected] = path.read_bytes(), read_all_frames(tmp_path)
    for missing_count in 1, 2:
        path.write_bytes(data[:-missing_count])
        assert np.array_equal(read_all_frames(tmp_path)[0].image, expected.image)
    for missing_count in range(20, 200, 20):
        path.write_bytes(data[:-missing_count])
        with pytest.raises(InputError, match="no image could be decoded"):
            open_source(tmp_path)


def test_multi_page_tiff_gives_warning(tmp_path):
    first, *others = map(Image.fromarray, make_moving_square(3))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    source = open_source(tmp_path / "a.tif")
    assert (source.warnings, source.losses) == (["a.tif has 3 pages, and only the first is read"], [])


def write_dated_images(directory, times, offset=None):
    """Each time is `MM:SS` or `MM:SS.fraction` after 2024-03-01 10:00, or None."""
    for index, time in enumerate(times):
        exif = Image.Exif()
        if time:
            whole, _, subseconds = time.partition(".")
            tags = exif.get_ifd(ExifTags.IFD.Exif)
            tags[ExifTags.Base.DateTimeOriginal] = f"2024:03:01 10:{whole}"
            tags[ExifTags.Base.SubsecTimeOriginal] = subseconds
            tags[ExifTags.Base.OffsetTimeOriginal] = offset or "   :  "
        Image.new("RGB", (8, 8)).save(directory / f"{index}.jpg", exif=exif)
    return directory


@pytest.mark.parametrize(
    ("times", "expected_seconds", "expected_gaps"),
    [
        (["00:00", "00:01", "00:02", "10:03"], [0, 1, 2, 603], [0, 0, 0, 600]),
        (["00:00", "01:00", "02:00"], [0, 60, 120], [0, 0, 0]),
        (["00:00.5", "00:00.75", "00:01.00"], [0, 0.25, 0.5], [0, 0, 0]),
        (["00:00", "00:00", "00:01", "00:01"], [0, 0.5, 1, 1.5], [0, 0, 0, 0]),
        (["00:07"] * 4, [0, 0.25, 0.5, 0.75], [0, 0, 0, 0]),
        (["00:00", "00:02", None, "00:06"], [0, 2, 4, 6], [0, 0, 0, 0]),
        (["09:00", "09:01", "09:02", "00:00", "00:01"], [0, 1, 2, 3, 4], [0, 0, 0, float("inf"), 0]),
    ],
)
def test_image_sequence_takes_times_from_exif(tmp_path, times, expected_seconds, expected_gaps):
    source = open_source(write_dated_images(tmp_path, times))
    frames = list(source.frames())
    assert [frame.time_seconds for frame in frames] == expected_seconds
    assert [frame.gap_seconds for frame in frames] == expected_gaps
    assert (source.is_frame_rate_guessed, source.warnings) == (False, [])


@pytest.mark.parametrize("times", [[None] * 3, ["00:09", "00:05", "00:01"], ["00:00"] * 61, ["99:99"] * 2])
def test_image_sequence_guesses_frame_rate_without_usable_capture_times(tmp_path, times):
    source = open_source(write_dated_images(tmp_path, times))
    assert (source.frame_rate, source.is_frame_rate_guessed, len(source.warnings)) == (25, True, 1)


@pytest.mark.parametrize("offset", [None, "-05:00"])
def test_image_sequence_prefers_requested_rate_and_keeps_capture_times(tmp_path, offset):
    source = open_source(write_dated_images(tmp_path, ["00:00", "00:09"], offset), frame_rate=Fraction(2))
    last_frame = list(source.frames())[-1]
    assert source.capture_time.isoformat() == "2024-03-01T10:00:00" + (offset or "")
    assert (last_frame.time_seconds, last_frame.capture_time.second) == (0.5, 9)
