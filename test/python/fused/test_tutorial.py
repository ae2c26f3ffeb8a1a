"""The tutorial and the benchmarks of the products, run as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[3] / "docs" / "tutorials" / "all_gather_matmul.py"


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_step_of_the_tutorial_is_right(target):
    errors = [float(line.split()[-1]) for line in run(TUTORIAL).splitlines()]
    assert len(errors) == 4
    assert max(errors) < 1e-3


def test_the_benchmarks_that_need_no_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    suites = "--only=gemm", "--only=fused", "--only=gemm-isa"
    report = json.loads(run("-m", "symtile", "bench", "--quick", "--json", *suites))
    assert [row["baseline"] for row in report["rows"]] == ["NumPy"]
    assert report["skipped"] == {"fused": "it needs a GPU"}
    assert {count["name"].split()[0] for count in report["counts"]} == {"gfx942", "gfx950"}
