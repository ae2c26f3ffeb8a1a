"""Fixtures for tests of the host runtime."""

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
def cpu(monkeypatch):
    """For tests that need host arrays, or closures in processes."""
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")


@pytest.fixture(params=[False, True], ids=["processes", "threads"])
def threads(request, device):
    if device != "cpu" and not request.param:
        pytest.skip("closures run on a GPU only as threads")
    return request.param
