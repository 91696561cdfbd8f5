import os
import subprocess
import sys

import pytest
from platformdirs import user_cache_path

from movseg.networks.runtime.onnx_runtime import OnnxRuntime
from movseg.networks.weights import DEFAULT_WEIGHTS_PATH

SEGMENT_PROGRAM = (
    "import sys, numpy, movseg;"
    "list(movseg.segment(numpy.zeros((2, 9, 9, 3), 'u1'), device='cpu'));"
    "print({'torch', 'huggingface_hub'} & set(sys.modules))"
)


@pytest.fixture(scope="module", autouse=True)
def warm_graph_cache():
    OnnxRuntime(DEFAULT_WEIGHTS_PATH, None)


def test_warm_run_imports_neither_torch_nor_the_hub_client():
    assert subprocess.check_output([sys.executable, "-c", SEGMENT_PROGRAM], text=True) == "set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="redirects the cache with XDG_CACHE_HOME")
def test_warm_run_writes_no_telemetry_files(tmp_path):
    cache_directory = tmp_path / ".cache"
    cache_directory.mkdir()
    (cache_directory / "movseg").symlink_to(user_cache_path("movseg"))
    # A minimal environment, so that no inherited variable disables telemetry.
    environment = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(cache_directory), "PATH": os.environ["PATH"]}

    subprocess.run([sys.executable, "-c", SEGMENT_PROGRAM], env=environment, check=True)

    assert list(tmp_path.iterdir()) == [cache_directory]
    assert list(cache_directory.iterdir()) == [cache_directory / "movseg"]
