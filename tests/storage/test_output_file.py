import pytest

from movseg.storage.output_file import OutputFileType, write_atomically
from tests.jobs.helpers import read_backups


def test_write_atomically_renames_only_after_the_block(tmp_path):
    target = tmp_path / "a.bin"
    with write_atomically(target) as first, write_atomically(target) as second:
        first.write_text("first")
        second.write_text("second")
        assert not target.exists()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_write_atomically_keeps_the_old_file_on_interrupt(tmp_path):
    target = tmp_path / "a.bin"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_output_file_keeps_an_edit_for_equal_results_and_backs_it_up_for_new_ones(tmp_path):
    file_type = OutputFileType("a list", lambda document: isinstance(document, list))
    path = tmp_path / "a.json"
    file_type.write_text(path, "[0]")
    file_type.write_text(path, "[1]")
    path.write_text("[1, 5]")
    file_type.write_text(path, "[1]")
    assert (path.read_text(), read_backups(tmp_path)) == ("[1, 5]", {})
    file_type.write_text(path, "[2]")
    assert (path.read_text(), read_backups(tmp_path)) == ("[2]", {"a.json": b"[1, 5]"})
