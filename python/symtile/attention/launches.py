"""Launching the kernels for a checked problem."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from symtile.attention.choices import backward_choice, forward_choice, usual_for
from symtile.attention.plan import Tiling, Tilings
from symtile.attention.problem import Problem, by_head
from symtile.attention.starts import Saved, Start, Starts
from symtile.calls.arrays import empty_like
from symtile.calls.operands import MAX_SIDE, Operand, operand
from symtile.errors import CompileError, UsageError

T = TypeVar("T", Tiling, Tilings)

# Tuned kernels that did not compile, so that only the first call tries.
_refused: set[Hashable] = set()


def launch(start: Start) -> None:
    kernel, blocks, arguments, options, persistent = start
    if blocks > MAX_SIDE:
        raise UsageError(f"attention has {blocks} tiles here, and the limit is {MAX_SIDE}")
    if persistent and blocks:
        blocks = min(blocks, kernel.prepare(*arguments, **options))
    kernel[blocks](*arguments, **options)


def _identity(start: Start) -> Hashable:
    return start.kernel, start.kernel._launcher.specialize(start.arguments, start.options)


def _try_launch(start: Start) -> bool:
    if _refused and _identity(start) in _refused:
        return False
    try:
        launch(start)
    except CompileError:
        _refused.add(_identity(start))
        return False
    return True


def launch_tuned(starts_for: Callable[[T], list[Start]], tuned: T, usual: T) -> None:
    """A call may need more shared memory than the trial that chose `tuned`, as a ring's does."""
    for at, start in enumerate(starts_for(tuned)):
        if tuned == usual:
            launch(start)
        elif not _try_launch(start):
            launch(starts_for(usual)[at])


def _like(problem: Problem, array: Operand) -> Operand:
    result = empty_like(array.array, tuple(array.array.shape), array.dtype)
    return by_head("the result", result, bool(problem.packings))


def new_results(problem: Problem) -> tuple[Operand, Any]:
    """Room for the output and the log-sum-exp."""
    out = _like(problem, problem.q)
    return out, empty_like(out.array, problem.scores[bool(problem.packings) : 3], "float32")


def run_forward(problem: Problem, tiling: Tiling | None = None) -> tuple[Any, Any]:
    out, lse = new_results(problem)
    launch_tuned(
        lambda each: [Starts(problem).forward(out, lse, each)],
        tiling or forward_choice(problem),
        tiling or usual_for(problem).forward,
    )
    return out.array, lse


def run_backward(
    problem: Problem,
    results: tuple[Any, Any],
    gradients: tuple[Any, Any],
    d_bias: Any = None,
    fuse: bool | None = None,
    tilings: Tilings | None = None,
) -> tuple[Any, ...]:
    """The gradients of q, k and v, from the forward results and theirs.

    That of the log-sum-exp is contiguous, or None. `d_bias` starts as zeros, one for each score.
    """
    packed, lse = bool(problem.packings), results[1]
    out, d_out = by_head("out", results[0], packed), by_head("the gradient", gradients[0], packed)
    is_fused, chosen = backward_choice(problem)
    is_fused = is_fused if fuse is None else fuse
    delta = None if is_fused else empty_like(lse, tuple(lse.shape), "float32")
    saved = Saved(out, d_out, lse, gradients[1], delta)
    wanted = [_like(problem, each) for each in (problem.q, problem.k, problem.v)]
    scores = None if d_bias is None else operand("d_bias", d_bias, 4)
    launch_tuned(
        lambda each: Starts(problem).backward(saved, wanted, scores, each),
        tilings or chosen,
        tilings or usual_for(problem),
    )
    return tuple(each.array for each in wanted)
