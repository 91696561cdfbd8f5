"""`python -m movseg.benchmarks.speed.profiled_command USAGE_FILE ARGUMENTS...`

Runs `movseg ARGUMENTS...` and writes the process's resource usage to USAGE_FILE as JSON.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path

from movseg.profiling import get_section_cpu_seconds


def write_usage(path: Path) -> None:
    """Write the fields of `ProcessUsage` that only this process can measure."""
    times = os.times()
    subprocess_seconds = times.children_user + times.children_system
    section_seconds = get_section_cpu_seconds()
    if subprocess_seconds:
        section_seconds["subprocesses"] = subprocess_seconds
    usage = {
        "cpu_seconds": time.process_time() + subprocess_seconds,
        "section_cpu_seconds": section_seconds,
        "peak_memory_bytes": get_peak_memory_bytes(),
    }
    path.write_text(json.dumps(usage))


def get_peak_memory_bytes() -> int | None:
    """Return the peak resident set size of this process alone, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return bytes_per_unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    usage_path = Path(sys.argv.pop(1))
    try:
        runpy.run_module("movseg", run_name="__main__")
    finally:
        write_usage(usage_path)
