from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from movseg.errors import OutputError
from movseg.video.arrays import frames_from_arrays
from movseg.video.source import open_source
from movseg.video.writer import CLIP_H264, PREVIEW_H264, PRORES, VP9, open_video_writer
from tests.clips import make_moving_square, read_clip, write_clip
from tests.video.helpers import (
    B_FRAMES,
    assert_frames_match,
    make_color_bars,
    read_all_frames,
    sample_bar_colors,
)


def transcode(source_path, path):
    source = open_source(source_path)
    with open_video_writer(path, source.size, source.frame_rate) as writer:
        for frame in source.frames():
            writer.write_frame(frame.image, frame)
    return path


def write_single_frame(path, image):
    [frame] = frames_from_arrays([make_moving_square(1)[0]])
    with open_video_writer(path, image.shape[1::-1], Fraction(25)) as writer:
        writer.write_frame(image, frame)
    return path


def read_duration_seconds(path):
    with av.open(path) as container:
        return container.duration / av.time_base


@pytest.mark.parametrize(
    ("name", "timing"),
    [
        ("a.mp4", {"frame_rate": Fraction(30000, 1001), "options": B_FRAMES}),
        ("a.mp4", {"frame_rate": 240}),
        ("a.mp4", {"times_ms": [0, 40, 50, 400, 433, 2000]}),
        ("a.mp4", {"times_ms": [5000, 5040, 5050, 5400, 5433, 7000]}),
        ("a.mkv", {"times_ms": [0, 40, 50, 400, 433, 2000]}),
        ("a.ts", {"times_ms": range(36_000_000, 36_000_240, 40)}),
    ],
)
def test_writer_preserves_timing_and_starts_at_zero(tmp_path, name, timing):
    source = write_clip(tmp_path / name, make_moving_square(6), **timing)
    output = transcode(source, tmp_path / "out.mp4")
    times = np.array(read_clip(source)[1])
    last_frame = read_all_frames(source)[-1]
    assert read_clip(output)[1] == pytest.approx(times - times[0], abs=2e-5)
    assert read_duration_seconds(output) == pytest.approx(
        times[-1] - times[0] + last_frame.duration_seconds, abs=1e-3
    )


@pytest.mark.parametrize(("size", "padding"), [((64, 48), 0), ((65, 49), 1)])
def test_writer_creates_420_h264_mp4_for_any_size_and_file_name(tmp_path, monkeypatch, size, padding):
    monkeypatch.chdir(tmp_path)
    images = make_moving_square(3, size)
    output = transcode(write_clip(Path("a.mp4"), images), Path("pipe:1 %d.tmp"))
    assert_frames_match(
        read_all_frames(output),
        [np.pad(image, [(0, padding), (0, padding), (0, 0)], "edge") for image in images],
        7,
    )
    with av.open(output.absolute()) as container:
        stream = container.streams.video[0]
        assert ("mp4" in container.format.name, stream.name, stream.cctx.pix_fmt) == (True, "h264", "yuv420p")


@pytest.mark.parametrize("size", [(96, 48), (97, 49)])
def test_writer_preserves_and_tags_colors(tmp_path, size):
    colors = [(220, 30, 30), (30, 200, 40), (20, 40, 220)]
    path = write_single_frame(tmp_path / "a.mp4", make_color_bars(colors, size))
    assert sample_bar_colors(read_clip(path)[0][0], 3) == pytest.approx(np.array(colors), abs=4)
    with av.open(path) as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1, 1, 1, 1)


@pytest.mark.parametrize("size", [(96, 48), (97, 49)])
def test_writer_preserves_gray_levels(tmp_path, size):
    grays = [(0, 0, 0), (128, 128, 128), (255, 255, 255)]
    path = write_single_frame(tmp_path / "a.mp4", make_color_bars(grays, size)[..., 0])
    assert sample_bar_colors(read_clip(path)[0][0], 3) == pytest.approx(np.array(grays), abs=2)


def test_writer_omits_source_metadata(tmp_path):
    metadata = {
        "location": "+48.8577+002.2950/",
        "title": "Private title",
        "creation_time": "2020-01-02T03:04:05Z",
    }
    source = write_clip(tmp_path / "a.mov", make_moving_square(2), metadata=metadata, rotation=90)
    assert b"+48.8577" in source.read_bytes()
    output = transcode(source, tmp_path / "out.mp4")
    with av.open(output) as container:
        assert set(container.metadata) == {"major_brand", "minor_version", "compatible_brands", "encoder"}
        assert next(container.decode(video=0)).rotation == 0
    assert b"Private" not in output.read_bytes()


def test_writer_names_unwritable_path(tmp_path):
    with pytest.raises(OutputError, match=r"a\.mp4: No such file"):
        write_single_frame(tmp_path / "absent" / "a.mp4", make_moving_square(1)[0])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_writer_raises_on_full_disk():
    with pytest.raises(OutputError, match="No space left"):
        write_single_frame(Path("/dev/full"), make_moving_square(1)[0])


def test_writer_rejects_image_of_another_size(tmp_path):
    [frame] = frames_from_arrays(make_moving_square(1))
    with (
        pytest.raises(ValueError, match="does not fit a 32x24 video"),
        open_video_writer(tmp_path / "a", (32, 24), Fraction(25)) as writer,
    ):
        writer.write_frame(frame.image, frame)


@pytest.mark.parametrize("config", [PREVIEW_H264, PRORES, VP9], ids=lambda config: config.muxer)
def test_crash_safe_file_is_readable_before_it_is_closed(tmp_path, config):
    path = tmp_path / "a"
    with open_video_writer(path, (64, 48), Fraction(25), config, crash_safe=True) as writer:
        for frame in frames_from_arrays(make_moving_square(75)):
            writer.write_frame(frame.image, frame)
        (tmp_path / "killed").write_bytes(path.read_bytes())
    assert len(read_clip(tmp_path / "killed")[0]) >= 50
    assert read_clip(path)[1] == pytest.approx(np.arange(75) / 25)


@pytest.mark.parametrize("config", [PREVIEW_H264, CLIP_H264, PRORES], ids=["preview", "clip", "prores"])
def test_writer_shortens_steps_that_the_container_cannot_store(tmp_path, config):
    with open_video_writer(tmp_path / "a", (64, 48), Fraction(1, 3600), config) as writer:
        for frame, time in zip(frames_from_arrays(make_moving_square(3)), [0, 10**6, 10**6 + 1], strict=True):
            writer.write_frame(frame.image, replace(frame, time_seconds=time))
    assert read_clip(tmp_path / "a")[1] == pytest.approx([0, 21600, 21601])


def test_prores_keeps_10_bit_levels_and_tags_its_frame_headers(tmp_path):
    ramp = np.tile(np.linspace(0.4, 0.5, 256)[None, :, None], (32, 1, 3))
    [frame] = frames_from_arrays([np.zeros((32, 256, 3), np.uint8)])
    with open_video_writer(tmp_path / "a.mov", (256, 32), Fraction(25), PRORES) as writer:
        writer.write_frame(np.round(ramp * 65535).astype(np.uint16), frame)
    source = open_source(tmp_path / "a.mov")
    image = next(source.frames(full_size=True, high_bit_depth=True)).image
    assert source.bit_depth >= 10
    assert len(np.unique(image[16, :, 1] >> 6)) > 70  # 8 bits have 26 levels in this range.
    assert image / 65535 == pytest.approx(ramp, abs=0.004)
    data = (tmp_path / "a.mov").read_bytes()
    assert data[data.index(b"icpf") + 18 :][:3] == bytes([1, 1, 1])


@pytest.mark.parametrize("config", [PRORES, VP9], ids=lambda config: config.muxer)
def test_writer_offsets_source_timecode_by_first_frame(tmp_path, config):
    metadata = {"timecode": "01:00:59;28"}
    path = write_clip(
        tmp_path / "a.mov", make_moving_square(5), frame_rate=Fraction(30000, 1001), metadata=metadata
    )
    source = open_source(path)
    with open_video_writer(
        tmp_path / "out", source.size, source.frame_rate, config, timecode=source.timecode
    ) as writer:
        for frame in source.frames(start_index=3):
            writer.write_frame(frame.image, frame)
    assert open_source(tmp_path / "out").timecode.format_label(0) == "01:01:00;03"
