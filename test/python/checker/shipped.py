"""A workload for each of symtile's libraries. A new library adds one, and joins both tests.

Each checks its results, reuses its buffers with no help from the hosts, and gives the ranks uneven
work, so that every wait and signal has something to protect.
"""

import dataclasses

import numpy as np
from collectives_reference import Case, check_norm, check_uneven, run_cases, small_workspace
from fused_reference import SMALL, assert_same, expected, integers, operands, product
from layer_workloads import layer_forward
from moe_modes import BULK, LOW_LATENCY, NODES, PLAIN, SHARED, decoded, valid
from moe_reference import random_batches
from ring_reference import RingCase, run_ring_cases

import symtile as st
import symtile.language as sl
from symtile import demo, fused
from symtile.attention import dropout_mask
from symtile.attention.launches import run_backward, run_forward
from symtile.attention.problem import Options, problem_of
from symtile.calls import epochs
from symtile.collectives import engine, launches
from symtile.doctor import pair
from symtile.fused.products import matmul
from symtile.moe.arguments import Payload
from symtile.moe.routing import destinations


def _moe(name, mode, formats):
    """A round for each of `formats`, which says how it differs from `mode`."""

    def workload(world):
        hidden, experts, top_k, most = 40, 2 * world.size, 2, 70
        # The checker maps every peer, but judges by the rules for any.
        world._settings = dataclasses.replace(world._settings, mapped_group=mode.mapped)
        exchange = mode.exchange(world, hidden, experts, top_k, most, "float32")
        checks = []
        for turn, how in enumerate(formats):
            counts = [(most, 0, 9)[(rank + turn) % 3] for rank in range(world.size)]
            batches = random_batches(turn, counts, hidden, experts, top_k, "float32")
            inputs = [st.to_device(each) for each in batches[world.rank]]
            out = _moe_round(exchange, inputs, mode, how)
            goes = destinations(batches[world.rank][1], experts, world.size)
            wanted = goes.sum(1, keepdims=True) * batches[world.rank][0]
            checks.append((out, wanted, 0.15 if how == "fp8" else 1e-6))
        for out, wanted, tolerance in checks:
            np.testing.assert_allclose(out.numpy(), wanted, tolerance, tolerance / 100)

    workload.__name__ = name
    return workload


def _moe_round(exchange, inputs, mode, how):
    if how == "traced":
        inbox = exchange._inbox(Payload("float32", exchange.hidden))
        copies = [st.empty(each.shape, each.dtype) for each in inbox]
        out = st.empty(inputs[0].shape, "float32")
        exchange._dispatch_into(inputs, copies, None)
        exchange._combine_into(copies[:1], [out], (0, 0))
        return out
    mode = mode._replace(split=how == "split", quantize=how == "fp8")
    got = mode.dispatch(exchange, *inputs)
    if how == "fp8":
        exchange.loads(got)
        rows = np.where(valid(got, "ids") // 2 == exchange.world.rank, 0, -1)
        # Each token is answered once, for the first of its choices here.
        rows = np.where((rows == 0) & (np.cumsum(rows + 1, 1) == 1), np.c_[: len(rows)], -1)
        y, rows = st.to_device(decoded(got)), st.to_device(rows.astype(np.int32))
        return mode.combine(exchange, y, got, rows=rows)
    # In place, so that the next dispatch overwrites what peers read.
    out = mode.combine(exchange, got.tokens, got)
    if how == "erased":
        erase[1](got.tokens, got.tokens.size)
    return out


@st.jit
def erase(data, n):
    for start in range(0, n, 256):
        at = start + sl.arange(0, 256)
        sl.store(data + at, 0, mask=at < n)


def _products(function):
    def workload(world):
        # The first is the largest, so that no later one stops to grow the workspace.
        cases = [
            (operands(world.size, *shape, seed=at), SMALL._replace(carry=carry))
            for at, (shape, carry) in enumerate(
                [((43, 150, 133), 2), ((43, 150, 133), 0), ((3, 5, 7), 2), ((37, 21, 50), 2)]
            )
        ]
        pairs = [[st.to_device(each) for each in case[world.rank]] for case, _ in cases]
        outs = [
            getattr(fused, function)(world, *both, tiling=tiling)
            for both, (_, tiling) in zip(pairs, cases, strict=True)
        ]
        for out, (case, _) in zip(outs, cases, strict=True):
            assert_same([out.numpy()], [expected(function, case)[world.rank]])

    workload.__name__ = function
    return workload


def grouped_matmul(world):
    a, b = integers(0, (40, 21)), integers(1, (3, 21, 19))
    counts = st.to_device(np.array([17, 0, 23], np.int32))
    out = fused.grouped_matmul(st.to_device(a), st.to_device(b), counts, tiling=SMALL)
    wanted = np.concatenate([product(a[:17], b[0]), product(a[17:], b[2])])
    np.testing.assert_array_equal(out.numpy(), wanted)
    plain = matmul(st.to_device(a), st.to_device(b[0]), tiling=SMALL)
    np.testing.assert_array_equal(plain.numpy(), product(a, b[0]))


def ring_attention(world):
    cases = [
        RingCase(140, 20, 3, 1),
        RingCase(20, 20, 3, 1, idle=0),
        RingCase(40, 20, 2, 2, True),
        RingCase(9, 5, 2, 1, True, "striped"),
    ]
    run_ring_cases(world, cases)


@st.jit
def pass_rank(inbox):
    sl.put(inbox, sl.rank(), (sl.rank() + 1) % sl.world_size())


def barrier_on_stream(world):
    inbox = world.zeros(1, "int32")
    pass_rank[1](inbox)
    epochs.barrier_on_stream[1](num_warps=1)
    assert inbox.numpy() == (world.rank - 1) % world.size


def timed_round(world):
    from symtile.workbench.timing import start_together

    start_together[1]()


def doctor(world):
    source, inbox = world.full(64, 7, "uint8"), world.empty(64, "uint8")
    word = world.zeros(1, "uint64")
    for peer in range(1, world.size):
        trips = 3 if world.rank in (0, peer) else 0
        pair.bounce[1](word, 3 * peer, trips, 0 if world.rank else peer, num_warps=1)
        for _ in range(2 if world.rank == 0 else 0):
            pair.pour[2](source, inbox, peer, 32)
        world.barrier()
    assert world.rank == 0 or (inbox.numpy() == 7).all()


def staged_collectives(world):
    """One kernel, which goes through the inboxes whenever the ranks' arrays are not alike."""
    small_workspace(world)
    alike = Case("all_reduce", (2503,), algorithm="two_shot", memory="symmetric", in_place=True)
    shifted = alike._replace(memory="shifted")
    run_cases(world, [alike, shifted, shifted._replace(shape=(301,)), alike, alike])


def flagged_collectives(world):
    case = Case("all_reduce", (77,), algorithm="flag_in_data", in_place=True)
    run_cases(world, [case, case._replace(shape=(5,)), case, case])


def paced_copies(world):
    """Puts stand in for the copy engine, which the checker cannot follow; greetings are far."""
    space, inbox = small_workspace(world), world.zeros((2, 1), "int32")
    space.near, x = False, launches.Operand.of("x", inbox)
    plan = launches._plan(space, launches.Request("all_gather", "none", 0, None), x, 1, False)
    for _ in range(3):
        engine.begin_copies[1](space.collective_number, space.control, (0,) * 5, plan)
        for step in range(2):
            pass_rank[1](inbox[step])
            engine.pace_copies[1](space.control, step + 1, plan)
            erase[1](inbox[step], 1)


def other_collectives(world):
    small_workspace(world)
    cases = [Case(each, (301,)) for each in ("all_gather", "reduce_scatter", "broadcast")]
    run_cases(world, [*cases, Case("all_to_all", (301,), memory="symmetric")])
    counts = np.arange(world.size**2).reshape(world.size, -1) % 5 * 20
    for check in check_uneven(world, counts), check_norm(world, (5, 72)):
        check()


def attention(world):
    rng = np.random.default_rng(world.rank)
    q, k, v, d_out = (rng.standard_normal((1, 2, n, 16), np.float32) for n in (37, 70, 70, 37))
    keeps = dropout_mask((1, 2, 37, 70), 0.5, 1).numpy()
    scores = np.tril(np.exp(q @ k.swapaxes(2, 3) / 4), 70 - 37)
    weights = 2 * keeps * scores / scores.sum(3, keepdims=True)

    problem = problem_of(*map(st.to_device, (q, k, v)), None, Options("bottom_right", None, 0.5, 1))
    results = run_forward(problem)
    np.testing.assert_allclose(results[0].numpy(), weights @ v, atol=1e-4)
    for fuse in False, True:
        *_, d_v = run_backward(problem, results, (st.to_device(d_out), None), fuse=fuse)
        np.testing.assert_allclose(d_v.numpy(), weights.swapaxes(2, 3) @ d_out, atol=1e-4)


def demo_layer(world):
    ids = np.random.default_rng(0).integers(0, 2 * world.size, (world.size, 5, 2), np.int32)
    error, _ = demo.run_rank(world, demo.Layer(40, 2 * world.size, "float32", list(ids)))
    assert error <= 1


# Each with the files whose waits and signals it is to protect.
WORKLOADS = {
    _moe("moe", PLAIN, ["erased", "whole", "split", "fp8", "traced"]): ["moe/signals.py"],
    _moe("moe_in_bulk", BULK, ["erased", "whole", "split", "fp8"]): ["moe/signals.py"],
    _moe("moe_on_one_gpu", SHARED, ["erased", "whole", "split", "fp8"]): [],
    _moe("moe_by_mail", LOW_LATENCY, ["erased", "split", "split", "fp8"]): ["moe/signals.py"],
    _moe("moe_across_nodes", NODES, ["erased", "split", "whole"]): ["moe/signals.py"],
    _products("all_gather_matmul"): ["fused/gather.py", "fused/greeting.py", "calls/epochs.py"],
    _products("matmul_reduce_scatter"): ["fused/reduce.py"],
    _products("matmul_all_reduce"): ["fused/reduce.py"],
    paced_copies: ["collectives/greeting.py"],
    flagged_collectives: ["collectives/flagged.py", "collectives/greeting.py"],
    staged_collectives: ["collectives/greeting.py"],
    layer_forward: ["moe/layer_kernels.py"],
    other_collectives: [],
    attention: [],
    demo_layer: [],
    ring_attention: ["attention/ring.py"],
    grouped_matmul: [],
    timed_round: ["workbench/timing.py"],
    doctor: ["doctor/pair.py"],
    barrier_on_stream: ["calls/epochs.py"],
}
