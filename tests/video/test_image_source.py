import pytest

from movseg.errors import InputError
from movseg.video.image_source import ImageSource
from tests.clips import make_moving_square, make_texture, write_image_directory, write_streams


def test_image_source_reads_any_sizes_under_unique_stems_and_reports_corrupt_files(tmp_path):
    write_image_directory(tmp_path, [make_texture((64, 48)), make_texture((32, 24))], ["a.jpg", "a.png"])
    (tmp_path / "b.png").touch()
    source = ImageSource(tmp_path, frame_stride=1)
    assert [(image.stem, image.size) for image in source.iter_images()] == [
        ("a.jpg", (64, 48)),
        ("a.png", (32, 24)),
    ]
    assert source.losses == ["b.png could not be decoded"]


def test_image_source_applies_stride_to_video_and_warns_of_skipped_stream(tmp_path):
    source = ImageSource(
        write_streams(tmp_path / "a.mp4", [{"images": make_moving_square(5)}] * 2), frame_stride=2
    )
    assert [image.frame_index for image in source.iter_images()] == [0, 2, 4]
    assert (source.image_count, len(source.warnings), source.losses) == (3, 1, [])


def test_image_source_raises_if_every_image_is_corrupt(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match="no image could be decoded"):
        list(ImageSource(tmp_path, frame_stride=1).iter_images())
