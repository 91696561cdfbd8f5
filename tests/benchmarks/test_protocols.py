import shutil
from statistics import harmonic_mean

import cv2
import numpy as np
import pytest

from movseg.benchmarks import protocols
from movseg.errors import InputError
from tests.datasets.flying_things import MOVING_BALL_ID, STATIC_BALL_ID, StereoScene, write_flying_things
from tests.datasets.layouts import write_cdnet_video, write_davis
from tests.datasets.video_layouts import make_square_masks, write_fbms, write_segtrack
from tests.fakes import FakeSegmenter

EMPTY_MASK = np.zeros((48, 64), bool)


def write_mask(path, mask):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, 255 * mask.astype(np.uint8))


def write_cdnet_masks(directory, values):
    """Write a constant mask for each scored frame."""
    for frame_number, value in enumerate(values, 3):
        write_mask(directory / f"bin{frame_number:06d}.png", np.full((48, 64), value))


@pytest.fixture
def davis_benchmark(tmp_path):
    return protocols.load_davis_benchmark(write_davis(tmp_path / "DAVIS"))


@pytest.fixture
def davis_masks(davis_benchmark, tmp_path):
    return shutil.copytree(tmp_path / "DAVIS/Annotations/480p", tmp_path / "masks")


def test_davis_ignores_first_and_last_frames(davis_benchmark, davis_masks):
    write_mask(davis_masks / "camel/00000.png", EMPTY_MASK)
    write_mask(davis_masks / "cows/00003.png", EMPTY_MASK)
    (davis_masks / "camel/00005.png").unlink()
    scores = davis_benchmark.evaluate_masks(davis_masks).overall.scores
    assert scores == {
        "j_mean": 100,
        "j_recall": 100,
        "j_decay": 0,
        "f_mean": 100,
        "f_recall": 100,
        "f_decay": 0,
    }


def test_davis_weights_sequences_equally(davis_benchmark, davis_masks):
    for path in (davis_masks / "cows").iterdir():
        write_mask(path, EMPTY_MASK)
    results = davis_benchmark.evaluate_masks(davis_masks).to_json()
    assert (results["j_mean"], results["f_mean"], results["frames"]) == (50, 50, 10)
    assert (results["sequences"]["cows"]["j_mean"], results["frames_per_second"]) == (0, None)
    assert list(results)[6:] == ["frames", "frames_per_second", "split", "masks", "paper", "sequences"]


def test_davis_scores_each_mask_against_its_own_frame(davis_benchmark):
    result = davis_benchmark.evaluate_segmenter(FakeSegmenter(window_size=2))
    assert result.sequences["cows"].scores["j_mean"] == pytest.approx((50 + 100) / 2, abs=2)


def test_davis_rejects_masks_numbered_from_1(davis_benchmark, davis_masks):
    (davis_masks / "cows/00000.png").rename(davis_masks / "cows/00004.png")
    with pytest.raises(InputError, match=r"00000\.png: mask not found"):
        davis_benchmark.evaluate_masks(davis_masks)


@pytest.mark.parametrize(("names", "expected"), [([], protocols.PUBLISHED_DAVIS_SCORES), (["s1"], None)])
def test_davis_reports_published_scores_only_for_complete_val(tmp_path, names, expected):
    root = write_davis(tmp_path, splits={"val": {f"s{index}": 3 for index in range(20)}})
    result = protocols.load_davis_benchmark(root, "val", names).evaluate_masks(root / "Annotations/480p")
    assert result.to_json()["paper"] == expected


def test_cdnet_pools_pixels_with_shadow_as_background_and_unknown_excluded(tmp_path):
    benchmark = protocols.load_cdnet_benchmark(write_cdnet_video(tmp_path / "baseline/highway"))
    write_cdnet_masks(tmp_path / "masks/baseline/highway", [1, 0, 0, 0])
    precision = 100 * 144 / (46 * 64)
    expected = {"precision": precision, "recall": 25, "f_measure": harmonic_mean([precision, 25])}
    assert benchmark.evaluate_masks(tmp_path / "masks").overall.scores == pytest.approx(expected)


@pytest.mark.parametrize("roi_shape", [(48, 64), (60, 80)])
def test_cdnet_excludes_pixels_outside_spatial_roi(tmp_path, roi_shape):
    directory = write_cdnet_video(tmp_path / "baseline/highway")
    roi = np.zeros(roi_shape, bool)
    roi[12:18] = True
    write_mask(directory / "ROI.bmp", roi)
    write_cdnet_masks(tmp_path / "masks/baseline/highway", [1] * 4)
    scores = protocols.load_cdnet_benchmark(directory).evaluate_masks(tmp_path / "masks").overall.scores
    assert (scores["precision"], scores["recall"]) == (100 * 12 / 64, 100)


def test_cdnet_weights_categories_equally(tmp_path):
    for name, value in {"a/one": 1, "a/two": 0, "b/three": 1}.items():
        write_cdnet_video(tmp_path / "dataset" / name)
        write_cdnet_masks(tmp_path / "masks" / name, [value] * 4)
    results = (
        protocols.load_cdnet_benchmark(tmp_path / "dataset").evaluate_masks(tmp_path / "masks").to_json()
    )
    assert (results["recall"], results["categories"]["a"]["recall"]) == (75, 50)
    assert results["videos"]["a/two"]["f_measure"] == 0
    assert list(results)[3:] == ["frames", "seconds", "frames_per_second", "masks", "categories", "videos"]


def test_cdnet_segments_frames_before_the_temporal_roi(tmp_path):
    benchmark = protocols.load_cdnet_benchmark(write_cdnet_video(tmp_path / "baseline/highway"))
    segmenter = FakeSegmenter(window_size=1)
    assert benchmark.evaluate_segmenter(segmenter).overall.scores["f_measure"] == pytest.approx(100, abs=2)
    assert segmenter.seen_indices == list(range(6))


def test_fbms_computes_f_from_mean_precision_and_recall(tmp_path):
    benchmark = protocols.load_fbms_benchmark(write_fbms(tmp_path / "dataset"))
    for sequence in benchmark.sequences:
        for index in sequence.annotated_indices:
            name = f"{sequence.name}/{sequence.frame_paths[index].stem}.png"
            write_mask(tmp_path / "masks" / name, make_square_masks(5)[index])
    square_area, strip_area, image_area = 144, 8 * 64, 48 * 64
    background_precision = (image_area - square_area - strip_area) / (image_area - square_area)
    precision = 100 * (1 + (2 + background_precision) / 3) / 2
    recall = 100 * (1 + 2 / 3) / 2
    assert benchmark.evaluate_masks(tmp_path / "masks").overall.scores == pytest.approx(
        {
            "precision": precision,
            "recall": recall,
            "f_measure": harmonic_mean([precision, recall]),
            "extracted_objects": 2,
            "objects": 3,
            "j_mean": 100 * (1 + square_area / (square_area + strip_area)) / 2,
        }
    )


def test_fbms_segments_only_listed_frames(tmp_path):
    root = write_fbms(tmp_path)
    shutil.copy(root / "Testset/tennis/tennis454.jpg", root / "Testset/tennis/preview.jpg")
    benchmark = protocols.load_fbms_benchmark(root, sequence_names=["tennis"])
    overall = benchmark.evaluate_segmenter(FakeSegmenter(window_size=1)).overall
    assert (overall.frame_count, overall.scores["f_measure"]) == (5, pytest.approx(100, abs=1))


def test_segtrack_scores_first_and_last_frames_and_weights_sequences_equally(tmp_path):
    benchmark = protocols.load_segtrack_benchmark(write_segtrack(tmp_path / "dataset"))
    benchmark.evaluate_segmenter(FakeSegmenter(window_size=1), save_directory=tmp_path / "masks")
    for stem in ("8", "11"):
        write_mask(tmp_path / f"masks/girl/{stem}.png", EMPTY_MASK)
    results = benchmark.evaluate_masks(tmp_path / "masks").to_json()
    assert (results["j_mean"], results["sequences"]["girl"]["j_mean"]) == (75, 50)


def test_flying_things_counts_static_ball_as_false_positive(tmp_path):
    root = write_flying_things(tmp_path / "dataset", ("TEST/B/0003",), frame_count=2)
    for view, object_id in (("left", MOVING_BALL_ID), ("right", STATIC_BALL_ID)):
        mask = StereoScene(0).render_frame(0, view).object_ids == object_id
        write_mask(tmp_path / f"masks/TEST/B/0003/{view}/0006.png", mask)
    result = protocols.load_flying_things_benchmark(root).evaluate_masks(tmp_path / "masks")
    assert [sequence.scores["j_mean"] for sequence in result.sequences.values()] == [100, 0]
