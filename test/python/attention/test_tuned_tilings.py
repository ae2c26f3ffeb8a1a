"""A tuned tiling that a call has no room for gives way to the usual one."""

import numpy as np
import pytest
import torch
from attention_reference import reference
from ring_reference import RingCase, run_ring_cases

import symtile as st
from symtile.attention import attention, choices, launches, ring_attention
from symtile.attention.plan import Tiling, tilings_for
from symtile.attention.problem import Options, problem_of

# On gfx942 it takes all the shared memory with heads of 128, and too much with heads of 256.
LARGE = Tiling(128, 128)


@pytest.fixture(autouse=True)
def tuned(monkeypatch):
    monkeypatch.setenv("SYMTILE_TARGET", "cpu:gfx942")
    monkeypatch.setattr(launches, "_refused", set())
    for tunable in choices.FORWARD, choices.KEYS:
        monkeypatch.setattr(tunable, "choose", lambda **shape: LARGE._asdict())
    monkeypatch.setattr(choices.FUSED, "choose", lambda **shape: choices.SPLIT)


def tiling_of(start):
    return Tiling(*start.options["P"][:2], start.options["num_warps"], start.options["num_stages"])


def test_a_ring_needs_room_to_wait_that_plain_attention_does_not(monkeypatch):
    compiled = []

    def compile_instead(start):
        start.kernel.compile(*start.arguments, **start.options, target="gfx942")
        compiled.append(tiling_of(start))

    def main(world):
        x = st.empty((1, 2, 256, 128), "bfloat16")
        attention(x, x, x)
        ring_attention(world, x, x, x)

    monkeypatch.setattr(launches, "launch", compile_instead)
    st.spawn(main, 1, threads=True)
    assert compiled == [LARGE, tilings_for("gfx942", 2, 128).forward]


def test_results_are_right_and_the_refusal_is_remembered(monkeypatch):
    tried, launch = [], launches.launch
    monkeypatch.setattr(launches, "launch", lambda s: (tried.append(tiling_of(s)), launch(s)))
    torch.manual_seed(0)
    q, k, v, d_out = torch.randn(4, 1, 1, 20, 256, dtype=torch.float16)
    wide = [each.double().requires_grad_() for each in (q, k, v)]
    exact = reference(*wide)[0]
    right = exact, *torch.autograd.grad(exact, wide, d_out.double())
    for _ in range(2):
        arrays = [each.clone().requires_grad_() for each in (q, k, v)]
        out = attention(*arrays)
        for ours, theirs in zip(
            (out, *torch.autograd.grad(out, arrays, d_out)), right, strict=True
        ):
            torch.testing.assert_close(ours.double(), theirs, atol=5e-3, rtol=5e-3)
    forward, queries, keys, _ = tilings_for("gfx942", 2, 256)
    assert tried == [LARGE, forward, queries, LARGE, keys, forward, queries, keys]


def test_the_ranks_of_a_ring_may_end_up_with_different_tilings(monkeypatch, timeout):
    def main(world):
        tiling = Tiling(32, 16) if world.rank else LARGE
        monkeypatch.setattr(choices.FORWARD, "choose", lambda **shape: tiling._asdict())
        run_ring_cases(world, [RingCase(70, 256, 1, 1, True, dtype="float16")] * 2)
        return len(launches._refused)

    assert st.spawn(main, 2, threads=False, timeout=timeout) == [1, 0]


def test_a_trial_gets_the_tiling_that_it_names():
    x = st.to_device(np.zeros((1, 1, 20, 256), np.float16))
    with pytest.raises(st.CompileError, match="bytes of shared memory"):
        launches.run_forward(problem_of(x, x, x, None, Options(False, None, 0, None)), LARGE)
