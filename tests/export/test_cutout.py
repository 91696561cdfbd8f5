from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from movseg.export.base import ExportContext
from movseg.video import file
from movseg.video.source import open_source
from tests.clips import make_moving_square, read_clip, write_clip, write_image_directory
from tests.export.helpers import measure_audio_timing, read_gray_image, run_export, write_video_with_audio
from tests.jobs.helpers import read_output_files

VIDEO_FORMATS = [("prores", "cutout.mov"), ("webm", "cutout.webm")]


def read_rgba_video(path):
    """Return the (N, H, W, 4) frames and the duration in seconds."""
    with av.open(f"file:{path}") as container:
        decoder = container.streams.video[0].cctx
        if path.suffix == ".webm":  # FFmpeg's native VP9 decoder discards the alpha channel.
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = [frame for packet in container.demux(video=0) for frame in decoder.decode(packet)]
        return np.array([frame.to_ndarray(format="rgba") for frame in frames]), container.duration / 1e6


@pytest.mark.parametrize("size", [(64, 48), (63, 47)])
@pytest.mark.parametrize(("cutout_format", "filename"), VIDEO_FORMATS)
def test_cutout_decodes_to_matte_and_foreground_colors(tmp_path, cutout_format, filename, size):
    images = make_moving_square(6, size)
    input_directory = write_image_directory(tmp_path / "in", images)
    run_export(input_directory, tmp_path, "cutout soft", cutout_format=cutout_format)
    rgba, duration_seconds = read_rgba_video(tmp_path / filename)
    mattes = np.array([read_gray_image(path) for path in sorted(tmp_path.glob("soft/*"))])
    assert duration_seconds == pytest.approx(6 / 25)
    assert np.abs(rgba[..., 3].astype(int) - mattes).max() <= (1 if cutout_format == "prores" else 30)
    assert np.abs(rgba[..., :3].astype(int) - images)[mattes == 255].mean() < 4
    assert rgba[:, 36:].max() <= 8  # The background is black as well as transparent.


def test_prores_is_4444_with_exact_frame_rate_and_fully_opaque_alpha(tmp_path):
    frame_rate = Fraction(30000, 1001)
    run_export(
        write_clip(tmp_path / "in.mkv", make_moving_square(8), frame_rate=frame_rate), tmp_path, "cutout"
    )
    with av.open(tmp_path / "cutout.mov") as container:
        assert container.streams.video[0].cctx.codec_tag == "ap4h"
        frames = list(container.decode(video=0))
    assert [frame.pts * frame.time_base * frame_rate for frame in frames] == list(range(8))
    assert np.frombuffer(frames[0].planes[3], np.uint16).max() == 4095


def test_cutout_preserves_variable_frame_rate(tmp_path):
    path = write_clip(tmp_path / "in.mp4", make_moving_square(5), times_ms=[0, 40, 110, 400, 500])
    run_export(path, tmp_path, "cutout", start=1)
    assert read_clip(tmp_path / "cutout.mov")[1] == pytest.approx([0, 0.07, 0.36, 0.46], abs=1e-3)


def test_cutout_of_large_input_has_full_resolution_detail(tmp_path):
    images = make_moving_square(3, (1400, 200))
    for image in images:
        image[50:100, ::2] = np.where(image[50:100, ::2] == 255, 215, image[50:100, ::2])
    run_export(
        write_image_directory(tmp_path / "in", images), tmp_path, "cutout", cutout_format="png", start=1
    )
    for index in (1, 2):
        rgba = cv2.imread(tmp_path / f"cutout/{index:05d}.png", cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3]]
        opaque_mask = rgba[..., 3] == 255
        assert 2000 < opaque_mask.sum() < 2500
        assert np.array_equal(rgba[opaque_mask][:, :3], images[index][opaque_mask])


@pytest.mark.parametrize(("cutout_format", "filename"), VIDEO_FORMATS)
@pytest.mark.parametrize(("start", "end"), [(0, 20), (7, 17)])
@pytest.mark.parametrize(
    ("input_name", "audio_options"),
    [
        ("in.mp4", {}),
        ("delayed.mp4", {"audio_delay_seconds": 0.3, "layout": "5.1"}),
        ("in.ts", {"start_seconds": 100, "layout": "stereo"}),
        ("gap.mkv", {"codec": "pcm_s16le", "audio_gap_seconds": (0.1, 0.4)}),
    ],
)
def test_cutout_audio_is_synchronized_and_as_long_as_video(
    tmp_path, cutout_format, filename, start, end, input_name, audio_options
):
    path = write_video_with_audio(tmp_path / input_name, make_moving_square(20), 0.5, **audio_options)
    result = run_export(path, tmp_path, "cutout", cutout_format=cutout_format, start=start, end=end)
    beep_seconds, end_seconds = measure_audio_timing(tmp_path / filename)
    assert beep_seconds == pytest.approx(0.5 - start / 25, abs=0.003)
    assert end_seconds == pytest.approx((end - start) / 25, abs=0.002)
    assert result.decode_errors == []


def test_corrupt_audio_packet_is_reported_once_and_later_audio_stays_synchronized(tmp_path):
    path = write_video_with_audio(tmp_path / "in.mp4", make_moving_square(20), 0.5)
    with av.open(path) as container:
        packet = list(container.demux(audio=0))[8]
    data = bytearray(path.read_bytes())
    data[packet.pos : packet.pos + packet.size] = b"\x5a" * packet.size
    path.write_bytes(data)
    (decode_error,) = run_export(path, tmp_path, "cutout clips").decode_errors
    assert "audio could not be decoded" in decode_error
    assert measure_audio_timing(tmp_path / "cutout.mov")[0] == pytest.approx(0.5, abs=0.003)


@pytest.mark.parametrize(("cutout_format", "filename"), VIDEO_FORMATS)
def test_cutout_has_source_timecode_offset_by_start(tmp_path, cutout_format, filename):
    path = write_clip(tmp_path / "in.mov", make_moving_square(6), metadata={"timecode": "10:00:00:23"})
    run_export(path, tmp_path, "cutout", cutout_format=cutout_format, start=3)
    assert open_source(tmp_path / filename).timecode.format_label(0) == "10:00:01:01"


@pytest.mark.parametrize(("cutout_format", "filename"), VIDEO_FORMATS)
def test_cutout_keeps_all_audio_channels(tmp_path, cutout_format, filename):
    path = write_video_with_audio(tmp_path / "in.mp4", make_moving_square(6), 0.1, layout="5.1")
    run_export(path, tmp_path, "cutout", cutout_format=cutout_format)
    with av.open(tmp_path / filename) as container:
        assert container.streams.audio[0].cctx.channels == 6


def test_prores_keeps_levels_of_deep_source(tmp_path):
    images = np.zeros((3, 48, 288, 3), np.uint16)
    for index, image in enumerate(images):
        image[8:40, 16:272] = 54000 + 1000 * index + np.linspace(0, 6000, 256)[:, None]
    run_export(write_image_directory(tmp_path / "in", images), tmp_path, "cutout", start=1)
    frames = open_source(tmp_path / "cutout.mov").frames(full_size=True, high_bit_depth=True)
    for frame, expected in zip(frames, images[1:], strict=True):
        assert len(np.unique(frame.image[24, 16:272, 1] >> 6)) > 60  # 8 bits have 24 levels in this range.
        assert frame.image[24, 24:264] == pytest.approx(expected[24, 24:264], abs=300)


def test_cutout_from_retained_frames_equals_cutout_from_second_decoding(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "in.mp4", make_moving_square(5, (1400, 200)))
    decoded_indices = []
    decode_frames = ExportContext.decode_full_resolution_frames

    def record_frames(context, start_index):
        for frame in decode_frames(context, start_index):
            decoded_indices.append(frame.index)
            yield frame

    monkeypatch.setattr(ExportContext, "decode_full_resolution_frames", record_frames)
    run_export(path, tmp_path / "retained", "cutout soft", cutout_format="png")
    assert set(decoded_indices) <= {0}
    monkeypatch.setattr(file, "MAX_RETAINED_BYTES", 0)
    run_export(path, tmp_path / "decoded", "cutout soft", cutout_format="png")
    assert decoded_indices[-5:] == [0, 1, 2, 3, 4]
    assert read_output_files(tmp_path / "retained/cutout") == read_output_files(tmp_path / "decoded/cutout")
