"""The steps of `./dev test`, `./dev lint` and `./dev format`, once the project is built.

Every step runs even if an earlier one failed. The last lines name what failed and add up all steps.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
JOBS = len(os.sched_getaffinity(0))
GOOGLE_TESTS = ["symtile-runtime-tests", "symtile-device-tests"]

OTHER_CORES = [f"--target=cpu:{gpu}" for gpu in ("gfx90a", "gfx950", "gfx1100")]

# The end of the output is often all that a CI service shows.
MOST_FAILURES_NAMED = 10
FAILURE_WIDTH = 300


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: tuple[str, ...] = ()

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.passed + other.passed, self.skipped + other.skipped, self.failures + other.failures
        )

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed, {self.skipped} skipped"


Step = Callable[[], Tally]


def run(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0
    except FileNotFoundError:
        print(f"{command[0]} is not installed", flush=True)
        return False


def failure(cause: str) -> Tally:
    return Tally(failures=(cause,))


def check(*command: str) -> Tally:
    """Counts a whole command as one test."""
    return Tally(passed=1) if run(*command) else failure("see its output above")


def check_by_last_words(*command: str) -> Tally:
    """Like `check`, for a command whose last line on stderr says why it failed."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    words = done.stderr.decode(errors="replace")
    print(words, end="", file=sys.stderr, flush=True)
    if done.returncode == 0:
        return Tally(passed=1)
    return failure(words.strip().rpartition("\n")[2] or f"exit status {done.returncode}")


def outcome(case: ElementTree.Element) -> Tally:
    if faults := case.findall("failure") + case.findall("error"):
        return failure(f"{case.get('name')}: {faults[0].get('message') or 'failed'}")
    return Tally(passed=1) if case.find("skipped") is None else Tally(skipped=1)


def suite(*command: str) -> Tally:
    """Runs a test runner, whose last word is the option that asks it for a JUnit report."""
    tally = Tally()
    # Under the checkout, which is all that the Soft-RoCE guest can write to.
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        report = Path(folder, "report.xml")
        succeeded = run(*command, report)
        if report.exists() and report.stat().st_size:
            tally = sum(map(outcome, ElementTree.parse(report).iter("testcase")), tally)
    # A runner that crashes or finds no test must not look like a pass.
    if not tally.failures and not (succeeded and tally.passed):
        tally += failure("the runner crashed or ran no test")
    return tally


def cpp_sources() -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.h"]
    listed = subprocess.check_output(command, text=True).splitlines()
    return [name for name in listed if Path(name).exists()]


def ctest(build: str) -> Tally:
    # CMake silently drops the tests of a folder that it enters before enable_testing().
    listing = subprocess.run(["ctest", "--test-dir", build, "-N", "-V"], capture_output=True)
    if missing := [name for name in GOOGLE_TESTS if name.encode() not in listing.stdout]:
        return failure(f"ctest does not know {' or '.join(missing)}")
    options = ["--timeout", "300", "--no-tests=error", "--output-on-failure"]
    return suite("ctest", "--test-dir", build, f"-j{JOBS}", *options, "--output-junit")


def pytest(*options: str) -> Tally:
    return suite("pytest", "-q", f"-n{min(JOBS, 8)}", "--durations=10", *options, "--junitxml")


def sanitized(name: str, sanitizers: str) -> Tally:
    build = f"build-{name}"
    flags = f"-O1 -g1 -fno-omit-frame-pointer -fsanitize={sanitizers} -fno-sanitize-recover=all"
    options = [
        "-DCMAKE_BUILD_TYPE=",
        f"-DCMAKE_CXX_FLAGS={flags}",
        "-DSYMTILE_COMPILER=OFF",
        "-DSYMTILE_PYTHON=OFF",
    ]
    built = run("cmake", "-B", build, "-GNinja", "--log-level=WARNING", *options) and run(
        "ninja", "-C", build, f"-j{JOBS}", *GOOGLE_TESTS
    )
    return ctest(build) if built else failure("the build failed")


def soft_roce(full: bool) -> Tally:
    """The network's tests on real verbs, in a guest."""
    guest = "tools/with-soft-roce"
    if not run(guest, "--supported"):
        return Tally(skipped=1)
    # The guest would compile every module that it imports, slowly, and in each process.
    compileall.compile_dir("python/symtile", quiet=1)
    chosen = "*.SoftRoce*:" + ("*/rdma*" if full else "*/rdma:*.ASignalNeverPassesItsData/rdma*")
    tests = f"build/runtime/tests/symtile-runtime-tests --gtest_brief=1 --gtest_filter='{chosen}'"
    settings = ["SYMTILE_CACHE_DIR=build/soft-roce-cache", "PYTHONPATH=python:test/python"]
    scenarios = [sys.executable, "test/python/network/network_scenarios.py", *["--full"] * full]
    # A guest keeps one core busy.
    with ThreadPoolExecutor() as pool:
        native = pool.submit(suite, guest, "sh", "-c", f'{tests} --gtest_output="xml:$0"')
        return check_by_last_words(guest, "env", *settings, *scenarios) + native.result()


def only_on(target: str) -> tuple[str, ...]:
    """The options with which pytest takes every test that can run there."""
    return "-m", "", f"--target={target}", f"-k={target}"


def gpu_steps() -> dict[str, Step]:
    """Refuses at once if they could not run."""
    probe = (
        "import torch, symtile.launch as l; print(l.default_target(), torch.cuda.is_available())"
    )
    target, has_torch = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    if target.startswith("cpu"):
        sys.exit("--gpu found no GPU; `.venv/bin/symtile doctor` says why")
    if has_torch != "True":
        sys.exit(f"the PyTorch in .venv cannot use {target}; install its build for that GPU there")
    # One process at a time, since kernels that wait need the GPU to themselves.
    return {
        f"pytest on {target}": partial(pytest, "-n0", *only_on(target)),
        "benchmarks": partial(check, "symtile", "bench", "--plot", "build/plots"),
    }


def steps(command: str, full: bool) -> dict[str, Step]:
    if command == "format":
        return {
            "clang-format": partial(check, "clang-format-22", "-i", *cpp_sources()),
            "imports": partial(check, "ruff", "check", "--quiet", "--select=I", "--fix"),
            "ruff format": partial(check, "ruff", "format"),
        }
    linters: dict[str, Step] = {
        "clang-format": partial(check, "clang-format-22", "--dry-run", "-Werror", *cpp_sources()),
        "ruff format": partial(check, "ruff", "format", "--diff"),
        "ruff": partial(check, "ruff", "check"),
        "mypy": partial(check, "mypy"),
        "clang-tidy": partial(check, sys.executable, "tools/tidy.py"),
    }
    if command == "lint":
        return linters
    tests: dict[str, Step] = {
        "lit": partial(suite, "lit", "-sv", "build/test/lit", "--xunit-xml-output"),
        "GoogleTest": partial(ctest, "build"),
        "pytest": pytest,
        "Soft-RoCE": partial(soft_roce, full),
        "ASan and UBSan": partial(sanitized, "asan", "address,undefined"),
    }
    slow: dict[str, Step] = {
        "TSan": partial(sanitized, "tsan", "thread"),
        "thorough tests": partial(pytest, "-m", "thorough"),
        "pytest on cpu:gfx1201": partial(pytest, "--target=cpu:gfx1201", "-k", "cpu:gfx1201"),
        "dot on the other GPUs": partial(pytest, *OTHER_CORES, "test/python/language/test_dot.py"),
        "the newest Triton": partial(pytest, "--triton=newest", "-m", "", "-k", "newest"),
        "SHMEM on gfx950": partial(pytest, "--target=cpu:gfx950", "-k=gfx950", "test/python/shmem"),
        "packages": partial(pytest, "-n0", "--timeout=3600", "test/packages"),
    }
    return linters | tests | (slow if full else {})


def run_steps(chosen: dict[str, Step]) -> Tally:
    total = Tally()
    rows, causes = [], []
    for name, step in chosen.items():
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        tally = step()
        total += tally
        status = "FAILED" if tally.failures else "ok"
        rows.append(f"{status:<7}{name:<23}{time.monotonic() - start:5.0f} s  ({tally})")
        causes += [" ".join(f"{name}: {cause}".split())[:FAILURE_WIDTH] for cause in tally.failures]
    print("", *rows, "", *causes[:MOST_FAILURES_NAMED], total, sep="\n")
    return total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["test", "lint", "format"])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    os.chdir(ROOT)

    on_gpu = gpu_steps() if arguments.gpu else {}
    total = run_steps(steps(arguments.command, arguments.full) | on_gpu)
    return 1 if total.failures else 0


if __name__ == "__main__":
    sys.exit(main())
