"""Loops of dots whose operands come from peers, fetched ahead where the memory model allows."""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl

SIDE = 64
TILE = SIDE * SIDE
STEPS = 5


def small(seed, *shape):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float16")


@st.jit
def square():
    return sl.arange(0, SIDE)[:, None] * SIDE + sl.arange(0, SIDE)[None, :]


@st.jit
def tile_of(tiles, step, WINDOWS: sl.constexpr):
    if WINDOWS:
        whole = sl.make_tensor_descriptor(tiles, (STEPS * SIDE, SIDE), (SIDE, 1), (SIDE, SIDE))
        return whole.load([step * SIDE, 0])
    return sl.load(tiles + step * TILE + square())


@st.jit
def send(tiles, inbox, ready, step):
    sl.put(inbox + step * TILE + square(), sl.load(tiles + step * TILE + square()), 0)
    sl.signal(ready + step, 1, 0)


@st.jit
def multiply_arrivals(inbox, ready, b, out, steps, WINDOWS: sl.constexpr, EVERY: sl.constexpr):
    total = sl.zeros((SIDE, SIDE), sl.float32)
    for step in range(steps):
        if EVERY == 1 or step % EVERY == 0:
            sl.wait(ready + min(step + EVERY, steps) - 1, 1)
        total = sl.dot(tile_of(inbox, step, WINDOWS), tile_of(b, step, WINDOWS), total)
    sl.store(out + square(), total)


@pytest.mark.parametrize(("windows", "every", "steps"), [(False, 1, 5), (True, 2, 5), (True, 1, 1)])
def test_no_tile_is_read_before_its_signal(target, proxy, timeout, windows, every, steps):
    """The sender is slow, and never signals the steps that the loop does not reach."""
    a, b = small(0, STEPS, SIDE, SIDE), small(1, STEPS, SIDE, SIDE)

    def main(world):
        inbox, ready = world.full(a.shape, np.nan, "float16"), world.zeros(STEPS, "uint64")
        out, mine = st.empty((SIDE, SIDE), "float32"), st.to_device(a if world.rank else b)
        arguments = inbox, ready, mine, out, steps, windows, every
        multiply_arrivals.prepare(*arguments, num_stages=3)
        for step in range(steps):
            send.prepare(mine, inbox, ready, step)
        world.barrier()
        if world.rank == 0:
            multiply_arrivals[1](*arguments, num_stages=3)
        for step in range(steps * world.rank):
            time.sleep(0.03)
            send[1](mine, inbox, ready, step)
        world.barrier()
        return out.numpy()

    out = st.spawn(main, 2, proxy=proxy, timeout=timeout, threads=True)[0]
    assert_array_equal(out, (a.astype("float32") @ b)[:steps].sum(0))


def test_a_wait_that_runs_ahead_still_times_out_by_name(target):
    def main(world):
        inbox, ready = world.zeros(STEPS * TILE, "float16"), world.zeros(STEPS, "uint64")
        ready[:3].copy_from(np.ones(3, "uint64"))
        out = st.to_device(np.full(TILE, 7, "float32"))
        multiply_arrivals[1](inbox, ready, inbox, out, STEPS, True, 1, num_stages=3)
        world.synchronize()

    with pytest.raises(st.PeerError, match=r"ready\[3\], which is 0, to reach 1"):
        st.spawn(main, 1, timeout=0.5, threads=True)


@st.jit
def ring(inbox, ready, b: sl.const, out, steps):
    """Each step multiplies what the left neighbour's step before has made."""
    right = (sl.rank() + 1) % sl.world_size()
    for step in range(steps):
        sl.wait(ready, step)
        product = sl.dot(tile_of(inbox, step, False), tile_of(b, step, False))
        sl.put(inbox + (step + 1) * TILE + square(), product, right)
        sl.signal(ready, step + 1, right)
    sl.wait(ready, steps)
    sl.store(out + square(), tile_of(inbox, steps, False))


def shuffles(rank):
    rng = np.random.default_rng(rank)
    return np.array([np.eye(SIDE)[rng.permutation(SIDE)] for _ in range(STEPS)], "float16")


def test_a_ring_in_which_each_step_needs_the_peers_last(target, proxy, timeout):
    ranks = 3

    def main(world):
        first = np.full((STEPS + 1, SIDE, SIDE), np.nan, "float16")
        first[0] = small(world.rank, SIDE, SIDE)
        inbox, ready = world.array(first), world.zeros(1, "uint64")
        out = st.empty((SIDE, SIDE), "float16")
        ring[1](inbox, ready, st.to_device(shuffles(world.rank)), out, STEPS, num_stages=3)
        return out.numpy()

    held = [small(rank, SIDE, SIDE) for rank in range(ranks)]
    for step in range(STEPS):
        held = [held[rank - 1] @ shuffles((rank - 1) % ranks)[step] for rank in range(ranks)]
    assert_array_equal(st.spawn(main, ranks, proxy=proxy, timeout=timeout), held)


def pipelined(kernel, gpu, *constants):
    arrays = st.pointer("float16", True), st.pointer("uint64", True), st.pointer("float16")
    compiled = kernel.compile(
        *arrays, st.pointer("float16"), STEPS, *constants, target=gpu, num_stages=3
    )
    return dict(compiled.passes)["symtile-pipeline-loops"], compiled.remarks


@pytest.mark.parametrize("gpu", ["gfx950", "sm_90"])
@pytest.mark.parametrize("every", [1, 2])
def test_a_wait_costs_no_depth(gpu, every):
    module, remarks = pipelined(multiply_arrivals, gpu, False, every)
    assert module.count("symtile.buffer 3") == 2
    assert not remarks


@pytest.mark.parametrize("gpu", ["gfx950", "sm_90"])
def test_in_a_ring_only_the_unguarded_load_runs_ahead_and_a_remark_says_why(gpu):
    module, (remark,) = pipelined(ring, gpu)
    assert module.count("symtile.buffer 3") == 1
    assert "test_pipelined_waits.py:" in remark
    assert "this load is not pipelined: it has to stay behind the wait at line" in remark
    assert "which has to stay behind the put at line" in remark


@st.jit
def consume(a, ready, b, taken, steps):
    for step in range(steps):
        sl.wait(ready, step + 1)
        sl.store(
            b + square(), sl.dot(tile_of(a, step, False), sl.full((SIDE, SIDE), 1, sl.float16))
        )
        sl.atomic_add(taken, 1)


def test_ordinary_memory_is_guarded_too_since_another_stream_may_fill_it():
    arrays = map(st.pointer, ("float16", "uint64", "float32", "uint64"))
    compiled = consume.compile(*arrays, STEPS, target="sm_90")
    assert "symtile.copy" not in dict(compiled.passes)["symtile-pipeline-loops"]
    assert "annotate that with sl.const" in compiled.remarks[0]
