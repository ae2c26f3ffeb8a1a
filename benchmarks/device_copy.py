"""The ceiling for moving bytes on a GPU: the fastest copy that others can make."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import functools

import torch
import triton
import triton.language as tl

from symtile.benchmarks.report import verify
from symtile.benchmarks.timing import Step, time_streams

# Several times any GPU's last cache.
ROTATION_BYTES = 1 << 30


@triton.jit
def _copy(source, destination, words, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(destination + at, tl.load(source + at, mask=at < words), mask=at < words)


def rounds_for(nbytes: int) -> int:
    """Enough that the time between the streams' starts does not count."""
    return min(400, max(16, (32 << 30) // max(nbytes, 1)))


@functools.cache
def copy_seconds(nbytes: int) -> float:
    """For the driver's copy or a copy kernel, whichever is faster, reading `nbytes`."""
    words = -(-nbytes // 64) * 16
    sets = min(64, -(-ROTATION_BYTES // (8 * words)))
    sources = torch.randint(1 << 30, (sets, words), dtype=torch.int32, device="cuda")
    copies = torch.empty_like(sources)

    def driver(at: int) -> None:
        copies[at % sets].copy_(sources[at % sets])

    def kernel(block: int, warps: int, at: int) -> None:
        grid = (triton.cdiv(words, block),)
        _copy[grid](sources[at % sets], copies[at % sets], words, block, num_warps=warps)

    shapes = (512, 4), (1024, 4), (2048, 8), (4096, 8), (8192, 8)
    steps: list[Step] = [driver, *(functools.partial(kernel, *shape) for shape in shapes)]
    times = []
    for step in steps:
        copies.zero_()
        times.append(time_streams([step], rounds_for(2 * nbytes)))
        verify(torch.equal(copies[0], sources[0]), "the baseline copy")
    return min(times)
