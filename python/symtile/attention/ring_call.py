"""The host's side of `ring_attention`."""

import functools
from typing import Any

import numpy as np

from symtile.arithmetic import cdiv
from symtile.attention import ring
from symtile.attention.choices import forward_choice, usual_for
from symtile.attention.launches import launch_tuned, new_results
from symtile.attention.plan import Tiling, pieces_of
from symtile.attention.problem import Options, Problem, problem_of
from symtile.attention.starts import Start, Starts
from symtile.calls.arrays import refuse_gradient
from symtile.calls.operands import MAX_SIDE
from symtile.errors import UsageError
from symtile.fused.workspace import Call, check_world, workspace_of
from symtile.world import World

_LAYOUTS = "contiguous", "striped"
# Heads are taken so many at a time that their keys and values fill this share of the heap.
_HEAP_SHARE = 8
_MOST_BYTES = 1 << 30


def _registers(problem: Problem, tiling: Tiling) -> int | None:
    """Three blocks of the plain kernel share a Hopper core at narrow heads, and so should these."""
    narrow = problem.q.shape[3] * np.dtype(problem.q.dtype).itemsize <= 128
    return 168 if narrow and tiling.warps == 4 and tiling.kept <= 64 else None


def run_ring(world: World, problem: Problem, striped: bool) -> tuple[Any, Any]:
    tuned, usual = forward_choice(problem), usual_for(problem).forward
    q, k, v, causal, scale, *_ = problem
    (batches, shared, keys, dim), (_, heads, queries, _) = k.shape, q.shape
    padded, pitch = cdiv(keys, ring.PADDING) * ring.PADDING, sum(pieces_of(dim)[-1])
    part_rows = cdiv(padded, ring.PARTS * ring.PADDING) * ring.PADDING
    layout = padded, pitch, cdiv(padded, max(part_rows, 1)), part_rows
    head_elements = world.size * padded * pitch
    room = min(world.heap_bytes // _HEAP_SHARE, _MOST_BYTES) // (2 * np.dtype(k.dtype).itemsize)
    launches = max(cdiv(batches * shared, max(room // max(head_elements, 1), 1)), 1)
    at_once, group = cdiv(batches * shared, launches), heads // shared
    tiles = batches * heads * cdiv(queries, min(tuned.kept, usual.kept))
    if world.size * padded > MAX_SIDE or tiles > MAX_SIDE:
        raise UsageError(f"ring_attention takes at most {MAX_SIDE} keys, and tiles of queries")

    form = 4 * dim + bool(causal) + (bool(causal) and striped)
    call, space = (
        Call.of("ring_attention", k.dtype, batches * shared, keys, form),
        workspace_of(world),
    )
    size, signals = at_once * head_elements, at_once * world.size * ring.PARTS
    data, arrived = space.reserve(world, call, k.dtype, 2 * size, signals)
    buffers = data[:size], data[size:]
    starts, (out, lse) = Starts(problem), new_results(problem)
    arrays = (*map(starts.array, (q, k, v)), scale), starts.array(out), (lse, starts.row_strides())
    gathered = tuple((each, (size // pitch, pitch), (pitch, 1)) for each in buffers)
    state = gathered, buffers, layout, arrived, space.control, call, world.size, striped

    def starts_for(first: int, tiling: Tiling) -> list[Start]:
        options = starts.options(tiling) | {"maxnreg": _registers(problem, tiling)}
        count = max(min(at_once, batches * shared - first), 0)
        sizes = first, count, heads, group, queries, keys
        # Even with no work, peers expect a block.
        work = max(count * max(group * cdiv(queries, tiling.kept), layout[2]), 1)
        return [Start(ring.ring, work, (*arrays, sizes, *state), options, True)]

    for first in range(0, launches * at_once or 1, at_once or 1):
        launch_tuned(functools.partial(starts_for, first), tuned, usual)
    return out.array, lse


def ring_attention(
    world: World,
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    return_lse: bool = False,
    *,
    layout: str = "contiguous",
) -> Any:
    """Attention of this rank's queries to every rank's keys and values.

    Of n ranks, rank r holds the r-th n-th of the sequence, or if it is "striped" every n-th row.
    """
    if not isinstance(world, World):
        raise UsageError(f"the first argument must be a world, not a {type(world).__name__}")
    check_world(world)
    if layout not in _LAYOUTS:
        raise UsageError(f"layout must be {' or '.join(map(repr, _LAYOUTS))}, not {layout!r}")
    refuse_gradient(q=q, k=k, v=v)
    problem = problem_of(q, k, v, None, Options(causal, scale, 0, None))
    if problem.causal and problem.scores[2] != problem.scores[3]:
        raise UsageError(
            "causal ring_attention needs as many queries as keys, "
            f"not {problem.scores[2]} and {problem.scores[3]}"
        )
    results = run_ring(world, problem, layout == "striped")
    return results if return_lse else results[0]
