import csv
import shutil
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from movseg.correction.clicks import parse_clicks
from movseg.errors import UsageError
from movseg.export.options import ExportOptions
from movseg.jobs.view import MaskView
from movseg.storage.output_directory import OutputDirectory
from movseg.tracking.selection import TrackFilter
from tests.clips import write_clip
from tests.fakes import FakeSegmenter
from tests.jobs.helpers import load_report, paint_mask, read_mask, read_output_files, rerun_job, run_job
from tests.tracking.scenes import BLUE, Ellipse, render_scene

FRAME_COUNT = 12
PERSON_ROWS, VEHICLE_ROWS = np.s_[:70], np.s_[70:130]
PAINTED_REGION = np.s_[140:155, 200:220]
SCENE = render_scene(
    [
        Ellipse(np.linspace((30, 40), (70, 40), FRAME_COUNT)),
        Ellipse(np.linspace((200, 100), (160, 100), FRAME_COUNT), color=BLUE, category="vehicle"),
    ]
)


class SceneSegmenter(FakeSegmenter):
    def run(self, frames):
        for frame in frames:
            yield replace(SCENE[frame.index][0], frame=frame)


@pytest.fixture(scope="module")
def scene_clip(tmp_path_factory):
    return write_clip(
        tmp_path_factory.mktemp("scene") / "scene.mp4", [result.frame.image for result, _ in SCENE]
    )


@pytest.fixture
def output(scene_clip, tmp_path):
    run_job(
        scene_clip,
        tmp_path / "out",
        segmenter=SceneSegmenter(),
        export_options=ExportOptions(names=("objects",)),
    )
    return tmp_path / "out"


def select_tracks(keep=None, drop=None):
    return MaskView(TrackFilter.parse(keep, drop))


def read_masks(output):
    return np.array([read_mask(output / f"{index:05d}.png") for index in range(FRAME_COUNT)])


def read_track_ids(output):
    rows = csv.DictReader((output / "tracks.csv").read_text().splitlines())
    return {row["category"]: row["id"] for row in rows}


@pytest.mark.parametrize("form", ["category", "id", "drop"])
def test_filter_applies_to_masks_and_earlier_exports_and_is_reversible(scene_clip, output, form):
    expected_files, masks, track_ids = read_output_files(output), read_masks(output), read_track_ids(output)
    views = {
        "category": select_tracks("vehicle"),
        "id": select_tracks(track_ids["vehicle"]),
        "drop": select_tracks(drop="person"),
    }
    shutil.rmtree(output / ".movseg")
    result = rerun_job(scene_clip, output, "soft", view=views[form])
    masks[:, PERSON_ROWS] = False
    assert np.array_equal(read_masks(output), masks)
    assert not read_mask(output / "soft/00005.png")[PERSON_ROWS].any()
    assert read_track_ids(output) == {"vehicle": track_ids["vehicle"]}
    assert (result.category_counts["person"], result.category_counts["vehicle"]) == (0, 1)
    assert rerun_job(scene_clip, output, "soft", view=views[form]).was_already_complete
    shutil.rmtree(output / ".movseg")
    rerun_job(scene_clip, output)
    del expected_files["report.json"]
    assert expected_files.items() <= read_output_files(output).items()
    assert read_mask(output / "soft/00005.png")[PERSON_ROWS].any()
    assert not (output / "unfiltered").exists()


def test_filter_on_a_first_run_equals_a_later_filter(scene_clip, output, tmp_path):
    view = select_tracks("person")
    rerun_job(scene_clip, output, "objects", view=view)
    run_job(
        scene_clip,
        tmp_path / "first",
        segmenter=SceneSegmenter(),
        export_options=ExportOptions(names=("objects",)),
        view=view,
    )
    assert read_output_files(tmp_path / "first") == read_output_files(output)
    assert load_report(output)["keep"] == ["person"]


def test_edits_before_and_after_a_filter_survive_its_removal(scene_clip, output):
    paint_mask(output / "00002.png", PAINTED_REGION)
    paint_mask(output / "00002.png", np.s_[:40], 0)
    expected_masks = read_masks(output)
    rerun_job(scene_clip, output, view=select_tracks("vehicle"))
    paint_mask(output / "00007.png", PAINTED_REGION)
    paint_mask(output / "00007.png", np.s_[100:130], 0)
    expected_masks[7][PAINTED_REGION], expected_masks[7, 100:130] = True, False
    rerun_job(scene_clip, output, "objects", view=select_tracks("vehicle"))
    assert read_mask(output / "00007.png")[PAINTED_REGION].all()
    assert ",201,141,20,15," in (output / "objects.csv").read_text()
    rerun_job(scene_clip, output, view=select_tracks("person"))
    rerun_job(scene_clip, output)
    assert np.array_equal(read_masks(output), expected_masks)


def test_deleted_mask_is_restored_with_the_filter(scene_clip, output):
    view = select_tracks("vehicle")
    rerun_job(scene_clip, output, view=view)
    expected_files = read_output_files(output)
    (output / "00003.png").unlink()
    run_job(scene_clip, output, segmenter=SceneSegmenter(), view=view)
    assert read_output_files(output) == expected_files


def test_unknown_id_changes_nothing(scene_clip, output):
    expected_files = read_output_files(output)
    with pytest.raises(UsageError, match=r"no track has the id 9; the ids are 1 \(\w+\), 2"):
        rerun_job(scene_clip, output, view=select_tracks("9"))
    assert read_output_files(output) == expected_files


def test_category_is_rejected_for_masks_without_categories(clip, tmp_path):
    with pytest.raises(UsageError, match="without categories"):
        run_job(clip, tmp_path / "out", view=select_tracks("person"))


def test_clicks_are_recorded_combine_with_a_filter_and_are_reversible(scene_clip, output, monkeypatch):
    def correct_result(result):
        mask = result.mask.copy()
        mask[PAINTED_REGION] = True
        return replace(result, mask=mask)

    @contextmanager
    def track_objects(*_):
        yield SimpleNamespace(correct_result=correct_result)

    monkeypatch.setattr("movseg.correction.corrector.Corrector.track_objects", track_objects)
    masks = read_masks(output)
    rerun_job(
        scene_clip, output, view=MaskView(TrackFilter.parse(drop="person"), parse_clicks("3:210,150", None))
    )
    mask = read_masks(output)[5]
    assert (mask[PAINTED_REGION].all(), mask[VEHICLE_ROWS].any(), mask[PERSON_ROWS].any()) == (
        True,
        True,
        False,
    )
    assert load_report(output)["include"] == [{"frame": 3, "x": 210, "y": 150}]
    assert read_track_ids(output).keys() == {"vehicle", "other"}
    rerun_job(scene_clip, output)
    assert np.array_equal(read_masks(output), masks)


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.sampled_from(["person", "vehicle", None]), st.integers(0, 40)), min_size=1, max_size=3
    )
)
def test_unfiltered_masks_survive_a_crash_at_any_write(scene_clip, tmp_path_factory, steps):
    run_job(scene_clip, output := tmp_path_factory.mktemp("crash"), segmenter=SceneSegmenter())
    expected_files = read_output_files(output)
    write_bytes = OutputDirectory.write_bytes
    for category, write_count in steps:
        permits = iter(range(write_count))

        def write_or_crash(*arguments, permits=permits, **options):
            if next(permits, None) is None:
                raise KeyboardInterrupt
            write_bytes(*arguments, **options)

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(OutputDirectory, "write_bytes", write_or_crash)
            rerun_job(scene_clip, output, view=select_tracks(category))
    rerun_job(scene_clip, output)
    assert read_output_files(output) | {"report.json": b""} == expected_files | {"report.json": b""}


def test_deleted_unfiltered_masks_are_reported(scene_clip, output, caplog):
    rerun_job(scene_clip, output, view=MaskView(TrackFilter.parse("person", None)))
    shutil.rmtree(output / "unfiltered")
    rerun_job(scene_clip, output)
    assert f"{FRAME_COUNT} files are missing, so their masks stay filtered" in caplog.text
