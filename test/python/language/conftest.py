"""Runs a kernel on NumPy arrays, wherever the target keeps its memory."""

import numpy as np
import pytest

import symtile as st


@pytest.fixture
def run(target):
    """`run(kernel, *args, grid=1)` copies the arrays to the device, launches, and copies back."""

    def launch(kernel, *args, grid=1, **kwargs):
        copies = []

        def upload(value):
            if isinstance(value, tuple):
                return tuple(map(upload, value))
            if not isinstance(value, np.ndarray):
                return value
            copies.append((value, st.to_device(value)))
            return copies[-1][1]

        kernel[grid if isinstance(grid, tuple) else (grid,)](*upload(args), **kwargs)
        st.synchronize()
        for host, device in copies:
            host[...] = device.numpy()

    return launch


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def host_target(target):
    if not target.startswith("cpu"):
        pytest.skip("needs host memory that is mapped by hand")
    return target
