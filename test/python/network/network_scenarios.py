"""What every network must pass. As a program it runs them on RDMA, without pytest's slow start."""

import importlib
import io
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial

import ml_dtypes
import numpy as np
from moe.moe_reference import combined, expert, random_batches
from sidelines import meeting

import symtile as st
import symtile.language as sl
from symtile import supervision
from symtile.doctor import pair

BULK = 300_001
MOE = 64, 8, 2
PATIENCE = 600


@st.jit(do_not_specialize=["turn"])
def visit(source, inbox, ready, words, total, out, turn, N: sl.constexpr):
    """Every kind of access to the rank on the right, and adds to one word of rank 0."""
    right, left = (sl.rank() + 1) % sl.world_size(), (sl.rank() - 1) % sl.world_size()
    at = sl.arange(0, 2)
    sl.put_bytes(inbox, source, 4 * N, right)
    sl.signal(ready, turn, right)
    sl.put(words + at, (turn.to(sl.uint64) << 32) + sl.rank().to(sl.uint64), right, word=16)
    for _ in range(50):
        sl.signal(total, 1, 0, op="add")
    sl.wait(ready, turn, source=left)
    sl.store(out, sl.load(inbox + N - 1))
    sl.store(out + 1, sl.get(source + N - 1, right))
    sl.store(out + 2 + at, sl.poll(words + at, turn, word=16, source=left).to(sl.int32))
    sl.store(out + 4, sl.atomic_add(total + 1, 1, peer=0).to(sl.int32))


def visitor(world):
    """A function that takes one turn, and the arrays that it fills."""
    source = world.array(np.arange(BULK, dtype=np.int32) * (world.rank + 1))
    inbox = world.zeros(BULK, "int32", cached=True)
    ready, words, total = (world.zeros(2, "uint64") for _ in range(3))
    out = st.empty(5, "int32")
    arrays = source, inbox, ready, words, total, out
    visit.prepare(*arrays, 1, BULK)
    world.barrier()
    return lambda turn: visit[1](*arrays, turn, BULK), inbox, total, out


def visit_once(world):
    take_turn, inbox, total, out = visitor(world)
    take_turn(1)
    world.barrier()
    return inbox.numpy(), total.numpy().tolist(), out.numpy().tolist()


def check_accesses(ranks, **options):
    results = st.spawn(visit_once, ranks, **options)
    for rank, (inbox, _, out) in enumerate(results):
        left, right = (rank - 1) % ranks, (rank + 1) % ranks
        assert np.array_equal(inbox, np.arange(BULK) * (left + 1))
        assert out[:4] == [(BULK - 1) * (left + 1), (BULK - 1) * (right + 1), left, left]
    assert results[0][1] == [50 * ranks, ranks]
    assert sorted(out[4] for *_, out in results) == list(range(ranks))


def round_trip(exchange, rank, batch):
    got = exchange.dispatch(*map(st.to_device, batch))
    answer = expert(rank, got.tokens.numpy()[: got.count.numpy().item()])
    return exchange.combine(st.to_device(answer), got).numpy()


def exchange_rounds(world, rounds):
    exchange = st.moe.Exchange(world, *MOE, 9, "float32")
    return [round_trip(exchange, world.rank, batches[world.rank]) for batches in rounds]


def check_moe(**options):
    rounds = [random_batches(seed, [6, 9, 3, 7], *MOE, "float32") for seed in range(2)]
    results = st.spawn(exchange_rounds, 4, args=(rounds,), **options)
    for turn, batches in enumerate(rounds):
        for outs, total in zip(results, combined(batches, MOE[1]), strict=True):
            assert outs[turn].tobytes() == total.tobytes()


def check_a_held_rank(**options):
    """Rank 0 goes straight on to combine, while rank 1 has yet to read what it was sent.

    The exchange has the doctor's sizes, so that one compilation serves both.
    """

    def main(world):
        exchange = st.moe.Exchange(world, pair._HIDDEN, 4, pair._TOP_K, pair._TOKENS, "bfloat16")
        x = np.full((1, pair._HIDDEN), 1 + world.rank, ml_dtypes.bfloat16)
        ids = np.array([[(3, 0)[world.rank], -1]], np.int32)
        got = exchange.dispatch(*map(st.to_device, (x, ids, np.ones((1, 2), np.float32))))
        time.sleep(world.rank)
        count = got.count.numpy().item()
        tokens, experts = got.tokens.numpy()[:count], got.ids.numpy()[:count, 0]
        out = exchange.combine(st.to_device((tokens * 10).astype(x.dtype)), got).numpy()
        return set(tokens.flat), experts.tolist(), set(out.flat)

    assert st.spawn(main, 2, **options) == [({2}, [0], {10}), ({1}, [3], {20})]


def failure_of(call):
    try:
        call()
    except st.PeerError as error:
        return str(error)
    raise AssertionError("nothing failed")


def check_a_rank_that_left(timeout):
    batches = random_batches(0, [6] * 4, *MOE, "float32")

    def main(world):
        exchange = st.moe.Exchange(world, *MOE, 9, "float32")
        if world.rank == 3:
            return None
        message = failure_of(lambda: round_trip(exchange, world.rank, batches[world.rank]))
        world.close()
        return message

    for message in st.spawn(main, 4, nodes=4, timeout=timeout)[:3]:
        assert "rank 3" in message, message
        assert "dispatch" in message, message


def check_a_lost_rank(number, timeout):
    """Rank 1 gets a signal amid traffic. The others then use the network again."""
    meet = meeting()

    def main(world):
        take_turn, *_ = visitor(world)
        meet(world)
        if world.rank == 1:
            os.kill(os.getpid(), number)
        message = failure_of(lambda: (take_turn(1), world.synchronize()))
        return message, visit_once(world.shrink())[1]

    first, _, last = st.spawn(main, 3, nodes=3, timeout=timeout)
    assert "rank 1" in first[0], first
    assert "rank 1" in last[0], last
    assert first[1] == [100, 2]


def together(*calls):
    """Runs each in a fork of this process, which hands on what it has imported and compiled."""
    context = multiprocessing.get_context("fork")
    causes = context.SimpleQueue()

    def run(call):
        try:
            call()
        except Exception as error:
            causes.put(repr(error)[:500])
            raise

    forks = [context.Process(target=run, args=(call,)) for call in calls]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
    codes = [fork.exitcode for fork in forks]
    assert not any(codes), f"exit codes {codes}" if causes.empty() else causes.get()


def check_a_cut_cable(timeout):
    """Only in the Soft-RoCE guest. The ranks' own link, on loopback, stays up."""

    def main(rank):
        os.environ["SYMTILE_NICS"] = f"rxe{rank}"
        with st.init(rank=rank, size=2, job="cable", proxy=True, timeout=timeout) as world:
            take_turn, *_ = visitor(world)
            take_turn(1)
            world.barrier()
            if rank == 1:
                subprocess.run(["ip", "link", "set", "sw1", "down"], check=True)
            world.barrier()
            message = failure_of(lambda: (take_turn(2), world.synchronize()))
        assert any(f"link to rank {1 - each} over rxe{each}" in message for each in (0, 1)), message

    together(partial(main, 0), partial(main, 1))


def check_the_doctor():
    from symtile.cli import main

    sys.argv = ["symtile", "doctor", "--pair", "--network", "--json", "--timeout", str(PATIENCE)]
    with redirect_stdout(io.StringIO()) as output:
        try:
            main()
        except SystemExit as end:
            assert not end.code, output.getvalue()
    report = json.loads(output.getvalue())
    (link,) = report["pair"]["links"]
    assert (report["healthy"], report["transport"], link["path"]) == (True, "rdma", "network")
    assert link["transfer_transport"] == "rdma"
    assert link["latency_seconds"] > 0 and link["bytes_per_second"] > 0
    assert report["pair"]["moe"]["matches_numpy"]


def timed(check, **options):
    start = time.monotonic()
    try:
        check(**options)
    except Exception as error:
        raise AssertionError(f"{check.__name__} {options}: {error!r}") from error
    print(f"passed {check.__name__} {options} in {time.monotonic() - start:.0f} s", flush=True)


def run_on_rdma(full):
    """Compiling takes most of the time here. Threads do it once for all ranks, so they go first."""
    os.environ["SYMTILE_NETWORK"] = "verbs"
    supervision.STUCK_SECONDS = 0.1
    threads = {"threads": True, "timeout": PATIENCE}
    # Once, before the forks.
    importlib.import_module("symtile._compiler")

    def on_both_devices():
        timed(check_accesses, ranks=2, proxy=True, **threads)
        timed(check_accesses, ranks=4, nodes=2, timeout=PATIENCE)
        timed(check_a_lost_rank, number=signal.SIGKILL, timeout=PATIENCE)
        timed(check_a_lost_rank, number=signal.SIGSTOP, timeout=15)
        if full:
            timed(check_moe, proxy=2, **threads)
            timed(check_moe, nodes=2, timeout=PATIENCE)
            timed(check_a_rank_that_left, timeout=15)
        timed(check_a_cut_cable, timeout=15)

    def on_the_device_that_keeps_its_cable():
        os.environ["SYMTILE_NICS"] = "rxe0"
        timed(check_a_held_rank, proxy=True, **threads)
        if full:
            timed(check_the_doctor)

    together(on_both_devices, on_the_device_that_keeps_its_cable)


if __name__ == "__main__":
    run_on_rdma(full="--full" in sys.argv)
