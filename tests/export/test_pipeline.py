"""The properties that hold for every export."""

import csv
import json
import subprocess
import sys
import tracemalloc
from pathlib import PurePosixPath

import numpy as np
import pytest

from movseg.errors import OutputError
from movseg.export.base import ExportContext
from movseg.export.masks import load_saved_mask
from movseg.export.options import ExportOptions
from movseg.export.pipeline import open_export_pipeline
from movseg.export.registry import EXPORT_NAMES, EXPORTERS
from movseg.jobs.segment import segment_files
from movseg.segmentation.base import SegmentationResult
from movseg.segmentation.settings import Settings
from movseg.video.frame_range import FrameRange
from movseg.video.source import open_source
from tests.clips import make_moving_square, read_clip, write_clip, write_image_directory
from tests.export.helpers import (
    BrightnessSegmenter,
    PlainDirectory,
    read_reported_files,
    run_export,
    write_video_with_audio,
)
from tests.jobs.helpers import read_output_files
from tests.tracking.fakes import install_fake_detector

ALL_EXPORTS = " ".join(EXPORT_NAMES)


@pytest.fixture
def minimal_write_queue(monkeypatch):
    monkeypatch.setattr("movseg.jobs.outputs.MAX_WRITE_QUEUE_BYTES", 0)


def write_wide_and_tall_objects(path):
    images = np.zeros((16, 120, 160, 3), np.uint8)
    for index, image in enumerate(images):
        image[30:50, 10 + 2 * index : 50 + 2 * index] = 255
        image[80:110, 100 - index : 112 - index] = 255
    return write_clip(path, list(images))


@pytest.mark.parametrize("cutout_format", ["prores", "webm", "png"])
def test_resumed_job_equals_uninterrupted_job_without_segmenting_again(
    tmp_path, minimal_write_queue, cutout_format
):
    path = write_video_with_audio(tmp_path / "in.mp4", make_moving_square(16), 0.2)
    output = tmp_path / "out"
    options = {"cutout_format": cutout_format, "start": 1}
    run_export(path, tmp_path / "uninterrupted", ALL_EXPORTS, segmenter=BrightnessSegmenter(0.3), **options)
    with pytest.raises(KeyboardInterrupt):
        run_export(
            path, output, ALL_EXPORTS, segmenter=BrightnessSegmenter(0.3, interrupt_index=13), **options
        )
    assert {path.suffix for path in output.iterdir() if path.is_file()} == {".png", ".json"}
    segmenter = BrightnessSegmenter(0.3)
    run_export(path, output, ALL_EXPORTS, segmenter=segmenter, **options)
    assert read_output_files(output) == read_output_files(tmp_path / "uninterrupted")
    assert segmenter.seen_indices[0] >= 8
    assert not (output / ".movseg/notes").exists()


@pytest.mark.parametrize("name", EXPORTERS)
def test_exporter_alone_reproduces_its_files_from_stored_masks(clip, tmp_path, name):
    names = (name,) if name in EXPORT_NAMES else ()
    lines = "20,0,20,48" if name == "counts" else None
    run_export(clip, tmp_path / "job", " ".join(names), lines=lines)
    source = open_source(clip)
    options = ExportOptions(names=names, lines=lines)
    context = ExportContext(output=PlainDirectory(tmp_path / "alone"), source=source, options=options)
    with open_export_pipeline(context, [name]) as write_result:
        for frame in source.frames():
            write_result(SegmentationResult(frame, load_saved_mask(PlainDirectory(tmp_path / "job"), frame)))
    globs = EXPORTERS[name].get_output_globs(vars(options))
    job_files = read_output_files(tmp_path / "job")
    expected = {
        filename: data
        for filename, data in job_files.items()
        if any(map(PurePosixPath(filename).match, globs))
    }
    assert expected
    assert read_output_files(tmp_path / "alone") == expected


def test_report_and_globs_cover_all_files_and_overwrite_keeps_unmanaged_files(clip, tmp_path):
    output = tmp_path / "out"
    run_export(clip, output, ALL_EXPORTS, cutout_format="png")
    filenames = sorted(read_output_files(output).keys() - {"report.json"})
    globs = ExportOptions(names=EXPORT_NAMES, cutout_format="png").get_output_globs()
    assert sorted(read_reported_files(output)) == filenames
    exported_filenames = [path.relative_to(output).as_posix() for glob in globs for path in output.glob(glob)]
    assert sorted([*exported_filenames, "frames.jsonl"]) == filenames
    assert len(list(output.glob("*.png"))) == 12
    (output / "soft/notes.txt").write_text("user data")
    run_export(clip, output, "", overwrite=True)
    assert sorted(path.name for path in output.iterdir() if path.is_dir()) == [".movseg", "soft"]
    assert read_output_files(output / "soft") == {"notes.txt": b"user data"}


def test_run_identity_depends_on_options_but_not_on_export_order(clip, tmp_path):
    run_export(clip, tmp_path, "events soft", roi=(0, 0, 9, 9))
    assert run_export(clip, tmp_path, "soft events soft", roi=(0, 0, 9, 9)).was_already_complete
    with pytest.raises(OutputError, match="different threshold"):
        run_export(clip, tmp_path, "events soft", segmenter=BrightnessSegmenter(0.6))


@pytest.mark.parametrize("name", ["cutout.mov", "soft/00003.png", "colmap/images/a.jpg", "colmap", "clips"])
def test_unmanaged_file_with_output_name_is_rejected_before_writing(clip, tmp_path, name):
    user_path = tmp_path / "out" / name
    user_path.parent.mkdir(parents=True)
    user_path.write_text("user data")
    with pytest.raises(OutputError, match=f"{name}: .*movseg did not write"):
        run_export(clip, tmp_path / "out", ALL_EXPORTS, overwrite=True)
    assert read_output_files(tmp_path / "out") == {name: b"user data"}


def test_exports_do_not_write_into_input_or_through_symlink(clip, tmp_path):
    input_directory = write_image_directory(tmp_path / "objects", make_moving_square(2), ["a.jpg", "b.jpg"])
    with pytest.raises(OutputError, match="would replace this input"):
        run_export(input_directory, tmp_path, "objects")
    (tmp_path / "soft").symlink_to(input_directory)
    with pytest.raises(OutputError, match=r"soft: .*movseg did not write"):
        run_export(clip, tmp_path, "soft")


def test_exports_do_not_contain_source_metadata(tmp_path):
    path = write_video_with_audio(tmp_path / "in.mp4", make_moving_square(4), 0)
    assert b"private title" in path.read_bytes()
    run_export(path, tmp_path / "out", "cutout clips coco colmap events")
    data = b"".join(read_output_files(tmp_path / "out").values())
    assert not any(text in data for text in (b"private title", b"+48.85", bytes(tmp_path)))


def test_default_run_imports_no_optional_exporter(clip, tmp_path):
    script = (
        "import json, sys; from pathlib import Path; from tests.export.helpers import run_export;"
        "run_export(*map(Path, sys.argv[1:]), ''); print(json.dumps(list(sys.modules)))"
    )
    imported_modules = json.loads(subprocess.check_output([sys.executable, "-c", script, clip, tmp_path]))
    optional_modules = {f"movseg.export.{EXPORTERS[name].factory.partition(':')[0]}" for name in EXPORT_NAMES}
    assert not optional_modules & set(imported_modules)


def test_memory_does_not_grow_with_frame_count(tmp_path, minimal_write_queue):
    path = write_clip(tmp_path / "long.mp4", make_moving_square(20) * 8)
    allocated_bytes = []

    def record_allocation():
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        run_export(path, tmp_path / "out", ALL_EXPORTS, on_progress=record_allocation)
    finally:
        tracemalloc.stop()
    assert min(allocated_bytes[130:150]) - min(allocated_bytes[30:50]) < 100 * 2000  # A mask is 3,072 bytes.


def test_final_track_labels_appear_in_every_output(monkeypatch, tmp_path):
    install_fake_detector(monkeypatch)
    clip = write_wide_and_tall_objects(tmp_path / "road.mp4")
    output = tmp_path / "out"
    assert run_export(clip, output, "objects coco events", label=True).label_counts == {
        "car": 1,
        "unknown": 1,
    }
    rows = csv.reader((output / "objects.csv").read_text().splitlines())
    assert {(row[1], row[10]) for row in rows} == {("1", "car"), ("2", "unknown")}
    coco = json.loads((output / "coco.json").read_text())
    category_names = {category["id"]: category["name"] for category in coco["categories"]}
    coco_labels = {(item["track_id"], category_names[item["category_id"]]) for item in coco["annotations"]}
    assert coco_labels == {(1, "car"), (2, "unknown")}
    (event,) = csv.DictReader((output / "events.csv").read_text().splitlines())
    assert event["labels"] == "car unknown"
    assert json.loads((output / "report.json").read_text())["objects"][0] == {"id": 1, "label": "car"}

    run_export(clip, tmp_path / "unlabeled", "")
    caption_slices = np.s_[18:27, 42:55]
    assert read_clip(output / "overlay.mp4")[0][-1][caption_slices].mean() > 60
    assert read_clip(tmp_path / "unlabeled/overlay.mp4")[0][-1][caption_slices].max() < 60


def test_label_without_object_exports_fills_batch_summary(monkeypatch, fake_segmenters, tmp_path):
    install_fake_detector(monkeypatch)
    clips = [write_wide_and_tall_objects(tmp_path / name) for name in ("a.mp4", "b.mp4")]
    options = ExportOptions(label=True)
    list(segment_files(clips, tmp_path / "out", Settings(), FrameRange(0, None), export_options=options))
    rows = csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines())
    assert [row["labels"] for row in rows] == ["car (1), unknown (1)"] * 2
