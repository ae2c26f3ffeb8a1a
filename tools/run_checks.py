"""The steps of `./dev test`, `./dev lint` and `./dev format`, once the project is built.

Every step runs even if an earlier one failed, and the last line adds up all of them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
JOBS = len(os.sched_getaffinity(0))
COMPILERS = ["-DCMAKE_C_COMPILER=clang-22", "-DCMAKE_CXX_COMPILER=clang++-22"]
GOOGLE_TESTS = ["symtile-runtime-tests", "symtile-device-tests"]

OTHER_CORES = [f"--target=cpu:{gpu}" for gpu in ("gfx90a", "gfx950", "gfx1100")]

Tally = Counter[str]
Step = Callable[[], Tally]


def run(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0
    except FileNotFoundError:
        print(f"{command[0]} is not installed", flush=True)
        return False


def verdict(passed: bool) -> Tally:
    return Counter(["passed" if passed else "failed"])


def check(*command: str) -> Tally:
    """Counts a whole command as one test."""
    return verdict(run(*command))


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def suite(*command: str) -> Tally:
    """Runs a test runner, whose last word is the option that asks it for a JUnit report."""
    tally: Tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        succeeded = run(*command, report)
        if report.exists() and report.stat().st_size:
            tally.update(map(outcome, ElementTree.parse(report).iter("testcase")))
    # A runner that crashes or finds no test must not look like a pass.
    if not tally["failed"] and not (succeeded and tally["passed"]):
        tally["failed"] = 1
    return tally


def cpp_sources() -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.h"]
    listed = subprocess.check_output(command, text=True).splitlines()
    return [name for name in listed if Path(name).exists()]


def ctest(build: str) -> Tally:
    # CMake silently drops the tests of a folder that it enters before enable_testing().
    listing = subprocess.run(["ctest", "--test-dir", build, "-N", "-V"], capture_output=True)
    if missing := [name for name in GOOGLE_TESTS if name.encode() not in listing.stdout]:
        print(f"ctest does not know {' or '.join(missing)}", flush=True)
        return verdict(False)
    options = ["--timeout", "300", "--no-tests=error", "--output-on-failure"]
    return suite("ctest", "--test-dir", build, f"-j{JOBS}", *options, "--output-junit")


def pytest(*options: str) -> Tally:
    return suite("pytest", "-q", f"-n{min(JOBS, 8)}", "--durations=10", *options, "--junitxml")


def sanitized(name: str, sanitizers: str) -> Tally:
    build = f"build-{name}"
    flags = f"-O1 -g1 -fno-omit-frame-pointer -fsanitize={sanitizers} -fno-sanitize-recover=all"
    options = [
        *COMPILERS,
        "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
        f"-DCMAKE_CXX_FLAGS={flags}",
        f"-DPython_EXECUTABLE={sys.executable}",
        "-DSYMTILE_COMPILER=OFF",
        # Nothing instrumented may land in the package that Python imports.
        f"-DSYMTILE_PACKAGE_DIR={ROOT / build / 'package'}",
    ]
    built = run("cmake", "-B", build, "-GNinja", "--log-level=WARNING", *options) and run(
        "ninja", "-C", build, f"-j{JOBS}", *GOOGLE_TESTS
    )
    return ctest(build) if built else verdict(False)


def wheel() -> Tally:
    """Builds a wheel and runs the demo from it, with nothing of the checkout in sight."""
    with tempfile.TemporaryDirectory() as folder:
        build = ["pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", folder]
        settings = ["build-dir=build-wheel", "cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache"]
        scripts = Path(folder, "venv/bin")
        shape = ["--ranks", "2", "--tokens", "16", "--hidden", "256"]
        return verdict(
            run(*build, *(f"--config-settings={setting}" for setting in settings), ".")
            and run(sys.executable, "-m", "venv", scripts.parent)
            and run(scripts / "pip", "install", "-q", *Path(folder).glob("*.whl"))
            and run("env", "-C", folder, "-u", "PYTHONPATH", scripts / "symtile", "demo", *shape)
        )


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
        "ASan and UBSan": partial(sanitized, "asan", "address,undefined"),
    }
    slow: dict[str, Step] = {
        "TSan": partial(sanitized, "tsan", "thread"),
        "pytest on cpu:gfx1201": partial(pytest, "--target=cpu:gfx1201", "-k", "cpu:gfx1201"),
        "dot on the other GPUs": partial(pytest, *OTHER_CORES, "test/python/language/test_dot.py"),
        "wheel": wheel,
    }
    return linters | tests | (slow if full else {})


def describe(tally: Tally) -> str:
    return ", ".join(f"{tally[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["test", "lint", "format"])
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    os.chdir(ROOT)

    total: Tally = Counter()
    rows = []
    for name, step in steps(arguments.command, arguments.full).items():
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        tally = step()
        total += tally
        status = "FAILED" if tally["failed"] else "ok"
        rows.append(f"{status:<7}{name:<23}{time.monotonic() - start:5.0f} s  ({describe(tally)})")
    print("", *rows, "", describe(total), sep="\n")
    return int(total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
