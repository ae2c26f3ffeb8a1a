"""The plain matrix product in float32 on one core, beside NumPy's BLAS on one thread."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from symtile.benchmarks.report import Row, verify
from symtile.fused.products import matmul

_ROUNDS = 15
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def _probe(side: int) -> tuple[float, float, bool]:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    outs = np.full((2, side, side), np.nan, np.float32)
    times: tuple[list[float], ...] = [], []
    products: tuple[Callable[..., object], ...] = matmul, np.matmul
    for _ in range(_ROUNDS + 1):
        for product, out, kept in zip(products, outs, times, strict=True):
            start = time.perf_counter()
            product(a, b, out)
            kept.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(each[1:]) for each in times)
    return ours, theirs, np.allclose(outs, a.astype(np.float64) @ b, atol=1e-3)


def measure(quick: bool) -> Iterator[Row]:
    """In a new process, since a BLAS settles its threads when it is loaded."""
    side = 128 if quick else 1024
    command = [sys.executable, "-P", "-m", __name__, str(side)]
    output = subprocess.check_output(command, env=os.environ | _ONE_THREAD)
    ours, theirs, correct = json.loads(output)
    verify(correct, "the product")
    yield Row(f"fp32 GEMM {side}x{side}x{side}, one core", ours, "NumPy", theirs, 0.3)


if __name__ == "__main__":
    print(json.dumps(_probe(int(sys.argv[1]))))
