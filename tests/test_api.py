import multiprocessing
import signal
import subprocess
import sys
from contextlib import closing
from itertools import cycle, islice

import numpy as np
import pytest

import movseg
from tests.clips import make_moving_square, make_texture, write_image_directory

FIRST_IMAGE = make_texture((96, 64))
SECOND_IMAGE = np.roll(FIRST_IMAGE, 3, 1)

BLOCKED_SOURCE_SCRIPT = """
import signal, threading, numpy, movseg

def read_images():
    yield from numpy.zeros((3, 48, 64, 3), numpy.uint8)
    print("blocked", flush=True)
    threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
results = movseg.segment(read_images(), preset="fast", device="cpu")
list(results)
"""


def test_segment_returns_equal_results_for_file_and_arrays(clip, fake_segmenters):
    file_results = list(movseg.segment(str(clip), start=2, end="0.2s", preset="fast", threshold=0.3))
    array_results = list(movseg.segment(make_moving_square(12), start=2, end=0.2))
    assert [(result.index, result.time_seconds) for result in file_results] == [
        (2, 0.08),
        (3, 0.12),
        (4, 0.16),
    ]
    assert np.array_equal([result.mask for result in file_results], [result.mask for result in array_results])
    assert (fake_segmenters[0].settings.preset, fake_segmenters[0].settings.threshold) == ("fast", 0.3)


def test_segment_streams_infinite_iterable(fake_segmenters):
    with closing(movseg.segment(cycle(make_moving_square(2)), rate="10")) as results:
        assert [result.time_seconds for result in islice(results, 3)] == [0, 0.1, 0.2]


@pytest.mark.parametrize(
    ("video", "options", "error_type", "message"),
    [
        ("absent.mp4", {}, movseg.InputError, "absent.mp4: No such file"),
        ("a.mp4", {"preset": "slow"}, ValueError, "preset must be one of 'fast', 'default'"),
        ("a.mp4", {"threads": 0}, ValueError, "threads must be an integer >= 1, got 0"),
        ("a.mp4", {"start": "soon"}, ValueError, "'soon'"),
        ("a.mp4", {"live": True, "flow_from": "flow"}, ValueError, "flow_from requires every frame"),
        (0, {}, ValueError, "requires live=True"),
        ("a.mp4", {"keep": "car"}, ValueError, "keep takes ids >= 1 and the categories person, "),
        ("a.mp4", {"min_area": 0}, ValueError, "min_area must be an integer >= 1, got 0"),
        ([FIRST_IMAGE], {"rate": "fast"}, ValueError, "rate .*'fast'"),
        ([FIRST_IMAGE], {"rate": 0}, ValueError, "rate .*got 0"),
        ([FIRST_IMAGE], {"rate": float("nan")}, ValueError, "rate .*got nan"),
        ([], {}, movseg.InputError, "no frames"),
        ([np.zeros((48, 64, 3))], {}, movseg.InputError, "expected uint8"),
        (None, {}, TypeError, "not iterable"),
    ],
)
def test_segment_validates_arguments_before_loading_model(
    fake_segmenters, video, options, error_type, message
):
    with pytest.raises(error_type, match=message):
        movseg.segment(video, **options)
    assert not fake_segmenters


def test_segment_applies_rate_to_images_and_logs_a_guessed_one(tmp_path, fake_segmenters, caplog):
    write_image_directory(tmp_path, make_moving_square(2))
    assert [result.time_seconds for result in movseg.segment(tmp_path, rate=2)] == [0, 0.5]
    assert not caplog.text
    list(movseg.segment(tmp_path))
    assert "25" in caplog.text


def test_segment_tracks_selects_and_mattes_on_request(clip, fake_segmenters):
    (plain_result,) = movseg.segment(clip, end=1)
    (result,) = movseg.segment(clip, end=1, objects=True, mattes=True, keep=1)
    assert (plain_result.objects, plain_result.alpha) == (None, None)
    assert [item.id for item in result.objects] == [1]
    assert np.array_equal(result.objects[0].mask, plain_result.mask)
    assert ((result.alpha > 127) != result.mask).mean() < 0.02
    assert not any(result.mask.any() for result in movseg.segment(clip, drop="other"))


def test_segment_to_directory_writes_exports_and_adds_more_later(clip, tmp_path, fake_segmenters):
    output = tmp_path / "out"
    assert movseg.segment_to_directory(clip, output, export="objects", end=4, preset="fast") == [output]
    movseg.segment_to_directory(
        clip, output, export=["colmap"], every=2, lines=(9, 0, 9, 9), end=4, preset="fast"
    )
    assert sorted(path.name for path in output.glob("*.csv")) == ["counts.csv", "objects.csv", "tracks.csv"]
    assert sorted(path.name for path in output.glob("colmap/images/*")) == ["00000.jpg", "00002.jpg"]
    assert [segmenter.settings.preset for segmenter in fake_segmenters] == ["fast"]
    with pytest.raises(movseg.InputError, match=r"absent\.mp4"):
        movseg.segment_to_directory(tmp_path / "absent.mp4", tmp_path / "other")


def test_segment_warns_and_yields_decodable_frames_of_truncated_file(damaged_clip, fake_segmenters):
    with pytest.warns(movseg.DamagedInputWarning, match=r"truncated\.mkv: .*cut short") as records:
        assert 5 < len(list(movseg.segment(damaged_clip))) < 12
    assert records[0].filename == __file__


def test_segment_yields_preceding_results_before_raising_for_invalid_array():
    results = movseg.segment([FIRST_IMAGE] * 30 + [FIRST_IMAGE[1:]], preset="fast", device="cpu")
    assert [result.index for result in islice(results, 30)] == list(range(30))
    with pytest.raises(movseg.InputError, match=r"frame 30.*96x63"):
        next(results)


def count_results():
    return len(list(movseg.segment([FIRST_IMAGE, SECOND_IMAGE], preset="fast", device="cpu", threads=1)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="requires fork")
def test_segment_runs_in_child_forked_while_generator_is_open():
    images = cycle([FIRST_IMAGE] * 8 + [SECOND_IMAGE] * 8)
    with closing(movseg.segment(images, preset="fast", device="cpu", threads=1)) as results:
        next(results)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(count_results).get(timeout=120) == 2
        assert next(results).index == 1


@pytest.mark.skipif(sys.platform == "win32", reason="requires SIGINT")
def test_segment_exits_on_first_interrupt_while_source_is_blocked():
    command = [sys.executable, "-c", BLOCKED_SOURCE_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert stderr.endswith("KeyboardInterrupt\n")


def test_package_and_cli_import_no_heavy_modules():
    code = "import sys, movseg.cli.app; print({'av', 'cv2', 'numpy', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_estimate_flow_returns_equal_flow_for_files_and_arrays(tmp_path):
    write_image_directory(tmp_path, [FIRST_IMAGE, SECOND_IMAGE], ["a.png", "b.png"])
    array_flow = movseg.estimate_flow(FIRST_IMAGE, SECOND_IMAGE, backend="epic")
    assert np.median(array_flow, (0, 1)) == pytest.approx((3, 0), abs=0.05)
    file_flow = movseg.estimate_flow(tmp_path / "a.png", str(tmp_path / "b.png"), backend="epic")
    np.testing.assert_array_equal(file_flow, array_flow)


def test_estimate_flow_removes_camera_pan():
    flow = movseg.estimate_flow(FIRST_IMAGE[..., ::-1], SECOND_IMAGE[..., ::-1], remove_camera=True)
    assert np.median(np.abs(flow)) < 0.05


@pytest.mark.parametrize(
    ("second", "options", "error_type", "message"),
    [
        (SECOND_IMAGE[1:], {}, movseg.InputError, "frame 1 is 96x63, but frame 0 is 96x64"),
        (SECOND_IMAGE / 255, {}, movseg.InputError, "frame 1: expected uint8"),
        ("absent.png", {}, movseg.InputError, "absent.png: No such file"),
        (SECOND_IMAGE, {"backend": "raft"}, ValueError, "must be one of dis, ldof"),
        (SECOND_IMAGE, {"device": "gpu"}, ValueError, "device must be one of"),
        (SECOND_IMAGE, {"backend": "flownet2"}, movseg.SetupError, "flownet2 requires a checkpoint"),
    ],
)
def test_estimate_flow_rejects_invalid_arguments(second, options, error_type, message):
    with pytest.raises(error_type, match=message):
        movseg.estimate_flow(FIRST_IMAGE, second, **options)
