"""A warm run with the real model touches only its output directory and movseg's cache."""

import os
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from platformdirs import user_cache_path

from movseg.segmentation.factory import load_segmenter
from movseg.segmentation.settings import Settings
from tests.jobs.helpers import PROJECT_ROOT

AUDITED_CLI_SCRIPT = """
import os, sys

def audit(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("network", event, flush=True)
        os._exit(1)
    if event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        print(os.path.realpath(os.fsdecode(arguments[0])))

sys.addaudithook(audit)
from movseg.cli.app import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="redirects the cache with XDG_CACHE_HOME")
def test_warm_run_opens_no_connection_and_writes_only_its_output_and_cache(clip, tmp_path):
    load_segmenter(Settings(device="cpu"))
    home, output, cache = tmp_path / "home", tmp_path / "out", user_cache_path("movseg")
    (home / ".cache").mkdir(parents=True)
    (home / ".cache/movseg").symlink_to(cache)
    # Native code raises no audit events, so its files must show in `home`. Nothing may opt out of telemetry.
    directories = dict.fromkeys(["HOME", "TMPDIR"], str(home))
    environment = {**directories, "PYTHONPATH": str(PROJECT_ROOT), "HF_HUB_CACHE": HF_HUB_CACHE}
    command = ["segment", clip, "-o", output, "--quiet", "--device", "cpu", "--export", "objects,coco,events"]
    process = subprocess.run(
        [sys.executable, "-B", "-c", AUDITED_CLI_SCRIPT, *command],
        cwd=home,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, ""), process.stdout
    written_paths = process.stdout.splitlines()
    allowed_prefixes = str(output.resolve()), str(cache.resolve()), os.devnull
    assert len(written_paths) > 12
    assert [path for path in written_paths if not path.startswith(allowed_prefixes)] == []
    assert [*home.iterdir(), *(home / ".cache").iterdir()] == [home / ".cache", home / ".cache/movseg"]
