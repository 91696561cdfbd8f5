import re
import sys
import tomllib
from pathlib import Path

import pytest

from movseg.errors import SetupError
from movseg.extras import EXTRAS, is_extra_installed, require_extra


def test_extras_list_the_packages_of_pyproject():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    expected = {
        name: {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
        for name, requirements in project["optional-dependencies"].items()
        if name != "dev"
    }
    assert {name: set(packages) for name, packages in EXTRAS.items()} == expected


def test_require_extra_names_the_packages_if_one_module_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    assert not is_extra_installed("train")
    with pytest.raises(SetupError, match=r"^training needs the extra `train`: .* scikit-learn "):
        require_extra("train", "training")
