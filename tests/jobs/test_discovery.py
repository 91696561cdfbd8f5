from pathlib import Path, PureWindowsPath

import pytest

from movseg.jobs.discovery import plan_batch
from movseg.jobs.layout import find_common_parts, get_relative_name


@pytest.fixture
def plan_tree(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create_and_plan(files, inputs="in", root="out"):
        for path in map(Path, files.split()):
            path.parent.mkdir(parents=True, exist_ok=True)
            is_video = path.suffix.lower() not in (".jpg", ".txt", ".cr2")
            path.write_bytes(clip.read_bytes() if is_video else b"text")
        batch = plan_batch([Path(name) for name in inputs.split()], Path(root))
        return {
            clip.as_posix(): directory.relative_to(root).as_posix()
            for clip, directory in batch.output_directories.items()
        }, batch.warnings

    return create_and_plan


@pytest.mark.parametrize(
    ("files", "directories"),
    [
        ("in/x/a.MP4", {"in/x/a.MP4": "x/a"}),
        ("in/a.avi in/a.mts in/x/a.avi", {"in/a.avi": "a.avi", "in/a.mts": "a.mts", "in/x/a.avi": "x/a"}),
        ("in/a.mp4 in/._a.mp4 in/.trash/b.mp4 in/notes.txt in/cover.jpg in/art/a.jpg", {"in/a.mp4": "a"}),
        ("in/1.jpg in/2.jpg in/small/1.jpg in/small/2.jpg", {"in": ".", "in/small": "small"}),
        ("in/1.jpg", {"in": "."}),
        ("in/notes.txt", {"in": "."}),
        ("in/a.mp4 in/bear/1.jpg in/bear/2.jpg", {"in/a.mp4": "a", "in/bear": "bear"}),
        ("in/b.insv in/c in/d.txt", {"in/b.insv": "b", "in/c": "c"}),
        ("in/summary.csv.mp4", {"in/summary.csv.mp4": "summary.csv.mp4"}),
    ],
)
def test_plan_batch_mirrors_the_tree_and_keeps_an_image_directory_as_one_clip(plan_tree, files, directories):
    assert plan_tree(files) == (directories, [])


def test_plan_batch_warns_about_images_beside_videos(plan_tree):
    warning = "in: holds videos, so its 2 images are skipped"
    assert plan_tree("in/1.jpg in/2.jpg in/3.avi") == ({"in/3.avi": "3"}, [warning])


def test_plan_batch_uses_one_common_root_and_deduplicates_clips(plan_tree):
    directories, _ = plan_tree("n/a.mp4 s/a.mp4 b.mp4", "n s b.mp4 n/a.mp4")
    assert directories == {"n/a.mp4": "n/a", "s/a.mp4": "s/a", "b.mp4": "b"}


def test_plan_batch_skips_the_output_directory_and_directory_symlinks(plan_tree):
    Path("in").mkdir()
    Path("in/loop").symlink_to(".")
    assert plan_tree("in/a.mp4 in/out/b.mp4", root="in/out")[0] == {"in/a.mp4": "a"}


def test_plan_batch_gives_a_reason_for_each_skipped_image_and_symlink(plan_tree):
    plan_tree(
        "in/a.mp4 in/1.jpg in/2.jpg in/art/cover.jpg in/notes.txt in/raw/1.jpg in/raw/2.jpg in/raw/1.cr2"
    )
    Path("in/link").symlink_to("art")
    plan = plan_batch([Path("in")], Path("out"))
    assert list(map(plan.get_relative_name, plan.output_directories)) == ["a.mp4", "raw"]
    skipped_names = sorted(map(plan.get_relative_name, plan.skipped_paths))
    assert skipped_names == ["1.jpg", "2.jpg", "art/cover.jpg", "link", "raw/1.cr2"]
    assert all(plan.skipped_paths.values())


def test_plan_batch_takes_damaged_and_misnamed_videos_beside_images_as_clips(plan_tree):
    plan_tree("in/a.mp4 in/video.png in/1.jpg in/2.jpg")
    Path("in/empty.mov").touch()
    plan = plan_batch([Path("in")], Path("out"))
    assert list(map(plan.get_relative_name, plan.output_directories)) == ["a.mp4", "empty.mov", "video.png"]
    assert list(map(plan.get_relative_name, plan.skipped_paths)) == ["1.jpg", "2.jpg"]


def test_plan_batch_includes_every_image_directory_on_request(plan_tree):
    plan_tree("in/a.mp4 in/1.jpg in/art/cover.jpg")
    plan = plan_batch([Path("in")], Path("out"), include_stills=True)
    assert (list(map(plan.get_relative_name, plan.output_directories)), plan.skipped_paths) == (
        [".", "a.mp4", "art"],
        {},
    )


def test_inputs_on_two_drives_are_mirrored_below_their_drive_letters():
    paths = [PureWindowsPath("C:/cam/a.mp4"), PureWindowsPath("D:/cam/a.mp4")]
    common_parts = find_common_parts([path.parent for path in paths])
    assert [get_relative_name(path, common_parts) for path in paths] == ["C/cam/a.mp4", "D/cam/a.mp4"]
