"""Checks the packaged weights against each scenario's criterion, on clips from a minimal dataset."""

import pytest

from movseg.benchmarks.scenarios.benchmark import ScenarioBenchmark
from movseg.benchmarks.scenarios.definitions import MAX_IOU_DROP, SCENARIOS
from movseg.segmentation.pipeline import Segmenter
from movseg.segmentation.settings import Settings

KNOWN_FAILURES = ("photo-set", "parallax")
KNOWN_FAILURE_MARK = pytest.mark.xfail(reason="the packaged weights fail this scenario", strict=True)


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(Settings(device="cpu", threads=1))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=KNOWN_FAILURE_MARK if name in KNOWN_FAILURES else ()) for name in SCENARIOS],
)
def test_default_preset_satisfies_scenario_criterion(duts_root, segmenter, name):
    # A difference of two scores is noisier than one score, so average it over a fixed and a handheld camera.
    clip_count = 2 if SCENARIOS[name].criterion is MAX_IOU_DROP else 1
    result = ScenarioBenchmark(duts_root, [name], clip_count).evaluate_segmenter(segmenter).scenarios[name]
    assert result.has_passed, f"{result.mean_score:.2f} {result.criterion.unit}"
