import json

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import movseg
from movseg.detection.detector import DetectorOutput
from movseg.detection.model import load_detector_model
from movseg.detection.postprocessing import ScoredBoxes
from movseg.detection.proposals import generate_proposals
from movseg.networks.weights import DEFAULT_DETECTOR_PATH, DEFAULT_WEIGHTS_PATH
from tests.clips import make_moving_square


class FakeDetector:
    """Reports the white region as a dog with score 0.1 and as a cat with score 0.9."""

    def __init__(self, *_):
        self.model = load_detector_model(DEFAULT_DETECTOR_PATH)
        self.weights_sha256 = "0" * 64

    def detect_objects(self, image):
        x, y, width, height = cv2.boundingRect(cv2.inRange(image, (200,) * 3, (255,) * 3))
        boxes_xyxy = np.array([[x, y, x + width, y + height]] * 2, np.float32)
        class_ids = np.array([self.model.class_names.index(name) for name in ("dog", "cat")])
        scored_boxes = ScoredBoxes(boxes_xyxy, class_ids, np.zeros((2, 20)))
        return DetectorOutput(generate_proposals(image), scored_boxes, np.array([0.1, 0.9]))


@pytest.fixture
def fake_detector(monkeypatch):
    monkeypatch.setattr("movseg.detection.proposals.SEGMENTATION_PIXEL_COUNT", 3000)
    monkeypatch.setattr("movseg.detection.detector.Detector", FakeDetector)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "objects.json"


def write_image(path, size=(80, 60), box_xywh=(10, 20, 30, 16), **save_options):
    x, y, width, height = box_xywh
    image = np.zeros((*size[::-1], 3), np.uint8)
    image[y : y + height, x : x + width] = 255
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(image).save(path, **save_options)
    return path


def test_detect_reports_upright_full_resolution_boxes_for_mixed_sizes(
    run_cli, fake_detector, tmp_path, output_path
):
    rotated_exif = Image.Exif()
    rotated_exif[ExifTags.Base.Orientation] = 6
    write_image(tmp_path / "in/a.png")
    write_image(tmp_path / "in/a.BMP", (2560, 1440), (100, 200, 400, 600))
    write_image(tmp_path / "in/rotated.png", exif=rotated_exif)
    exit_code, stdout, _ = run_cli("detect", tmp_path / "in", "-o", output_path, "--draw", tmp_path / "drawn")
    assert exit_code == 0
    assert "cat (3)" in stdout
    assert json.loads(output_path.read_text()) == [
        {"image": "a.BMP", "label": "cat", "bbox": [100, 200, 400, 600], "score": 0.9},
        {"image": "a.png", "label": "cat", "bbox": [10, 20, 30, 16], "score": 0.9},
        {"image": "rotated.png", "label": "cat", "bbox": [24, 10, 16, 30], "score": 0.9},
    ]
    assert {path.name for path in tmp_path.glob("drawn/*.jpg")} == {"a.BMP.jpg", "a.png.jpg", "rotated.jpg"}
    red, green, _ = Image.open(tmp_path / "drawn/a.BMP.jpg").getpixel((150, 250))
    assert red > green + 60


def test_detect_draws_an_image_without_detections_unchanged(run_cli, fake_detector, tmp_path, output_path):
    image_path = write_image(tmp_path / "in/a.png")
    assert (
        run_cli("detect", image_path, "-o", output_path, "--draw", tmp_path / "drawn", "--min-score", 1)[0]
        == 0
    )
    difference = cv2.absdiff(cv2.imread(tmp_path / "drawn/a.jpg"), cv2.imread(image_path))
    assert difference.mean() < 2


def test_detect_reports_frame_indices_and_descending_scores_for_a_video(
    run_cli, fake_detector, clip, output_path
):
    assert run_cli("detect", clip, "-o", output_path, "--every", 5, "--min-score", 0)[0] == 0
    rows = [(row["image"], row["frame"], row["label"]) for row in json.loads(output_path.read_text())]
    assert rows == [("clip.mp4", index, label) for index in (0, 5, 10) for label in ("cat", "dog")]


def test_detect_reports_and_skips_a_corrupt_image(run_cli, fake_detector, tmp_path, output_path):
    truncated_png = write_image(tmp_path / "in/a.png").read_bytes()[:60]
    (tmp_path / "in/b.png").write_bytes(truncated_png)
    exit_code, _, stderr = run_cli("detect", tmp_path / "in", "-o", output_path)
    assert exit_code == 3
    assert "b.png" in stderr
    assert len(json.loads(output_path.read_text())) == 1
    with pytest.warns(movseg.DamagedInputWarning, match="b.png"):
        assert [detection.image for detection in movseg.detect(tmp_path / "in")] == ["a.png"]


@pytest.mark.parametrize("dump_options", [{}, {"indent": 4, "sort_keys": True}])
def test_detect_replaces_its_own_output_in_any_formatting(
    run_cli, fake_detector, tmp_path, output_path, dump_options
):
    image_path = write_image(tmp_path / "in/a.jpg")
    for min_score, expected_count in ((1, 0), (0, 2), (1, 0)):
        assert run_cli("detect", image_path, "-o", output_path, "--min-score", min_score)[0] == 0
        rows = json.loads(output_path.read_text())
        assert len(rows) == expected_count
        output_path.write_text(json.dumps(rows, **dump_options))


@pytest.mark.parametrize(
    "text",
    [
        "[1]",
        "{}",
        '[\n  {"image": "a.jpg", "caption": "a cat"}\n]\n',
        '[\n  {"image": "a.jpg", "label": "cat", "bbox": [0, 0, 1, 1], "score": 1, "reviewed": true}\n]\n',
    ],
)
def test_detect_does_not_replace_other_json(run_cli, fake_detector, tmp_path, output_path, text):
    output_path.write_text(text)
    assert run_cli("detect", write_image(tmp_path / "in/a.jpg"), "-o", output_path)[0] == 5
    assert output_path.read_text() == text


def test_detect_does_not_replace_its_input(run_cli, fake_detector, tmp_path, output_path):
    image_path = write_image(tmp_path / "in/a.jpg")
    original_bytes = image_path.read_bytes()
    assert run_cli("detect", image_path, "-o", image_path)[0] == 5
    assert (
        run_cli("detect", image_path, "-o", output_path, "--draw", image_path.parent, "--overwrite")[0] == 5
    )
    assert image_path.read_bytes() == original_bytes


def test_detect_prints_a_one_line_error_for_invalid_input_or_weights(run_cli, tmp_path, output_path):
    image_path = write_image(tmp_path / "a.png")
    (tmp_path / "empty").mkdir()
    for arguments, expected_exit_code, expected_message in [
        ([tmp_path / "absent.jpg"], 4, "absent.jpg"),
        ([tmp_path / "empty"], 4, "no images"),
        ([image_path, "--weights", tmp_path / "absent"], 6, "absent"),
        ([image_path, "--weights", DEFAULT_WEIGHTS_PATH], 6, "expected detector weights"),
    ]:
        exit_code, _, stderr = run_cli("detect", *arguments, "-o", output_path)
        assert exit_code == expected_exit_code
        assert expected_message in stderr
        assert stderr.count("\n") == 1
    assert run_cli("detect", image_path, "-o", output_path, "--min-score", 50)[0] == 2
    assert not output_path.exists()


def test_shipped_detector_gives_only_low_scores_for_a_plain_square():
    detections = movseg.detect(make_moving_square(1)[0], min_score=0)
    assert detections
    for detection in detections:
        x, y, width, height = detection.bbox
        assert detection.image is None
        assert 0 <= detection.score < 0.5
        assert x + width <= 64 and y + height <= 48
