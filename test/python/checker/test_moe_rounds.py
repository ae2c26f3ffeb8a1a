"""Programs that corrupt other libraries' exchanges: clean, and caught without what guards them."""

import contextlib
import re

import mutation
import numpy as np
import pytest

import symtile as st
import symtile.language as sl


def one_token(value, expert):
    arrays = np.full((1, 8), value, "float32"), np.int32([[expert]]), np.float32([[1]])
    return [st.to_device(each) for each in arrays]


@st.jit
def scale(tokens, factor):
    at = tokens + sl.arange(0, 8)
    sl.store(at, sl.load(at) * factor)


def a_dispatch_behind_a_slow_combine(world):
    exchange, outs = st.moe.Exchange(world, 8, 2, 1, 1, "float32"), []
    for turn in range(4):
        got = exchange.dispatch(*one_token(10 * turn + world.rank, 1 - world.rank))
        outs.append(exchange.combine(got.tokens, got))
    assert [out.numpy().tolist() for out in outs] == [[[10 * i + world.rank] * 8] for i in range(4)]


def a_combine_beside_a_slow_receiver(world):
    exchange = st.moe.Exchange(world, 8, 4, 1, 1, "float32")
    got = exchange.dispatch(*one_token(1 + world.rank, (3, 0)[world.rank]))
    scale[1](got.tokens, 10)
    assert exchange.combine(got.tokens, got).numpy().tolist() == [[10 + 10 * world.rank] * 8]


def two_dispatches_before_a_combine(world):
    exchanges = [st.moe.Exchange(world, 8, 2, 1, 1, "float32") for _ in range(2)]
    gots = [each.dispatch(*one_token(1 + i, 1 - world.rank)) for i, each in enumerate(exchanges)]
    with pytest.raises(st.UsageError, match="has not been combined"):
        exchanges[0].dispatch(*one_token(3, 1 - world.rank))
    outs = [each.combine(got.tokens, got) for each, got in zip(exchanges, gots, strict=True)]
    assert [out.numpy().tolist() for out in outs] == [[[1] * 8], [[2] * 8]]


# The calls that hold one rank back for the other.
GUARDS = {
    a_dispatch_behind_a_slow_combine: [
        "poll in hear from read_counts only for itself",
        "wait in wait_for_ranks from close_combine removed",
    ],
    a_combine_beside_a_slow_receiver: ["poll in hear from open_combine only for itself"],
}


@pytest.mark.parametrize("program", [*GUARDS, two_dispatches_before_a_combine])
def test_it_is_clean(checked, program):
    for seed in None, 1, 2:
        checked(program, 2, seed=seed)


@pytest.mark.parametrize("program", GUARDS)
def test_it_is_caught_without_its_guards(report, program):
    mutants = {str(each): each for each in mutation.find_mutants() if each.file.startswith("moe/")}
    with contextlib.ExitStack() as stack:
        for guard in GUARDS[program]:
            stack.enter_context(mutation.applied(mutants[guard]))
        text = report(program, 2)
    assert re.match(r"rank \d (reads|writes) .* while rank \d may still be", text)
