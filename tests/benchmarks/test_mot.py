import pytest

from movseg.errors import InputError
from tests.clips import make_moving_square, write_clip
from tests.datasets.layouts import write_mot_sequence
from tests.fakes import FakeSegmenter

pytest.importorskip("motmetrics")
mot = pytest.importorskip("movseg.benchmarks.mot")


def write_sequence(root, name, ground_truth_rows, predicted_rows):
    (root / "dataset" / name / "img1").mkdir(parents=True)
    (root / "dataset" / name / "gt.txt").write_text("\n".join(ground_truth_rows))
    (root / f"{name}.txt").write_text("\n".join(predicted_rows))


def make_rows(track_id, frame_numbers, left=10, trailing_columns="1,-1,-1,-1"):
    return [f"{number},{track_id},{left},10,30,30,{trailing_columns}" for number in frame_numbers]


def evaluate_tracks(root):
    return mot.MotBenchmark(root / "dataset").evaluate_tracks(root).to_json()


def test_id_switch_lowers_idf1_and_mota_by_their_definitions(tmp_path):
    predicted_rows = make_rows(7, range(1, 7)) + make_rows(8, range(7, 11))
    write_sequence(tmp_path, "a", make_rows(1, range(1, 11)), predicted_rows)
    results = evaluate_tracks(tmp_path)
    assert (results["idf1"], results["mota"]) == pytest.approx((60, 90))
    assert (results["id_switches"], results["ids"], results["true_ids"]) == (1, 2, 1)


@pytest.mark.parametrize(("left", "expected_mota"), [(20, 100), (21, -100)])
def test_match_requires_iou_of_one_half(tmp_path, left, expected_mota):
    write_sequence(tmp_path, "a", make_rows(1, [1]), make_rows(1, [1], left))
    assert evaluate_tracks(tmp_path)["mota"] == expected_mota


def test_overall_scores_pool_events_of_all_sequences(tmp_path):
    write_sequence(tmp_path, "a", make_rows(1, range(1, 4)), make_rows(1, range(1, 4)))
    write_sequence(tmp_path, "b", make_rows(1, [1]), [])
    results = evaluate_tracks(tmp_path)
    assert (results["mota"], results["idf1"]) == pytest.approx((75, 100 * 6 / 7))
    assert (results["true_ids"], results["ids"], results["frames"]) == (2, 1, 4)
    assert [results["sequences"]["b"][key] for key in ("idf1", "mota", "precision", "ids")] == [0, 0, 0, 0]


@pytest.mark.parametrize(("class_id", "expected_mota"), [(7, 100), (3, 0)])
def test_prediction_on_distractor_is_ignored_but_on_other_class_is_false_positive(
    tmp_path, class_id, expected_mota
):
    ground_truth_rows = make_rows(1, [1], 10, "1,1,1") + make_rows(2, [1], 100, f"0,{class_id},1")
    write_sequence(tmp_path, "a", ground_truth_rows, make_rows(1, [1]) + make_rows(2, [1], 100))
    assert evaluate_tracks(tmp_path)["mota"] == expected_mota


def test_evaluate_segmenter_scores_exported_tracks_and_does_not_time_a_reused_job(tmp_path):
    benchmark = mot.MotBenchmark(write_mot_sequence(tmp_path / "square"))
    first, second = (
        benchmark.evaluate_segmenter(FakeSegmenter(window_size=1), save_directory=tmp_path / "saved").overall
        for _ in range(2)
    )
    assert [first.scores[key] for key in ("idf1", "mota", "ids", "true_ids")] == [100, 100, 1, 1]
    assert first.frames_per_second > 0
    assert (second.scores, second.frames_per_second) == (first.scores, None)


def test_evaluate_segmenter_rejects_video_shorter_than_ground_truth(tmp_path):
    write_clip(tmp_path / "video.mp4", make_moving_square(4))
    (tmp_path / "gt.txt").write_text("\n".join(make_rows(1, [5])))
    with pytest.raises(InputError, match="has 4 frames, but frame 5 is annotated"):
        mot.MotBenchmark(tmp_path).evaluate_segmenter(FakeSegmenter())
