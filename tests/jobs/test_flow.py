from contextlib import nullcontext

import numpy as np
import pytest

from movseg.errors import InputError, OutputError
from movseg.flow.backends import FlowConfig
from movseg.flow.io import read_flo, read_kitti
from movseg.jobs.flow import FlowOutputOptions, export_flow
from movseg.video.frame_range import FrameRange
from tests.clips import make_texture, read_clip, write_clip, write_image_directory


def run_job(inputs, output_directory, on_progress=lambda: None, *, config=None, overwrite=False, **options):
    return export_flow(
        inputs if isinstance(inputs, list) else [inputs],
        output_directory,
        config or FlowConfig(),
        FlowOutputOptions(**options),
        overwrite=overwrite,
        progress=lambda *_: nullcontext(on_progress),
    )


def make_pan(offsets, size=(64, 48)):
    return [np.roll(make_texture(size), offset, axis=1) for offset in offsets]


def read_flow_outputs(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".flo", ".mp4")}


def test_export_flow_writes_forward_flow_and_video_with_one_color_scale(tmp_path):
    times_ms = [0, 40, 200, 240]
    clip = write_clip(tmp_path / "pan.mp4", make_pan([0, 2, 6, 10]), times_ms=times_ms)
    result = run_job(clip, tmp_path / "out")
    flows = [read_flo(path) for path in sorted((tmp_path / "out").glob("*.flo"))]
    assert [np.median(flow[..., 0]) for flow in flows] == pytest.approx([2, 4, 4], abs=0.1)
    assert (result.field_count, result.scale_pixels) == (3, pytest.approx(4, abs=0.5))
    images, times = read_clip(tmp_path / "out/flow.mp4")
    assert times == pytest.approx([time_ms / 1000 for time_ms in times_ms])
    assert [np.median(image[..., 2]) for image in images] == pytest.approx([128, 0, 0, 0], abs=30)


def test_export_flow_writes_full_resolution_files_named_by_stem_and_downsampled_video(tmp_path):
    frames = write_image_directory(tmp_path / "frames", make_pan([0, 5], (2560, 32)), ["f2.png", "f10.png"])
    run_job(frames, tmp_path / "out")
    assert sorted(read_flow_outputs(tmp_path / "out")) == ["f2.flo", "flow.mp4"]
    flow = read_flo(tmp_path / "out/f2.flo")
    assert (flow.shape, np.median(flow[..., 0])) == ((32, 2560, 2), pytest.approx(5, abs=0.1))
    assert read_clip(tmp_path / "out/flow.mp4")[0][0].shape == (16, 1280, 3)


def test_resumed_job_equals_uninterrupted_job(clip, tmp_path):
    output = tmp_path / "out"

    def interrupt_after_fourth_file():
        if (output / "00003.flo").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job(clip, output, interrupt_after_fourth_file)
    assert len(read_flow_outputs(output)) == 4
    (output / "00001.flo").write_bytes(b"")
    inode = (output / "00000.flo").stat().st_ino
    assert run_job(clip, output) == run_job(clip, tmp_path / "uninterrupted") == run_job(clip, output)
    assert read_flow_outputs(output) == read_flow_outputs(tmp_path / "uninterrupted")
    assert (output / "00000.flo").stat().st_ino == inode


def test_replacing_results_of_another_input_requires_overwrite(clip, tmp_path):
    run_job(clip, tmp_path / "out")
    other_clip = write_clip(tmp_path / "other.mp4", make_pan([0, 1]))
    with pytest.raises(OutputError, match="another run"):
        run_job(other_clip, tmp_path / "out")
    run_job(other_clip, tmp_path / "out", overwrite=True)
    assert sorted(read_flow_outputs(tmp_path / "out")) == ["00000.flo", "flow.mp4"]


def test_export_flow_preserves_input_named_like_output_video(clip, tmp_path):
    input_path = clip.rename(tmp_path / "flow.mp4")
    with pytest.raises(OutputError, match=r"flow\.mp4: the output would replace this input"):
        run_job(input_path, tmp_path, overwrite=True)
    assert len(read_clip(input_path)[0]) == 12


def test_export_flow_rejects_single_frame_and_writes_nothing(tmp_path):
    with pytest.raises(InputError, match=r"one\.mp4: optical flow requires at least 2 frames, got 1"):
        run_job(write_clip(tmp_path / "one.mp4", make_pan([0])), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_backward_files_are_named_after_their_source_frame(tmp_path):
    frames = write_image_directory(tmp_path / "frames", make_pan([0, 2, 6]))
    run_job(frames, tmp_path / "out", file_format="kitti", backward=True)
    actual = {
        path.relative_to(tmp_path / "out").as_posix(): round(np.median(read_kitti(path)[..., 0]), 1)
        for path in (tmp_path / "out").rglob("*.png")
    }
    assert actual == {"00000.png": 2, "00001.png": 4, "backward/00001.png": -2, "backward/00002.png": -4}


def test_rerun_restores_deleted_backward_file(clip, tmp_path):
    run_job(clip, tmp_path / "out", backward=True)
    path = tmp_path / "out/backward/00004.flo"
    expected = path.read_bytes()
    path.unlink()
    run_job(clip, tmp_path / "out", backward=True)
    assert path.read_bytes() == expected


def test_remove_camera_leaves_only_object_motion(tmp_path):
    first, second = make_pan([0, 3], (128, 96))
    first[30:60, 40:70] = second[34:64, 43:73] = make_texture((30, 30), 1, grain=4)
    image_paths = sorted(write_image_directory(tmp_path, [first, second], ["a.png", "b.bmp"]).iterdir())
    run_job(image_paths, tmp_path / "out", remove_camera=True)
    flow = read_flo(tmp_path / "out/00000.flo")
    assert np.median(flow[30:60, 40:70], (0, 1)) == pytest.approx((0, 4), abs=0.2)
    assert np.abs(flow[70:, 10:-10]).max() < 0.2


def test_two_inputs_must_be_images_of_equal_size(clip, tmp_path):
    write_image_directory(tmp_path, [make_texture((64, 48)), make_texture((32, 48))], ["a.png", "b.png"])
    with pytest.raises(InputError, match=r"a\.png is 64x48 and b\.png is 32x48"):
        run_job([tmp_path / "a.png", tmp_path / "b.png"], tmp_path / "out")
    with pytest.raises(InputError, match=r"clip\.mp4: not an image"):
        run_job([tmp_path / "a.png", clip], tmp_path / "out")


def test_export_flow_converts_flow_files_but_not_in_place(clip, tmp_path):
    run_job(clip, tmp_path / "flo")
    config = FlowConfig(directory=tmp_path / "flo")
    run_job(clip, tmp_path / "kitti", config=config, file_format="kitti")
    np.testing.assert_allclose(
        read_kitti(tmp_path / "kitti/00005.png"), read_flo(tmp_path / "flo/00005.flo"), atol=1 / 127
    )
    with pytest.raises(OutputError, match="would replace this input"):
        run_job(clip, tmp_path / "flo", config=config, overwrite=True)


@pytest.mark.parametrize(
    "changed_options",
    [{"config": FlowConfig("epic")}, {"remove_camera": True}, {"frame_range": FrameRange(2)}],
)
def test_changed_options_are_another_run(clip, tmp_path, changed_options):
    run_job(clip, tmp_path / "out")
    with pytest.raises(OutputError, match="another run"):
        run_job(clip, tmp_path / "out", **changed_options)


@pytest.mark.parametrize("frame_range", [FrameRange(3, 7), FrameRange(0.12, 0.28)])
def test_frame_range_gives_same_files_and_times_as_whole_run(clip, tmp_path, frame_range):
    run_job(clip, tmp_path / "whole")
    assert run_job(clip, tmp_path / "part", frame_range=frame_range).field_count == 3
    actual, expected = read_flow_outputs(tmp_path / "part"), read_flow_outputs(tmp_path / "whole")
    del actual["flow.mp4"]
    assert actual == {name: expected[name] for name in ("00003.flo", "00004.flo", "00005.flo")}
    assert read_clip(tmp_path / "part/flow.mp4")[1] == pytest.approx([0.12, 0.16, 0.2, 0.24])


def test_export_flow_rejects_range_of_one_frame_and_writes_nothing(clip, tmp_path):
    with pytest.raises(InputError, match="at least 2 frames, got 1"):
        run_job(clip, tmp_path / "out", frame_range=FrameRange(11))
    assert not (tmp_path / "out").exists()
