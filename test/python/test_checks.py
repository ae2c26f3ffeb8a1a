"""The tools behind `./dev test`: what it says of failures, and the Soft-RoCE guest."""

import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

TOOLS = Path(__file__).parents[2] / "tools"
checks = SimpleNamespace(**runpy.run_path(TOOLS / "run_checks.py"))

SAMPLE = r"""
import pytest

def test_right(): pass
def test_elsewhere(): pytest.skip("not here")
def test_wrong(): raise ValueError("two\nlines")
def test_unready(missing): pass
"""

# Each write patches the scheduler, which the other CPU is busy running.
PATCHING = """
while :; do sleep 0.001; done &
while :; do echo; done | while read -r; do :; done &
for turn in {1..300}; do echo $((turn % 2)) >/proc/sys/kernel/sched_schedstats || exit; done
"""


def python(code):
    return sys.executable, "-c", code


def test_the_last_lines_name_each_failure_and_its_cause(tmp_path, capfd):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    sample = sys.executable, "-m", "pytest", str(tmp_path), "--junitxml"
    checks.run_steps(
        {
            "suite": partial(checks.suite, *sample),
            "crash": partial(checks.suite, *python("exit(3)")),
            "empty": partial(checks.suite, *python("")),
            "guest": partial(checks.check_by_last_words, *python("exit('Oops\\nKernel panic')")),
            "mute": partial(checks.check_by_last_words, *python("exit(7)")),
            "fine": partial(checks.check_by_last_words, *python("")),
        }
    )
    out, err = capfd.readouterr()
    wrong, unready, *rest = out.splitlines()[-7:]
    assert wrong == "suite: test_wrong: ValueError: two lines"
    assert unready.startswith("suite: test_unready: failed on setup")
    assert rest == [
        "crash: the runner crashed or ran no test",
        "empty: the runner crashed or ran no test",
        "guest: Kernel panic",
        "mute: exit status 7",
        "2 passed, 6 failed, 1 skipped",
    ]
    assert "Oops" in err


def test_many_long_failures_leave_the_table_in_sight(capfd):
    checks.run_steps({"step": lambda: checks.Tally(failures=("x" * 9999,) * 500)})
    out = capfd.readouterr().out
    assert out.endswith("\n0 passed, 500 failed, 0 skipped\n")
    assert len(out) < 4000


def test_the_guest_survives_its_kernel_patching_itself(tmp_path):
    guest = TOOLS / "with-soft-roce"
    if subprocess.run([guest, "--supported"]).returncode:
        pytest.skip("the emulated guest needs Debian on x86-64")
    done = subprocess.run([guest, "bash", "-c", PATCHING], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_run_on_a_gpu_takes_tests_that_ask_for_it_in_any_way():
    here = Path(__file__).parent
    files = "collectives/test_collective_results.py", "io/test_io_gpu.py", "test_shared_gpu.py"
    command = [sys.executable, "-m", "pytest", "-q", "--collect-only", *checks.only_on("gfx942")]
    listed = subprocess.check_output([*command, *(here / name for name in files)], text=True)
    assert "::test_symmetric_arrays_on_all_ranks_or_on_some[gfx942-" in listed
    assert "::test_between_processes[gfx942]" in listed
    assert "::test_a_gpus_layouts[gfx942]" in listed
