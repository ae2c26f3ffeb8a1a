"""Fixtures for tests of the host runtime."""

import textwrap
from pathlib import Path

import programs
import pytest


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        targets = metafunc.config.getoption("--target") or ["cpu"]
        devices = dict.fromkeys(target.partition(":")[0] for target in targets)
        metafunc.parametrize("device", list(devices), indirect=True)


@pytest.fixture
def device(request, monkeypatch):
    """Like `target`, for tests to which all the `cpu` targets are alike."""
    monkeypatch.setenv("SYMTILE_TARGET", request.param)
    return request.param


@pytest.fixture
def script(tmp_path):
    """Writes a program, which may `say` a line in one piece, and import the tests' modules."""

    def write(body):
        path = tmp_path / "program.py"
        path.write_text(
            "import os, sys, time, symtile as st\n"
            f"sys.path += {[str(each) for each in Path(__file__).parents[:2]]!r}\n"
            "def say(*words): os.write(1, (' '.join(map(str, words)) + '\\n').encode())\n"
            + textwrap.dedent(body)
        )
        return str(path)

    return write


@pytest.fixture
def namespaces():
    """Two machines that only a cable connects."""
    if not programs.may_make_machines():
        pytest.skip("this user may not make network namespaces")
    with programs.two_machines() as machines:
        yield machines


@pytest.fixture
def machines(request):
    """Those if they are allowed, or else this one twice."""
    if programs.may_make_machines():
        return request.getfixturevalue("namespaces")
    return [programs.Machine("127.0.0.1")] * 2


@pytest.fixture
def cpu(monkeypatch):
    """For tests that need host arrays, or closures in processes."""
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")


@pytest.fixture(params=[False, True], ids=["processes", "threads"])
def threads(request, device):
    if device != "cpu" and not request.param:
        pytest.skip("closures run on a GPU only as threads")
    return request.param
