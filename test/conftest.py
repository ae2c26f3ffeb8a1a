"""Options and fixtures for every Python test."""

import os
import shutil
import tempfile

import pytest

DEFAULT_TARGETS = ["cpu", "cpu:gfx942", "cpu:sm_90"]


def pytest_addoption(parser):
    group = parser.getgroup("symtile")
    group.addoption(
        "--target",
        action="append",
        metavar="TARGET",
        help=f"run kernel tests on TARGET; repeatable (default: {', '.join(DEFAULT_TARGETS)})",
    )
    group.addoption(
        "--wait-timeout",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="deadline of the waits that tests expect to succeed (default: 30)",
    )


def pytest_configure(config):
    # Workers start later and inherit the variable, so they share the controller's cache.
    if hasattr(config, "workerinput"):
        return
    cache = tempfile.mkdtemp(prefix="symtile-test-cache-")
    os.environ["SYMTILE_CACHE_DIR"] = cache
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def pytest_generate_tests(metafunc):
    if "target" not in metafunc.fixturenames:
        return
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0]
        if "target" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return
    targets = metafunc.config.getoption("--target") or DEFAULT_TARGETS
    metafunc.parametrize("target", targets, indirect=True)


@pytest.fixture
def target(request, monkeypatch):
    """Each target in turn, made the default for this test and the ranks that it starts."""
    monkeypatch.setenv("SYMTILE_TARGET", request.param)
    return request.param


@pytest.fixture(params=[False, True], ids=["mapped", "proxy"])
def proxy(request):
    """Whether peers are reached through the command ring and not through a mapping."""
    return request.param


@pytest.fixture
def timeout(request):
    """Seconds that a wait which should succeed may take."""
    return request.config.getoption("--wait-timeout")
