import pytest

from tests.scanning.helpers import read_rows, write_card, write_passages

pytestmark = pytest.mark.usefixtures("fake_segmenters")


def test_scan_prints_the_summary_and_the_page(run_cli, tmp_path, fake_segmenters):
    video = write_passages(tmp_path / "a.mp4", 3, [(1, 2)])
    exit_code, stdout, _ = run_cli("scan", video, "-o", tmp_path / "out", "--export", "Clips, megadetector")
    assert exit_code == 0
    assert stdout == f"{video}: 1 event (other) in 75 frames\nReview in {tmp_path / 'out' / 'index.html'}\n"
    assert fake_segmenters[0].settings.preset == "fast"
    assert (tmp_path / "out" / "clips" / "event-0001.mp4").exists()


def test_scan_continues_after_an_unreadable_file(run_cli, tmp_path):
    write_card(tmp_path / "in" / "card")
    (tmp_path / "in" / "bad.mp4").write_bytes(b"no video")
    exit_code, stdout, stderr = run_cli("scan", tmp_path / "in", "-o", tmp_path / "out")
    assert exit_code == 4
    assert "bad.mp4" in stderr
    assert "card: 1 event (other) in 6 stills, 1 undecided" in stdout


def test_scan_reads_a_region_file(run_cli, tmp_path):
    video = write_passages(tmp_path / "a.mp4", 3, [(1, 2)])
    (tmp_path / "regions.txt").write_text("0 40 96 40 96 64 0 64\n")
    assert run_cli("scan", video, "-o", tmp_path / "out", "--roi", tmp_path / "regions.txt")[0] == 0
    assert read_rows(tmp_path / "out" / "events.csv") == []


def test_live_scan_plays_a_recording(run_cli, tmp_path):
    video = write_passages(tmp_path / "a.mp4", 1, [(0, 1)])
    assert run_cli("scan", video, "-o", tmp_path / "out", "--live", "-q")[:2] == (0, "")
    assert len(read_rows(tmp_path / "out" / "events.csv")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--export", "cutout"], "export must be one of"),
        (["--keep", "3"], "only categories"),
        (["--live", "--export", "clips"], "needs a file"),
    ],
)
def test_scan_rejects_invalid_options(run_cli, clip, tmp_path, options, message):
    exit_code, _, stderr = run_cli("scan", clip, "-o", tmp_path / "out", *options)
    assert exit_code == 2
    assert message in " ".join(stderr.replace("│", " ").split())
    assert not (tmp_path / "out").exists()
