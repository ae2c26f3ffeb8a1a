"""Ranks that share a GPU: those that wait must not starve a late one."""

import numpy as np
import pytest
from moe_modes import FP8, LOW_LATENCY, MAIL, PLAIN, modes

import symtile as st
import symtile.language as sl
from symtile import _runtime, collectives
from symtile.fused.products import matmul

RANKS = 8
# The first round loads the kernels.
DELAYS = 16, 100_000


@pytest.fixture(autouse=True)
def only_one(gpu):
    if _runtime.count_devices(gpu) > 1:
        pytest.skip("its ranks must share a GPU: set HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES")


@st.jit
def dawdle(word, steps):
    for _ in range(steps):
        sl.atomic_add(word, 1)


@st.jit
def await_or_release(flags, word, steps):
    if sl.rank() == 0:
        dawdle(word, steps)
        sl.signal(flags + sl.arange(0, 8), 1, 1)
    else:
        sl.wait(flags + sl.arange(0, 8), 1)


@st.jit
def wait_forever(flag):
    sl.wait(flag, 1)


def ones(*shape):
    return st.to_device(np.ones(shape, "bfloat16"))


def lateness(world):
    """Gives what holds rank 0 back, then runs blocks that each need a whole compute unit."""
    word, square, product = st.to_device(np.zeros(1, "int32")), ones(512, 512), ones(512, 512)

    def be_late(steps):
        dawdle[1](word, 16 if world.rank else steps, num_warps=1)
        matmul(square, square, product)

    return be_late


def on_ranks(main, timeout):
    return st.spawn(main, RANKS, threads=True, heap_bytes=512 << 20, timeout=timeout)


@modes([PLAIN, FP8, LOW_LATENCY, MAIL])
@pytest.mark.parametrize(("tokens", "hidden"), [(768, 7168), (256, 512)])
def test_dispatch_and_combine(timeout, mode, tokens, hidden):
    ids = np.tile(np.arange(RANKS, dtype=np.int32), (tokens, 1))

    def main(world):
        ex, be_late = mode.exchange(world, hidden, RANKS, RANKS, tokens), lateness(world)
        batch = ones(tokens, hidden), st.to_device(ids), st.to_device(ids.astype(np.float32))
        y = ones(RANKS * tokens, hidden)
        for steps in DELAYS:
            be_late(steps)
            got = mode.dispatch(ex, *batch)
            be_late(steps)
            out = mode.combine(ex, y, got).numpy()
        return np.unique(out).tolist()

    assert on_ranks(main, timeout) == [[RANKS]] * RANKS


@pytest.mark.parametrize("elements", [16 << 10, 1 << 20])
@pytest.mark.parametrize(("function", "value"), [("all_reduce", RANKS), ("all_gather", 1)])
def test_collectives(timeout, function, value, elements):
    def main(world):
        x, be_late = ones(elements), lateness(world)
        for steps in DELAYS:
            be_late(steps)
            out = getattr(collectives, function)(world, x).numpy()
        return np.unique(out).tolist()

    assert on_ranks(main, timeout) == [[value]] * RANKS


def test_hundreds_of_polling_waves_let_other_accesses_through(timeout):
    def main(world):
        arguments = world.zeros(8, "uint64"), st.to_device(np.zeros(1, "int32")), DELAYS[1]
        blocks = min(await_or_release.prepare(*arguments, num_warps=1), 1024)
        await_or_release[blocks if world.rank else 1](*arguments, num_warps=1)
        return arguments[1].numpy().item()

    assert st.spawn(main, 2, threads=True, heap_bytes=1 << 20, timeout=timeout) == [DELAYS[1], 0]


def test_a_timeout_says_what_sharing_can_cause():
    def main(world):
        wait_forever[1](world.zeros(1, "uint64"))
        world.synchronize()

    with pytest.raises(st.PeerError, match="These ranks share a GPU"):
        st.spawn(main, 2, threads=True, timeout=3, heap_bytes=1 << 20)
