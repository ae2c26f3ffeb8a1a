"""Options and fixtures for every Python test."""

import os
import random
import re
import shutil
import tempfile
from collections import defaultdict

import pytest
import triton_releases

DEFAULT_TARGETS = ["cpu", "cpu:gfx942", "cpu:sm_90"]
# Each case of these compiles large kernels, so only a few of each test run by default.
SAMPLED = re.compile(
    r"/(attention|collectives|communication|frameworks|fused|moe|shmem|stock_triton)/|/test_\w+_isa.py"
)
SAMPLE = 3
OVER_TCP = ["communication", "moe", "runtime"]


def pytest_addoption(parser):
    group = parser.getgroup("symtile")
    group.addoption(
        "--target",
        action="append",
        metavar="TARGET",
        help=f"run kernel tests on TARGET; repeatable (default: {', '.join(DEFAULT_TARGETS)})",
    )
    group.addoption(
        "--triton",
        action="append",
        metavar="RELEASE",
        help="compile with this release of Triton, such as 3.4 or newest; repeatable "
        f"(default: {', '.join(triton_releases.DEFAULT_RELEASES)})",
    )
    group.addoption(
        "--programs",
        default="8",
        metavar="[FIRST:]END",
        help="the seeds of the random programs (default: 8)",
    )
    group.addoption(
        "--wait-timeout",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="deadline of the waits that tests expect to succeed (default: 30)",
    )


def pytest_configure(config):
    os.environ["SYMTILE_TUNING"] = ""
    # Workers start later and inherit the variable, so they share the controller's cache.
    if hasattr(config, "workerinput"):
        return
    cache = tempfile.mkdtemp(prefix="symtile-test-cache-")
    os.environ["SYMTILE_CACHE_DIR"] = cache
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def pytest_generate_tests(metafunc):
    if "triton_release" in metafunc.fixturenames:
        releases = metafunc.config.getoption("--triton") or triton_releases.DEFAULT_RELEASES
        metafunc.parametrize("triton_release", releases, scope="session")
    # As parameters they are in a test's name, by which `./dev test --gpu` chooses it.
    asked = metafunc.config.getoption("--target") or []
    absent = pytest.param("cpu", marks=pytest.mark.skip(reason="needs a GPU, named by --target"))
    values = {
        "target": asked or DEFAULT_TARGETS,
        "one_target": asked[:1] or ["cpu"],
        "gpu": [each for each in asked if not each.startswith("cpu")] or [absent],
    }
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0]
        for name in names.replace(",", " ").split() if isinstance(names, str) else names:
            values.pop(name, None)
    for name, targets in values.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, targets, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def adds_nothing(item):
        """The network does not see a kernel's layouts, nor what compiled it."""
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        return chosen.get("proxy") == "tcp" and (
            ":" in chosen.get("target", "") or item.path.parent.name not in OVER_TCP
        )

    items[:] = [item for item in items if not adds_nothing(item)]
    if config.getoption("--target"):
        return
    cases = defaultdict(list)
    for item in items:
        if SAMPLED.search(f"/{item.nodeid}") and not item.get_closest_marker("thorough"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for name, alike in cases.items():
        for item in beyond_the_sample(name, alike):
            item.add_marker(pytest.mark.thorough)


def beyond_the_sample(name, cases):
    """What is left after taking those that show most values of their parameters."""

    def values(case):
        chosen = case.callspec.params if hasattr(case, "callspec") else {}
        return {(parameter, id(value)) for parameter, value in chosen.items()}

    left, seen = random.Random(name).sample(cases, len(cases)), set()
    for _ in range(min(SAMPLE, len(cases))):
        best = max(left, key=lambda case: len(values(case) - seen))
        seen |= values(best)
        left.remove(best)
    return left


def as_default(request, monkeypatch):
    """Makes a target the default for this test and the ranks that it starts."""
    monkeypatch.setenv("SYMTILE_TARGET", request.param)
    return request.param


@pytest.fixture
def target(request, monkeypatch):
    """Each target in turn."""
    return as_default(request, monkeypatch)


@pytest.fixture
def one_target(request, monkeypatch):
    """The first target that was asked for, else `cpu`: for what does not depend on layouts."""
    return as_default(request, monkeypatch)


@pytest.fixture
def gpu(request, monkeypatch):
    """Each GPU that was asked for."""
    return as_default(request, monkeypatch)


@pytest.fixture(params=["mapped", "proxy", "tcp"])
def proxy(request, monkeypatch):
    """Whether peers are reached through the command ring and not through a mapping."""
    if request.param == "tcp":
        monkeypatch.setenv("SYMTILE_NETWORK", "tcp")
    return request.param != "mapped"


@pytest.fixture
def timeout(request):
    """Seconds that a wait which should succeed may take."""
    return request.config.getoption("--wait-timeout")


@pytest.fixture(scope="session")
def triton_environment(tmp_path_factory):
    """Gives the environment for a subprocess that imports a release of Triton, such as "3.4"."""
    cache = tmp_path_factory.mktemp("triton-cache")
    return lambda release: triton_releases.environment_of(release, cache)
