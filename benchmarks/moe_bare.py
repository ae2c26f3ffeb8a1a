"""The data movement of dispatch and combine, in Triton, with the routes given and no signals."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import functools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from symtile.benchmarks.report import verify
from symtile.benchmarks.timing import time_streams

# The columns of a token that a block moves, and its warps.
_SHAPES = (512, 2), (1024, 4), (2048, 4), (2048, 8), (8192, 8), (8192, 16)


@triton.jit
def _move(
    tokens,
    inboxes,
    places,
    HIDDEN: tl.constexpr,
    RANKS: tl.constexpr,
    SUMS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    steps: tl.constexpr = (HIDDEN + BLOCK - 1) // BLOCK
    token = (tl.program_id(0) // steps).to(tl.int64)
    at = tl.program_id(0) % steps * BLOCK + tl.arange(0, BLOCK)
    own = tokens + token * HIDDEN + at
    row = tl.zeros((BLOCK,), tl.float32) if SUMS else tl.load(own, at < HIDDEN)
    for rank in tl.static_range(RANKS):
        place = tl.load(places + token * RANKS + rank).to(tl.int64)
        theirs, mask = inboxes + place * HIDDEN + at, (place >= 0) & (at < HIDDEN)
        if SUMS:
            row += tl.load(theirs, mask, 0.0).to(tl.float32)
        else:
            tl.store(theirs, row, mask)
    if SUMS:
        tl.store(own, row, at < HIDDEN)


def bare_seconds(x: Tensor, goes: Tensor, rounds: int) -> dict[str, float]:
    """`x` is [sets, ranks, tokens, hidden]. One launch serves all ranks, in its fastest shape."""
    x, goes = x.flatten(1, 2), goes.flatten(0, 1)
    (sets, tokens, hidden), ranks = x.shape, goes.shape[1]
    places = goes.T.flatten().cumsum(0).view(ranks, tokens).T - 1
    places = torch.where(goes, places, -1).int().contiguous()
    inboxes, outs = x.new_empty((sets, int(goes.sum()), hidden)), torch.empty_like(x)
    received = x[0, goes.T.nonzero()[:, 1]]
    summed = (x[0].float() * goes.sum(1, keepdim=True)).to(x.dtype)

    def step(own: Any, block: int, warps: int, at: int) -> None:
        arguments = own[at % sets], inboxes[at % sets], places, hidden, ranks, own is outs, block
        _move[(tokens * triton.cdiv(hidden, block),)](*arguments, num_warps=warps)

    def seconds(own: Tensor, written: Tensor, wanted: Tensor, shape: tuple[int, int]) -> float:
        written.zero_()
        found = time_streams([functools.partial(step, own, *shape)], rounds)
        verify(torch.equal(written[0], wanted), "the bare movement")
        return found

    return {
        "dispatch": min(seconds(x, inboxes, received, shape) for shape in _SHAPES),
        "combine": min(seconds(outs, outs, summed, shape) for shape in _SHAPES),
    }
