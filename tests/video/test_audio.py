from fractions import Fraction

import av
import numpy as np
import pytest

from movseg.video.audio import SAMPLE_RATE, open_audio_reader
from movseg.video.source import open_source
from movseg.video.writer import CLIP_H264, PRORES, VP9, open_video_writer


def make_tone(channel_index, sample_count):
    return np.sin(2 * np.pi * 100 * (channel_index + 1) * np.arange(sample_count) / SAMPLE_RATE)


def write_video_with_audio(path, layouts, *, seconds=1, codec="pcm_s16le", make_samples=make_tone):
    """Each layout is one stream. Channel N, counted over all streams, has `make_samples(N, ...)`."""
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg2video", rate=25)
        video.cctx.width, video.cctx.height = 64, 48
        streams = [container.add_stream(codec, SAMPLE_RATE, layout=layout) for layout in layouts]
        for frame in [av.VideoFrame.solid(64, 48) for _ in range(25 * seconds)] + [None]:
            container.mux(video.encode(frame))
        first_index = 0
        for stream, layout in zip(streams, layouts, strict=True):
            indices = range(first_index, first_index + av.AudioLayout(layout).nb_channels)
            samples = 0.99 * np.stack(
                [make_samples(index, seconds * SAMPLE_RATE) for index in indices], axis=1
            )
            for start in range(0, len(samples), 1920):
                chunk = samples[start : start + 1920].astype(np.float32).reshape(1, -1)
                frame = av.AudioFrame.from_ndarray(chunk, format="flt", layout=layout)
                frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, start, Fraction(1, SAMPLE_RATE)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
            first_index = indices.stop
    return path


def transcode(source_path, config):
    source, path = open_source(source_path), source_path.with_name("out")
    with (
        open_audio_reader(source, pytest.fail) as audio,
        open_video_writer(path, source.size, source.frame_rate, config, audio=audio) as writer,
    ):
        for frame in source.frames():
            writer.write_frame(frame.image, frame)
    return path


def read_tracks(path, start=0, end=SAMPLE_RATE):
    with open_audio_reader(open_source(path), pytest.fail) as audio:
        return [track.read_samples(start, end) for track in audio.tracks]


def get_tone_indices(samples):
    return (np.abs(np.fft.rfft(samples, axis=0)).argmax(axis=0) // 100 - 1).tolist()


@pytest.mark.parametrize("config", [PRORES, VP9], ids=lambda config: config.muxer)
@pytest.mark.parametrize(
    ("name", "layouts", "expected"),
    [
        ("a.mov", ["9 channels"], [list(range(9))]),
        ("a.mov", ["4.0"], [[0, 1, 2, 3]]),
        ("a.mov", ["7.1"], [list(range(8))]),
        ("a.mov", ["5.1(side)"], [list(range(6))]),
        ("a.mkv", ["6 channels"], [list(range(6))]),
        ("a.mxf", ["mono"] * 4, [[0, 1, 2, 3]]),
        ("a.mxf", ["mono"] * 2, [[0, 1]]),
        ("a.mkv", ["stereo", "mono"], [[0, 1], [2]]),
    ],
)
def test_cutout_formats_keep_every_channel_in_order(tmp_path, config, name, layouts, expected):
    output = transcode(write_video_with_audio(tmp_path / name, layouts), config)
    assert [get_tone_indices(samples) for samples in read_tracks(output)] == expected


@pytest.mark.parametrize("layout", ["5.1", "9 channels"])
def test_clip_downmix_of_loud_channels_does_not_clip(tmp_path, layout):
    path = write_video_with_audio(
        tmp_path / "a.mov", [layout], make_samples=lambda _, count: make_tone(4, count)
    )
    [samples] = read_tracks(transcode(path, CLIP_H264), 4800, 43200)
    assert samples.shape[1] == 2
    assert np.sqrt(2 * np.mean(samples**2, axis=0)) == pytest.approx([0.99, 0.99], abs=0.03)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le"), ("a.ts", "mp2")])
def test_late_read_equals_the_end_of_a_full_read(tmp_path, name, codec):
    path = write_video_with_audio(tmp_path / name, ["mono"], seconds=4, codec=codec)
    [all_samples], [late_samples] = read_tracks(path, 0, 4 * SAMPLE_RATE), read_tracks(path, 170_017, 180_000)
    assert late_samples == pytest.approx(all_samples[170_017:180_000], abs=0.01)
    assert late_samples.max() > 0.9
