"""Times the same two kernels under the compiler named on the command line, and prints JSON."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import importlib
import json
import statistics
import sys
import time

import torch

compiler = importlib.import_module(sys.argv[1])
tl = importlib.import_module(f"{sys.argv[1]}.language")


@compiler.jit
def add(x, y, out, n, BLOCK: tl.constexpr):  # type: ignore[name-defined]
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


@compiler.jit
def softmax(x, out, n, BLOCK: tl.constexpr):  # type: ignore[name-defined]
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, mask=at < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * n + at, powers / tl.sum(powers, 0), mask=at < n)


def main() -> None:
    x, y, out = torch.randn((3, 4, 1024), device="cuda")
    torch.cuda.synchronize()
    times = {}

    start = time.perf_counter()
    add[(4,)](x, y, out, 4096, BLOCK=1024)
    torch.cuda.synchronize()
    times["cold compile, first kernel"] = time.perf_counter() - start
    torch.testing.assert_close(out, x + y)

    start = time.perf_counter()
    softmax[(4,)](x, out, 1024, BLOCK=1024)
    torch.cuda.synchronize()
    times["cold compile, next kernel"] = time.perf_counter() - start
    torch.testing.assert_close(out, x.softmax(1))

    # Few enough at a time that the stream's queue never fills.
    batches = []
    for _ in range(40):
        start = time.perf_counter()
        for _ in range(250):
            add[(4,)](x, y, out, 4096, BLOCK=1024)
        batches.append((time.perf_counter() - start) / 250)
        torch.cuda.synchronize()
    times["launch from Python"] = statistics.median(batches)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
