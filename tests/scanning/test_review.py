"""The review page, opened from disk in Chromium."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

from movseg.errors import InputError
from movseg.scanning.clip_result import ScannedInput
from movseg.scanning.job import scan_files
from movseg.scanning.options import ScanOptions
from movseg.scanning.review import render_review_page
from movseg.segmentation.settings import Settings
from tests.scanning.helpers import (
    START_TIME,
    make_event,
    make_scanned_input,
    read_rows,
    write_card,
    write_passages,
)

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM_PATH is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        chromium = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=arguments)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test on a script error or on a request that leaves the disk."""
    problems = []
    with browser.new_context() as context:
        new_page = context.new_page()
        new_page.on("pageerror", problems.append)
        new_page.on(
            "request", lambda request: request.url.startswith("http") and problems.append(request.url)
        )
        yield new_page
    assert problems == []


@pytest.fixture
def open_inputs(page, tmp_path):
    def open_page(*scanned_inputs):
        (tmp_path / "index.html").write_text(render_review_page(scanned_inputs, tmp_path), "utf-8")
        page.goto((tmp_path / "index.html").as_uri())

    return open_page


@pytest.fixture
def open_scan(page, tmp_path, segmenter):
    def open_page(input_path, *export_names):
        list(scan_files([input_path], tmp_path / "out", Settings(), ScanOptions(export_names=export_names)))
        page.goto((tmp_path / "out" / "index.html").as_uri())

    return open_page


def download_decisions(page):
    with page.expect_download() as download:
        page.click("#download")
    return read_rows(download.value.path())


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_page_filters_by_category_confidence_and_directory(page, open_inputs):
    open_inputs(
        make_scanned_input(
            "north/gate/a.mp4", [make_event(1, 1, "person", 0.9), make_event(2, 5, "animal", 0.4)]
        ),
        make_scanned_input("northwest/b.mp4", [make_event(1, 1, "animal", 0.8)]),
        ScannedInput("bad.mp4", None, InputError("not a video")),
    )
    categories = page.locator(".categories")
    page.locator("#confidence").fill("50")
    expect(categories).to_have_text(["person · 90%", "animal · 80%", "undecided: not a video"])
    page.locator("#confidence").fill("0")
    page.select_option("#category", "animal")
    expect(categories).to_have_text(["animal · 40%", "animal · 80%"])
    page.select_option("#directory", "north")
    expect(categories).to_have_text(["animal · 40%"])


def test_decisions_survive_a_reload_and_download_as_csv(page, open_inputs):
    open_inputs(make_scanned_input("a.mp4", [make_event(index, 2.0 * index) for index in (1, 2, 3)]))
    press_keys(page, "a", "r", "a", "u")
    page.reload()
    expect(page.locator(".decision")).to_have_text(["accepted", "rejected", ""])
    assert [(row["event"], row["start_seconds"], row["decision"]) for row in download_decisions(page)] == [
        ("1", "2.000", "accepted"),
        ("2", "4.000", "rejected"),
        ("3", "6.000", ""),
    ]


def test_file_names_stay_text(page, open_inputs):
    name = '=</script><img src=x onerror="document.title=1"><!--$data, "b".mp4'
    open_inputs(make_scanned_input(name, [make_event()]))
    expect(page.locator(".name")).to_have_text(name)
    assert page.title() == "movseg scan"
    assert download_decisions(page)[0]["input"] == f"'{name}"


def test_page_with_10000_events_renders_only_the_rows_in_view(page, open_inputs):
    open_inputs(make_scanned_input("a.mp4", [make_event(index + 1, 3.0 * index) for index in range(10_000)]))
    expect(page.locator("#totals")).to_contain_text("10,000 events")
    press_keys(page, "End")
    expect(page.locator("[aria-selected=true] .time")).to_have_text("at 8:19:57.0 · 1.0 s")
    expect(page.locator("[aria-selected=true]")).to_be_in_viewport()
    assert page.locator(".row").count() < 30


def test_timeline_follows_capture_times_and_selects_the_nearest_event(page, open_inputs):
    scanned_inputs = [
        make_scanned_input(
            name, [replace(make_event(), capture_start=START_TIME + timedelta(hours=hours, seconds=1))]
        )
        for name, hours in (("a.mp4", 0), ("b.mp4", 10), ("c.mp4", 4))
    ]
    open_inputs(*scanned_inputs)
    expect(page.locator("#timeline span")).to_have_text(["2024-05-17 06:00:00", "2024-05-17 16:00:10"])
    page.click("#timeline-canvas")
    expect(page.locator("[aria-selected=true] .name")).to_have_text("c.mp4")


def test_page_shows_thumbnails_and_plays_the_event_from_the_source(page, open_scan, tmp_path):
    open_scan(write_passages(tmp_path / "gate #1 100%.mp4", 6, [(3, 3.6)]))
    page.wait_for_function("document.querySelector('.row img').naturalWidth === 640")
    expect(page.locator(".row .box")).to_have_count(1)
    press_keys(page, "Space")
    page.wait_for_function("(video = document.querySelector('video')).paused && video.currentTime > 3.9")
    assert page.evaluate("document.querySelector('video').played.start(0)") == pytest.approx(2.5, abs=0.15)
    expect(page.locator("#player-note")).to_have_text("Playing the source.")


def test_page_falls_back_to_the_strip_and_prefers_a_clip(page, open_scan, tmp_path):
    video = write_passages(tmp_path / "a.avi", 2, [(0, 2)], codec="mpeg4")
    open_scan(video)
    press_keys(page, "Space")
    page.wait_for_function("document.querySelector('.strip')?.naturalWidth === 960")
    open_scan(video, "clips")
    press_keys(page, "Space")
    page.wait_for_function("document.querySelector('video').currentTime > 0")
    expect(page.locator("#player-note")).to_have_text("Playing the exported clip.")


def test_page_lists_bursts_and_undecided_stills(page, open_scan, tmp_path):
    open_scan(write_card(tmp_path / "card"))
    expect(page.locator(".time")).to_have_text(
        ["2024-05-17 06:10:00 · 3 stills · 2.0 s", "2024-05-17 07:06:40"]
    )
    expect(page.locator("#files a")).to_have_text(["IMG_2.JPG", "IMG_3.JPG", "IMG_4.JPG"])
    page.wait_for_function("document.querySelectorAll('.row img')[1].naturalWidth === 96")
