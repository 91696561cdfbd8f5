from types import SimpleNamespace

import pytest

from movseg.benchmarks.sequences import select_sequences
from movseg.errors import InputError

SEQUENCES = [SimpleNamespace(name=name) for name in ("TEST/A/left", "TEST/A/right", "TEST/C/left")]


@pytest.mark.parametrize(
    ("names", "expected_indices"),
    [([], [0, 1, 2]), (["TEST/C/", "TEST/A/left"], [0, 2]), (["TEST/A"], [0, 1]), (["right"], [1])],
)
def test_select_sequences_matches_name_prefix_or_last_component(names, expected_indices):
    assert select_sequences(SEQUENCES, names, "dataset") == [SEQUENCES[index] for index in expected_indices]


def test_select_sequences_lists_known_names_for_unknown_name():
    with pytest.raises(
        InputError, match="dataset has no sequence TEST/A/le; it has TEST/A/left, TEST/A/right, "
    ):
        select_sequences(SEQUENCES, ["TEST/A/le"], "dataset")
