import os
import shutil

from movseg.image.listing import list_image_files
from movseg.storage import hashing
from movseg.storage.hashing import compute_input_fingerprint
from tests.clips import make_moving_square, write_image_directory


def test_fingerprint_matches_a_copy_until_a_byte_changes(clip, tmp_path):
    copy = shutil.copyfile(clip, tmp_path / "copy.mp4")
    assert compute_input_fingerprint(copy) == compute_input_fingerprint(clip)
    copy.write_bytes(clip.read_bytes()[:-1] + b"?")
    assert compute_input_fingerprint(copy) != compute_input_fingerprint(clip)


def test_fingerprint_of_a_large_file_changes_with_its_mtime(clip, monkeypatch):
    monkeypatch.setattr(hashing, "MAX_HASHED_MEBIBYTES", 0)
    before = compute_input_fingerprint(clip)
    os.utime(clip, (0, 0))
    assert compute_input_fingerprint(clip) != before


def test_fingerprint_of_a_directory_depends_only_on_the_listed_files(tmp_path):
    before = compute_input_fingerprint(
        write_image_directory(tmp_path, make_moving_square(2)), list_image_files
    )
    (tmp_path / "Thumbs.db").touch()
    assert compute_input_fingerprint(tmp_path, list_image_files) == before
    (tmp_path / "00001.png").unlink()
    assert compute_input_fingerprint(tmp_path, list_image_files) != before
