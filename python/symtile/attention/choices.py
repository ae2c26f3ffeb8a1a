"""The tilings of a call, from the tuning data or else from the tables in plan.py."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from symtile import _runtime
from symtile.attention.plan import Tiling, Tilings, tilings_for
from symtile.attention.problem import Problem
from symtile.tunables.tunable import Configuration, Tunable

# Below this many scores a second launch costs more than computing delta again.
MOST_FUSED_SCORES = 1 << 22
# More than these fill any GPU alike.
MOST_HEADS, LONGEST = 32, 16384
SPLIT: Configuration = {"split": True}

_SHAPES = [
    {
        "dtype": "bfloat16",
        "dim": dim,
        "causal": causal,
        "heads": MOST_HEADS,
        "queries": n,
        "keys": n,
    }
    for n, dim, causal in itertools.product((4096, 1024, LONGEST), (128, 64), (True, False))
]


def usual_tilings(dtype: str, dim: int, **_: Any) -> Tilings:
    return tilings_for(_runtime.current_target(), np.dtype(dtype).itemsize, dim)


def usual_for(problem: Problem) -> Tilings:
    return usual_tilings(problem.q.dtype, problem.q.shape[3])


def _usual(part: str, **shape: Any) -> Configuration:
    if part == "fused" and shape["heads"] * shape["queries"] * shape["keys"] > MOST_FUSED_SCORES:
        return SPLIT
    tiling: Tiling = getattr(usual_tilings(**shape), part)
    return tiling._asdict()


def candidates(target: str, part: str, usual: Tilings) -> list[Configuration]:
    warps, stages = ((4,), (2,)) if target == "cpu" else ((4, 8), (2, 3))
    streamed = (32, 64, 128) if part == "forward" else (16, 32, 64)
    found = [
        Tiling(*each)._asdict()
        for each in itertools.product((64, 128), streamed, warps, stages)
        # Each wave has its own 16 rows.
        if each[0] >= 16 * each[2]
    ]
    own: Tiling = getattr(usual, part)
    return [own._asdict(), *found] + [SPLIT] * (part == "fused")


def _candidates(part: str, **shape: Any) -> list[Configuration]:
    return candidates(_runtime.current_target(), part, usual_tilings(**shape))


def _trial(part: str, *args: Any, **shape: Any) -> tuple[Callable[[Configuration], Any], Any]:
    from symtile.attention.trials import trial

    return trial(part, **shape)


# The choice between the fused and the split kernels comes last, once those have been tuned.
TUNABLES = FORWARD, QUERIES, KEYS, FUSED = [
    Tunable(
        f"attention.{part}",
        default=functools.partial(_usual, part),
        configs=functools.partial(_candidates, part),
        trial=functools.partial(_trial, part),
        shapes=_SHAPES,
        exact=["dim"],
        tolerance=0.05,
    )
    for part in Tilings._fields
]


def shape_of(problem: Problem, least: Callable[[Any, Any], Any] = min) -> dict[str, Any]:
    return {
        "dtype": problem.q.dtype,
        "dim": problem.q.shape[3],
        "causal": bool(problem.causal),
        "heads": least(problem.batches * problem.q.shape[1], MOST_HEADS),
        "queries": least(problem.longest(0), LONGEST),
        "keys": least(problem.longest(1), LONGEST),
    }


def _choose(tunable: Tunable, problem: Problem) -> Configuration:
    """The trials have no bias and no dropout, which take registers and shared memory."""
    choose = tunable.default if problem.bias or problem.dropout else tunable.choose
    return choose(**shape_of(problem))


def forward_choice(problem: Problem) -> Tiling:
    return Tiling(**_choose(FORWARD, problem))


def backward_choice(problem: Problem) -> tuple[bool, Tilings]:
    """Whether to use the fused kernel, and the tilings."""
    tilings, fused = usual_for(problem), _choose(FUSED, problem)
    if fused != SPLIT:
        return True, tilings._replace(fused=Tiling(**fused))
    queries, keys = (Tiling(**_choose(each, problem)) for each in (QUERIES, KEYS))
    return False, tilings._replace(queries=queries, keys=keys)
