import json

import pytest

from movseg.benchmarks.results import validate_results_path, write_results_json
from movseg.errors import OutputError


def test_write_results_json_replaces_empty_file_and_earlier_results(tmp_path):
    path = tmp_path / "davis.json"
    path.touch()
    for score in (1, 2):
        write_results_json(path, "davis", {"j_mean": score})
    assert json.loads(path.read_text())["j_mean"] == 2
    assert list(tmp_path.iterdir()) == [path]


def test_write_results_json_never_replaces_unrelated_file(tmp_path):
    path = tmp_path / "unrelated.json"
    path.write_text('{"j_mean": 1}')
    with pytest.raises(OutputError, match=r"unrelated\.json: .*not a benchmark results file"):
        write_results_json(path, "davis", {})
    with pytest.raises(OutputError, match=r"inside\.json"):
        validate_results_path(path / "inside.json")
    assert path.read_text() == '{"j_mean": 1}'
