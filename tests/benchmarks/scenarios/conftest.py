import pytest

from movseg.benchmarks.scenarios.assets import AssetSampler
from movseg.datasets.duts import read_duts
from tests.datasets.layouts import write_duts_te


@pytest.fixture(scope="session")
def duts_root(tmp_path_factory):
    return write_duts_te(tmp_path_factory.mktemp("DUTS-TE"))


@pytest.fixture
def make_assets(duts_root):
    return lambda clip_index=0: AssetSampler(read_duts(duts_root, "TE"), "test", clip_index)
