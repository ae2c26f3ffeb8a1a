"""The time of a launch from Python and of a cold compilation, beside Triton's."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from symtile.benchmarks.report import Row


def _run_fresh(compiler: str) -> dict[str, float]:
    """In a new process with every cache off or empty."""
    with tempfile.TemporaryDirectory() as empty:
        caches = {"SYMTILE_CACHE_DIR": "", "TRITON_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        script = Path(__file__).with_name("launch_probe.py")
        # -P keeps this folder's modules from hiding the standard ones of the same names.
        command = [sys.executable, "-P", str(script), compiler]
        output = subprocess.check_output(command, env=os.environ | caches)
    times: dict[str, float] = json.loads(output)
    return times


def measure(quick: bool) -> Iterator[Row]:
    runs = [(_run_fresh("symtile"), _run_fresh("triton")) for _ in range(1 if quick else 3)]
    goals = {
        "launch from Python": 1 / 0.4,
        "cold compile, first kernel": 1 / 0.6,
        "cold compile, next kernel": 1 / 0.6,
    }
    for name, goal in goals.items():
        ours, theirs = (statistics.median(run[side][name] for run in runs) for side in (0, 1))
        yield Row(name, ours, "Triton", theirs, goal)
