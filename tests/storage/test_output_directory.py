import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from movseg.errors import OutputError
from movseg.storage.directory_spec import OutputDirectorySpec
from tests.jobs.helpers import read_backups, read_output_files


def write_run(path, names=("a.png",), *, seed=1, complete=True, **options):
    with OutputDirectorySpec(path, {"seed": seed}, **options).acquire_directory() as directory:
        if not directory.completed_report:
            for name in names:
                directory.write_bytes(name, b"%d" % seed)
            if complete:
                directory.mark_complete({})
    return directory


def list_files(path):
    files = (file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    return sorted(name for name in files if name not in (".movseg/lock", ".movseg/report-copy"))


def test_report_lists_the_files_of_every_attempt_once(tmp_path):
    write_run(tmp_path, ["a.png", "nested/b.png"], complete=False)
    write_run(tmp_path, ["nested/b.png", "c.png"])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["complete"], report["files"]) == (True, ["a.png", "c.png", "nested/b.png"])
    assert list_files(tmp_path) == ["a.png", "c.png", "nested/b.png", "report.json"]


def test_run_is_complete_only_while_all_its_files_exist(tmp_path):
    assert not write_run(tmp_path).completed_report
    assert write_run(tmp_path).completed_report
    (tmp_path / "a.png").unlink()
    assert not write_run(tmp_path).completed_report


@pytest.mark.parametrize("complete", [True, False])
def test_different_run_is_rejected_until_overwrite_removes_only_managed_files(tmp_path, complete):
    write_run(tmp_path, ["a.png", "b.png"], complete=complete)
    (tmp_path / "user.png").write_text("user data")
    with pytest.raises(OutputError, match=r"another run \(different seed\).*--overwrite"):
        write_run(tmp_path, seed=2)
    write_run(tmp_path, seed=2, overwrite=True)
    assert list_files(tmp_path) == ["a.png", "report.json", "user.png"]
    assert (tmp_path / "a.png").read_text() == "2"


def test_overwrite_resumes_an_incomplete_run_and_restarts_a_complete_one(tmp_path):
    write_run(tmp_path, complete=False, overwrite=True)
    assert write_run(tmp_path, [], overwrite=True).has_file("a.png")
    assert not write_run(tmp_path, [], overwrite=True).has_file("a.png")


def test_overwrite_removes_nothing_outside_the_directory_for_any_report(tmp_path):
    output, outside = tmp_path / "out", tmp_path / "outside.txt"
    outside.write_text("keep")
    write_run(output)
    (output / "up").symlink_to(tmp_path)
    (output / "link").symlink_to(outside)
    (output / "loop").symlink_to("loop")
    report = json.loads((output / "report.json").read_text())
    report["files"] = ["../outside.txt", str(outside), "up/outside.txt", "link", "loop", "", ".", "\0"]
    (output / "report.json").write_text(json.dumps(report))
    write_run(output, ["b.png"], seed=2, overwrite=True)
    assert (output / "link").read_text() == "keep"


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("text", ["[]", "{}", "not JSON", '{"files": ["a.png"]}'])
def test_foreign_report_is_rejected_and_kept(tmp_path, text, overwrite):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(OutputError, match=r"report\.json: path exists and is not a movseg report"):
        write_run(tmp_path, overwrite=overwrite)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_unmanaged_file_created_during_a_run_is_kept(tmp_path):
    write_run(tmp_path, [], complete=False)
    (tmp_path / "a.png").write_text("user data")
    for seed in (1, 2):
        with pytest.raises(OutputError, match=r"a\.png: path exists and movseg did not write it"):
            write_run(tmp_path, seed=seed, overwrite=True)
    assert (tmp_path / "a.png").read_text() == "user data"


@pytest.mark.parametrize("name", [".", "nested", "nested/a.png"])
def test_output_never_replaces_an_input(tmp_path, name):
    output = tmp_path / "out"
    write_run(output, ["nested/a.png"])
    (tmp_path / "link").symlink_to(output / name)
    with pytest.raises(OutputError, match="link: the output would replace this input"):
        write_run(output, seed=2, overwrite=True, input_paths=[tmp_path / "link"])
    assert (output / "nested/a.png").exists()


def test_locked_directory_rejects_a_second_run(tmp_path):
    with OutputDirectorySpec(tmp_path, {"seed": 1}).acquire_directory() as first:
        first.write_bytes("a.png", b"1")
        with pytest.raises(OutputError, match="another movseg run is writing to this directory"):
            write_run(tmp_path, seed=2, overwrite=True)
    assert (tmp_path / "a.png").read_text() == "1"


def test_truncated_journal_line_and_partial_files_are_discarded(tmp_path):
    write_run(tmp_path, complete=False)
    with (tmp_path / ".movseg/journal").open("a") as journal:
        journal.write('"b.p')
    (tmp_path / ".movseg/.0123.part").write_text("half")
    assert write_run(tmp_path, ["b.png"]).has_file("a.png")
    assert list_files(tmp_path) == ["a.png", "b.png", "report.json"]


def test_file_at_the_output_path_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="file: --output must be a directory"):
        write_run(tmp_path / "file")
    with pytest.raises(OutputError, match="out: Not a directory"):
        write_run(tmp_path / "file/out")


def test_rewriting_keeps_an_edited_file_and_warns(tmp_path, caplog):
    write_run(tmp_path, ["a.png", "b.png"])
    (tmp_path / "a.png").write_text("edited")
    (tmp_path / "b.png").unlink()
    write_run(tmp_path, ["a.png", "b.png"])
    assert [(tmp_path / name).read_text() for name in ("a.png", "b.png")] == ["edited", "1"]
    assert f"{tmp_path / 'a.png'}: kept" in caplog.text


@pytest.mark.parametrize("complete", [True, False])
def test_overwrite_backs_up_only_edited_files_and_logs_where(tmp_path, caplog, complete):
    write_run(tmp_path, ["a.png", "nested/b.png"], complete=complete)
    (tmp_path / "nested/b.png").write_text("edited")
    write_run(tmp_path, seed=2, overwrite=True)
    assert read_backups(tmp_path) == {"nested/b.png": b"edited"}
    assert str(next((tmp_path / "movseg-backup").iterdir())) in caplog.text


@pytest.mark.parametrize(
    "edit_report", [lambda text: text.replace("{", '{"note": 1,', 1), lambda text: text[:40]]
)
def test_edited_report_is_backed_up_before_it_is_replaced(tmp_path, edit_report):
    write_run(tmp_path)
    text = edit_report((tmp_path / "report.json").read_text())
    (tmp_path / "report.json").write_text(text)
    write_run(tmp_path, seed=2, overwrite=True)
    assert read_backups(tmp_path) == {"report.json": text.encode()}


def test_deleted_report_is_restored_from_its_copy(tmp_path):
    write_run(tmp_path)
    expected = (tmp_path / "report.json").read_bytes()
    (tmp_path / "report.json").unlink()
    assert write_run(tmp_path).completed_report
    assert (tmp_path / "report.json").read_bytes() == expected


def test_emptied_directory_accepts_a_different_run(tmp_path):
    write_run(tmp_path)
    for name in ("a.png", "report.json"):
        (tmp_path / name).unlink()
    write_run(tmp_path, seed=2)
    assert (tmp_path / "a.png").read_text() == "2"


def test_unlisted_output_in_a_used_directory_is_rejected_until_overwrite_backs_it_up(tmp_path):
    write_run(tmp_path, [])
    (tmp_path / "a.png").write_text("user data")
    with pytest.raises(OutputError, match=r"a\.png: path exists and is not listed.*--overwrite"):
        write_run(tmp_path, output_globs=["*.png"])
    write_run(tmp_path, output_globs=["*.png"], overwrite=True)
    assert read_backups(tmp_path) == {"a.png": b"user data"}


def test_only_a_complete_run_accepts_another_model(tmp_path):
    write_run(tmp_path, complete=False, model_config={"weights": "a"})
    with pytest.raises(OutputError, match="different weights"):
        write_run(tmp_path, model_config={"weights": "b"})
    write_run(tmp_path, model_config={"weights": "a"})
    assert write_run(tmp_path, model_config={"weights": "b"}).completed_report["weights"] == "a"


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["edit", "delete", "run", "interrupt", "overwrite"]),
            st.sampled_from(["a.png", "nested/b.png"]),
            st.integers(1, 2),
        ),
        max_size=12,
    )
)
def test_no_sequence_of_runs_destroys_an_edit(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("edits")
    write_run(path, ["a.png", "nested/b.png"])
    edits = set()
    for step_index, (action, name, seed) in enumerate(steps):
        if action not in ("edit", "delete"):
            with suppress(OutputError):
                write_run(
                    path,
                    ["a.png", "nested/b.png"],
                    seed=seed,
                    complete=action != "interrupt",
                    overwrite=action == "overwrite",
                )
        elif (path / name).exists():
            edits.discard((path / name).read_bytes())
            (path / name).unlink()
            if action == "edit":
                (path / name).write_bytes(b"edit %d" % step_index)
                edits.add((path / name).read_bytes())
        assert edits <= set(read_output_files(path).values())


def test_file_written_in_place_is_visible_at_once_and_can_be_replaced(tmp_path):
    with OutputDirectorySpec(tmp_path, {}).acquire_directory() as directory:
        with directory.create_file("a.csv", in_place=True) as path:
            path.write_text("provisional")
            assert (tmp_path / "a.csv").read_text() == "provisional"
        directory.write_bytes("a.csv", b"final")
        directory.mark_complete({})
        assert ((tmp_path / "a.csv").read_text(), directory.is_edited("a.csv")) == ("final", False)
