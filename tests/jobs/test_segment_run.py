"""Repeating a command on a directory: added exports, corrected masks, lost state and older versions."""

import csv
import hashlib
import json
import shutil

import cv2
import numpy as np
import pytest

from movseg.errors import InputError, OutputError
from movseg.export.options import ExportOptions
from movseg.jobs.segment import SegmentationJob
from movseg.video.frame_range import FrameRange
from tests.clips import make_moving_square, read_clip, write_clip
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import (
    InterruptedSegmenter,
    load_report,
    paint_mask,
    read_backups,
    read_mask,
    read_output_files,
    rerun_job,
    run_job,
)

PAINTED_REGION = np.s_[34:46, 2:14]
PAINTED_BOX = [2, 34, 12, 12]


class OtherWeightsSegmenter(FakeSegmenter):
    weights_sha256 = "1" * 64


def run_exports(clip, output, *names, **options):
    return run_job(clip, output, export_options=ExportOptions(names=names, **options))


def list_coco_boxes(output, frame_index):
    annotations = json.loads((output / "coco.json").read_text())["annotations"]
    return [annotation["bbox"] for annotation in annotations if annotation["image_id"] == frame_index + 1]


def write_released_directory(clip, output, *, complete=True):
    """Spell out what version 0.1.0 wrote for `--export events`: no checksums and no frame records."""
    (output / ".movseg").mkdir(parents=True)
    (output / ".movseg/lock").touch()
    mask = np.zeros((48, 64), np.uint8)
    mask[10:20, 30:40] = 255
    names = [f"{index:05d}.png" for index in range(12 if complete else 5)]
    for name in names:
        cv2.imwrite(output / name, mask)
    report = {
        "format_version": 1,
        "movseg_version": "0.1.0",
        "command": "segment",
        "input_fingerprint": hashlib.sha256(clip.read_bytes()).hexdigest(),
        "span": "frame 0 to the end",
        "threshold": 0.5,
        "exports": {
            "names": ["events"],
            "label": False,
            "min_area": None,
            "roi": None,
            "pad_seconds": 0.5,
            "merge_seconds": 1.0,
        },
        "settings": {"preset": "default", "refine": "none"},
        "flow": "dis",
        "device": "cuda",
        "weights_sha256": "daeae1e212012409b7471f19cc8529dd40eea08875f96fe63ba399d588e3003d",
        "complete": complete,
        "files": [],
    }
    if complete:
        other_names = ["events/sheet-001.jpg", "events.csv", "overlay.mp4", "mask.mp4"]
        (output / "events").mkdir()
        for name in other_names:
            (output / name).write_text(f"released {name}")
        share = 0.03255208
        report |= {
            "input": {"name": clip.name, "width": 64, "height": 48, "rate": "25"},
            "losses": [],
            "summary": {
                "frames": 12,
                "frames_with_motion": 12,
                "mean_moving_share": share,
                "peak_moving_share": share,
            },
            "frames": [
                {"index": index, "name": f"{index:05d}", "time_seconds": index / 25, "moving_share": share}
                for index in range(12)
            ],
            "files": names + other_names,
        }
    else:
        (output / ".movseg/journal").write_text("".join(f'"{name}"\n' for name in names))
    (output / "report.json").write_text(json.dumps(report))


def test_added_exports_equal_those_of_a_first_run_without_the_model(clip, tmp_path):
    names = "soft", "objects", "coco", "events", "colmap"
    run_exports(clip, tmp_path / "direct", *names)
    run_job(clip, output := tmp_path / "out")
    shutil.rmtree(output / ".movseg")
    for name in names:
        assert not rerun_job(clip, output, name).was_already_complete
    assert read_output_files(output) | {"report.json": b""} == read_output_files(tmp_path / "direct") | {
        "report.json": b""
    }
    assert load_report(output)["exports"] == load_report(tmp_path / "direct")["exports"]
    assert rerun_job(clip, output, *names).was_already_complete


def test_adding_coco_decodes_one_frame_and_writes_only_its_file(clip, tmp_path, monkeypatch):
    run_job(clip, output := tmp_path / "out")
    paint_mask(output / "00004.png", PAINTED_REGION)
    earlier_files = read_output_files(output)
    monkeypatch.setattr("movseg.video.frame_range.FrameRangeReader.frames", lambda *_: pytest.fail("decoded"))
    rerun_job(clip, output, "coco")
    changed_files = read_output_files(output).items() - earlier_files.items()
    assert {name for name, _ in changed_files} == {"coco.json", "report.json"}
    assert PAINTED_BOX in list_coco_boxes(output, 4)


def test_repeated_command_brings_its_exports_up_to_date_with_a_corrected_mask(clip, tmp_path):
    run_exports(clip, output := tmp_path / "out", "coco", "soft")
    correction = paint_mask(output / "00004.png", PAINTED_REGION)
    rerun_job(clip, output, "coco")
    assert (output / "00004.png").read_bytes() == correction
    assert PAINTED_BOX in list_coco_boxes(output, 4)
    assert read_mask(output / "soft/00004.png")[40, 8]
    assert read_clip(output / "mask.mp4")[0][4][40, 8, 0] > 200
    assert load_report(output)["frames"][4]["moving_share"] == pytest.approx(2 * 144 / (64 * 48))
    assert rerun_job(clip, output, "coco").was_already_complete


@pytest.mark.parametrize("conversion", ["rgb", "red", "transparent", "16-bit"])
def test_corrected_mask_is_read_in_any_pixel_format(clip, tmp_path, conversion):
    run_job(clip, output := tmp_path / "out")
    gray = np.zeros((48, 64), np.uint8)
    gray[PAINTED_REGION] = 255
    white, black = np.full_like(gray, 255), np.zeros_like(gray)
    channels = {
        "rgb": [gray] * 3,
        "red": [black, black, gray],
        "transparent": [white] * 3 + [gray],
        "16-bit": [gray * np.uint16(257)],
    }
    cv2.imwrite(output / "00004.png", np.dstack(channels[conversion]))
    rerun_job(clip, output, "coco")
    assert list_coco_boxes(output, 4) == [PAINTED_BOX]


def test_resized_mask_is_an_error_that_names_it(clip, tmp_path):
    run_job(clip, output := tmp_path / "out")
    cv2.imwrite(output / "00004.png", np.zeros((24, 32), np.uint8))
    with pytest.raises(InputError, match=r"00004\.png: expected a mask of 64.48, got 32.24"):
        rerun_job(clip, output, "coco")


def test_corrupt_mask_is_backed_up_and_computed_again(clip, tmp_path):
    run_job(clip, output := tmp_path / "out")
    expected_files = read_output_files(output)
    (output / "00004.png").write_text("corrupt")
    run_job(clip, output)
    assert read_backups(output) == {"00004.png": b"corrupt"}
    assert expected_files.items() <= read_output_files(output).items()


def test_rerun_after_a_deletion_keeps_every_edited_export(clip, tmp_path):
    names = "objects", "events", "colmap", "soft"
    run_exports(clip, output := tmp_path / "out", *names)
    edited_names = [
        "objects.csv",
        "events.csv",
        "soft/00002.png",
        "colmap/masks/00002.jpg.png",
        "overlay.mp4",
    ]
    for name in edited_names:
        (output / name).write_text("edited")
    (output / "colmap/images/00003.jpg").unlink()
    paint_mask(output / "00004.png", PAINTED_REGION)
    rerun_job(clip, output, *names)
    assert {(output / name).read_text() for name in edited_names} == {"edited"}
    assert (output / "colmap/images/00003.jpg").exists()


def test_new_options_replace_an_export_and_back_up_its_edits(clip, tmp_path):
    run_exports(clip, output := tmp_path / "out", "events")
    (output / "events.csv").write_text("edited")
    assert not rerun_job(clip, output, "events", roi="0,40,64,8").has_motion
    assert len((output / "events.csv").read_text().splitlines()) == 1
    assert not (output / "events").exists()
    assert read_backups(output) == {"events.csv": b"edited"}
    assert not rerun_job(clip, output, "coco").has_motion


@pytest.mark.parametrize("min_area", [100, 2000])
def test_has_motion_is_true_exactly_if_there_is_an_event(clip, tmp_path, min_area):
    result = run_exports(clip, output := tmp_path / "out", "events", min_area=min_area)
    events = list(csv.DictReader((output / "events.csv").read_text().splitlines()))
    assert (result.motion_frame_count, result.has_motion, bool(events)) == (
        12,
        min_area == 100,
        min_area == 100,
    )


def test_interrupted_export_update_is_completed_by_the_next_command(clip, tmp_path):
    run_exports(clip, output := tmp_path / "out", "colmap")
    expected_files = read_output_files(output)
    job = SegmentationJob(
        clip, output, FrameRange(), export_options=ExportOptions(names=("colmap",), every=5)
    )
    calls = iter(range(8))
    with pytest.raises(RuntimeError):
        job.run(FakeSegmenter, lambda: next(calls))
    rerun_job(clip, output, "colmap")
    assert read_output_files(output) == expected_files


def test_resume_without_the_state_directory_keeps_corrected_masks(clip, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(clip, output := tmp_path / "out", segmenter=InterruptedSegmenter(8))
    correction = paint_mask(output / "00001.png", PAINTED_REGION)
    shutil.rmtree(output / ".movseg")
    assert run_exports(clip, output, "coco").frame_count == 12
    assert (output / "00001.png").read_bytes() == correction
    assert PAINTED_BOX in list_coco_boxes(output, 1)


def test_overwrite_backs_up_a_run_whose_report_and_state_directory_are_deleted(clip, tmp_path):
    run_job(clip, output := tmp_path / "out")
    (output / "report.json").unlink()
    shutil.rmtree(output / ".movseg")
    earlier_files = read_output_files(output)
    with pytest.raises(OutputError, match="--overwrite"):
        run_job(clip, output)
    run_job(clip, output, overwrite=True)
    assert read_backups(output) == earlier_files


def test_input_replaced_during_a_run_is_an_error(clip, tmp_path):
    other_clip = write_clip(tmp_path / "other.mp4", make_moving_square(12)[::-1])
    job = SegmentationJob(
        clip, output := tmp_path / "out", FrameRange(), export_options=ExportOptions(names=("clips",))
    )
    with pytest.raises(InputError, match="file changed while it was being read"):
        job.run(FakeSegmenter, lambda: other_clip.exists() and other_clip.replace(clip))
    assert not list(output.rglob("*.mp4"))


def test_other_weights_never_add_a_mask_to_a_directory(clip, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(clip, output := tmp_path / "out", segmenter=InterruptedSegmenter(8))
    with pytest.raises(OutputError, match="different weights_sha256"):
        run_job(clip, output, segmenter=OtherWeightsSegmenter())
    run_job(clip, output)
    (output / "00003.png").unlink()
    with pytest.raises(OutputError, match=r"00003\.png: is missing.*different weights_sha256"):
        run_job(clip, output, segmenter=OtherWeightsSegmenter())


def test_released_directory_opens_unchanged_and_takes_new_exports(clip, tmp_path):
    write_released_directory(clip, output := tmp_path / "out")
    released_files = read_output_files(output)
    result = rerun_job(clip, output, "events")
    assert (result.was_already_complete, result.has_motion, result.device) == (True, True, "cuda")
    assert read_output_files(output) == released_files
    released_report = load_report(output)
    rerun_job(clip, output, "coco", "soft")
    assert list_coco_boxes(output, 11) == [[30, 10, 10, 10]]
    assert read_backups(output) == {"report.json": released_files.pop("report.json")}
    assert released_files.items() <= read_output_files(output).items()
    report = load_report(output)
    assert report["exports"]["names"] == ["soft", "coco", "events"]
    for key in ("movseg_version", "weights_sha256", "device", "frames"):
        assert report[key] == released_report[key]


@pytest.mark.parametrize("complete", [True, False])
def test_overwrite_backs_up_every_file_of_a_released_directory(clip, tmp_path, complete):
    write_released_directory(clip, output := tmp_path / "out", complete=complete)
    released_files = read_output_files(output)
    if not complete:
        with pytest.raises(OutputError, match="different movseg_version"):
            run_job(clip, output)
    run_job(clip, output, overwrite=True)
    assert read_backups(output) == released_files


@pytest.mark.parametrize("key", ["summary", "settings", "losses", "exports"])
def test_entry_deleted_from_the_report_is_recovered(clip, tmp_path, key):
    expected = run_job(clip, output := tmp_path / "out")
    report = load_report(output)
    del report[key]
    (output / "report.json").write_text(json.dumps(report))
    assert rerun_job(clip, output, "coco").motion_frame_count == expected.motion_frame_count
    assert key in load_report(output)
