"""Accesses that nothing orders are found whatever the schedule, and ordered ones are not."""

import re
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl

N = 1024


@st.jit
def shift(source, inbox, ready, out, FAULT: sl.constexpr):
    at = sl.arange(0, N)
    right = (sl.rank() + 1) % sl.world_size()
    if FAULT == "early signal":
        sl.signal(ready, 1, right)  # too early
    sl.put(inbox + at, sl.load(source + at), right)
    if FAULT != "early signal":
        sl.signal(ready, 1, right)
    if FAULT == "wrong wait":
        sl.signal(ready + 1, 1, sl.rank())
        sl.wait(ready + 1, 1)
    elif FAULT != "no wait":
        sl.wait(ready, 1)
    sl.store(out + at, sl.load(inbox + at))


def run_shift(world, fault, late=None, make="empty"):
    source, out = world.full(N, world.rank, "int32"), st.empty(N, "int32")
    inbox, ready = getattr(world, make)(N, "int32"), world.zeros(2, "uint64")
    if world.rank == late:
        time.sleep(0.05)
    shift[1](source, inbox, ready, out, fault)
    return out.numpy()


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_a_right_program_gives_its_results(checked, target, ranks, threads):

    results = checked(run_shift, ranks, None, target=target, threads=threads)
    for rank, result in enumerate(results):
        assert_array_equal(result, (rank - 1) % ranks)


@pytest.mark.parametrize("make", ["empty", "zeros"])
@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("threads", [True, False])
def test_a_read_with_no_wait(report, line, threads, late, make):
    text = report(run_shift, 2, "no wait", late, make, threads=threads)
    load, put = line(shift, "sl.load(inbox"), line(shift, "sl.put(")
    launch = line(run_shift, "shift[1]")
    assert text in [
        f"rank {reader} reads inbox[0:1024] at {load} while rank {1 - reader} may still be "
        f"writing it at {put}; no signal orders them\n"
        f"  {load}: a load by block 0 of rank {reader}, in shift, launched at {launch}\n"
        f"  {put}: a put by block 0 of rank {1 - reader}, in shift, launched at {launch}"
        for reader in (0, 1)
    ]


@pytest.mark.parametrize("late", [0, 1])
def test_a_read_behind_the_wrong_wait(report, line, late):
    text = report(run_shift, 2, "wrong wait", late)
    assert "reads inbox[0:1024]" in text
    assert f"{line(shift, 'sl.wait(ready + 1')}: the last wait of block 0" in text


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_a_signal_before_its_data(report, line, seed):
    text = report(run_shift, 2, "early signal", seed=seed)
    assert f"the signal at {line(shift, '# too early')} comes too early" in text


@st.jit
def stream(inbox, words, out, rounds, LAG: sl.constexpr, SLOTS: sl.constexpr, ACK: sl.constexpr):
    at = sl.arange(0, 16)
    for step in range(1, rounds + 1):
        slot = inbox + step % SLOTS * 16
        if sl.rank() == 0:
            if ACK:
                sl.wait(words + 1, max(step - SLOTS, 0))
            sl.put(slot + at, step, 1)
            sl.signal(words, step, 1)
        else:
            sl.wait(words, step - LAG)
            sl.store(out + step * 16 + at, sl.load(slot + at))
            sl.signal(words + 1, step, 0)


def run_stream(world, rounds, lag, slots, ack):
    inbox, words = world.zeros((slots, 16), "int32"), world.zeros(2, "uint64")
    out = np.zeros((rounds + 1, 16), "int32")
    # The sender is far ahead, so that the schedule is as lucky as can be.
    time.sleep(0.05 * world.rank)
    stream[1](inbox, words, out, rounds, lag, slots, ack)
    return out[:, 0]


@pytest.mark.parametrize("seed", [None, 1])
def test_a_buffer_that_is_acknowledged_may_be_reused(checked, seed):
    assert_array_equal(checked(run_stream, 2, 300, 0, 2, True, seed=seed)[1], range(301))


def test_a_wait_for_too_small_a_value_though_the_right_one_has_come(report):
    assert "reads inbox[16:32]" in report(run_stream, 2, 7, 1, 8, False)


def test_a_buffer_that_is_overwritten_while_a_slower_peer_reads_it(report, line):
    text = report(run_stream, 2, 3, 0, 2, False)
    assert line(stream, "sl.put(") in text
    assert "inbox[16:32]" in text


@st.jit
def pass_on(inbox, ready, out, step):
    right = (sl.rank() + 1) % sl.world_size()
    sl.put(inbox, step, right)
    sl.signal(ready, step, right)
    sl.wait(ready, step)
    sl.store(out + step, sl.load(inbox))


def run_launches(world, between):
    inbox, ready, out = world.zeros(1, "int32"), world.zeros(1, "uint64"), st.empty(4, "int32")
    for step in 2, 3:
        pass_on[1](inbox, ready, out, step)
        between(world)
        time.sleep(0.02)
    return out.numpy()[2:].tolist()


def synchronize_and_gather(world):
    world.synchronize()
    world.all_gather_object(None)


@pytest.mark.parametrize("between", [st.World.barrier, synchronize_and_gather])
def test_the_hosts_order_launches(checked, between):
    assert checked(run_launches, 3, between) == [[2, 3]] * 3


@pytest.mark.parametrize("between", [st.World.synchronize, lambda w: w.all_gather_object(None)])
def test_a_buffer_that_the_next_launch_overwrites(report, line, between):
    text = report(run_launches, 3, between)
    assert f"at {line(pass_on, 'sl.put(')} while rank" in text
    assert f"may still be reading it at {line(pass_on, 'sl.load(')}" in text


@st.jit
def gather(table, PITCH: sl.constexpr):
    sl.put(table + sl.rank() * PITCH + sl.arange(0, 8), 1, 0)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
def test_two_writers_race_only_where_they_overlap(checked, report, dtype):
    def main(world, pitch):
        gather[1](world.empty(16, dtype), pitch)

    checked(main, 2, 8)
    assert "writes table[5:8]" in report(main, 2, 5)


@st.jit
def fill(out, PITCH: sl.constexpr):
    sl.store(out + (sl.program_id(1) * 3 + sl.program_id(0)) * PITCH + sl.arange(0, 4), 1)


def test_two_blocks_of_one_launch_race_on_a_local_array(checked, report):
    def main(world, pitch):
        fill[3, 2](np.zeros(24, "int32"), pitch)

    checked(main, 1, 4)
    text = report(main, 1, 3)
    assert "block 1 of rank 0 writes out[3] " in text
    assert "nothing orders their blocks" in text


@st.jit
def lend(source, inbox, ready, FAULT: sl.constexpr):
    right = (sl.rank() + 1) % sl.world_size()
    sl.put_bytes(inbox, source, 64, right, blocking=FAULT == "blocks")
    if FAULT == "quiet":
        sl.quiet()
    elif FAULT == "fence":
        sl.fence()
    elif FAULT == "answer":
        sl.signal(ready, 1, right)
        sl.wait(ready, 1)
        sl.signal(ready + 1, 1, right)
        sl.wait(ready + 1, 1)
    sl.store(source + sl.arange(0, 8), -1)


def run_lend(world, fault):
    source, inbox = world.full(16, world.rank, "int32"), world.empty(16, "int32")
    lend[1](source, inbox, world.zeros(2, "uint64"), fault)
    world.barrier()
    return inbox.numpy()


@pytest.mark.parametrize("protection", ["blocks", "quiet", "answer"])
def test_a_source_may_be_reused_once_its_put_has_finished(checked, protection):
    assert_array_equal(checked(run_lend, 2, protection), [[1] * 16, [0] * 16])


def test_a_put_that_does_not_block_also_works_unchecked(target, proxy, timeout):
    results = st.spawn(run_lend, 2, timeout=timeout, proxy=proxy, args=["quiet"])
    assert_array_equal(results, [[1] * 16, [0] * 16])


@pytest.mark.parametrize("fault", [None, "fence"])
def test_a_source_that_is_reused_too_soon(report, line, fault):
    text = report(run_lend, 2, fault)
    assert f"writes source[0:8] at {line(lend, 'sl.store(')}" in text
    assert f"sending it at {line(lend, 'sl.put_bytes(')}; the put has not finished" in text


@st.jit
def collect(table, count, out, WANTED: sl.constexpr):
    if sl.rank() > 0:
        sl.put(table + sl.rank(), sl.rank(), 0)
        sl.signal(count, 1, 0, op="add")
    else:
        sl.wait(count, WANTED)
        sl.store(out, sl.sum(sl.load(table + sl.arange(0, 4))))


def run_collect(world, wanted, late):
    table, count, out = world.zeros(4, "int32"), world.zeros(1, "uint64"), np.zeros(1, "int32")
    time.sleep(0.05 * (world.rank == late))
    collect[1](table, count, out, wanted)
    return out[0]


@pytest.mark.parametrize("late", [0, 3])
def test_a_wait_for_too_few_adds_though_all_have_come(checked, report, late):
    assert checked(run_collect, 4, 3, late)[0] == 6
    assert "rank 0 reads table[1:4]" in report(run_collect, 4, 2, late)


@st.jit
def either(data, words, out):
    if sl.rank() == 0:
        sl.store(data, 7)
        sl.signal(words, 1, 1 + sl.arange(0, 2))
    elif sl.rank() < 3:
        sl.wait(words, 1)
        sl.signal(words, 1, 3, op="add")
    else:
        sl.wait(words, 1)
        sl.store(out, sl.get(data, 0))


def test_a_wait_for_either_of_two_adds_learns_what_both_know(checked):
    def main(world):
        out = np.zeros(1, "int32")
        either[1](world.empty(1, "int32"), world.zeros(1, "uint64"), out)
        return out[0]

    assert checked(main, 4)[3] == 7


@st.jit
def announce(word, SAME: sl.constexpr):
    sl.signal(word, 1 if SAME else sl.rank() + 1, 0)


def test_two_signals_that_set_a_word_to_different_values(checked, report):
    def main(world, same):
        announce[1](world.zeros(1, "uint64"), same)

    checked(main, 2, True)
    assert "the word may end with either value" in report(main, 2, False)


@st.jit
def tally(total, lock, SEM: sl.constexpr):
    while sl.atomic_cas(lock, 0, 1, sem=SEM) == 1:
        pass
    sl.store(total, sl.load(total) + 1)
    sl.atomic_xchg(lock, 0, sem=SEM)


@pytest.mark.parametrize("seed", [None, 4])
def test_a_lock_orders_blocks_unless_it_is_relaxed(checked, report, seed):
    def main(world, sem):
        total = np.zeros(1, "int32")
        tally[200](total, np.zeros(1, "int32"), sem)
        return total[0]

    assert checked(main, 1, "acq_rel", seed=seed) == [200]
    assert "total[0]" in report(main, 1, "relaxed", seed=seed)


@st.jit
def scatter(inbox):
    sl.put(inbox + sl.arange(0, 4), 5, (sl.rank() + 1) % sl.world_size())


@pytest.mark.parametrize("writes", [False, True])
def test_the_host_races_with_a_peers_put(checked, report, line, writes):
    def main(world, waits):
        inbox = world.zeros(8, "int32")
        scatter[1](inbox)
        if waits:
            world.barrier()
        return inbox.copy_from(np.ones(8, "int32")) if writes else inbox.numpy()

    checked(main, 2, True)
    text = report(main, 2, False)
    assert "inbox[0:4]" in text
    assert f"{line(main, 'inbox.numpy()')}: a copy by the host of rank" in text


def test_a_race_is_reported_in_place_of_the_wrong_result_that_it_gives(report):
    def main(world):
        assert_array_equal(run_shift(world, "no wait", 1, "zeros"), 1 - world.rank)

    assert "may still be writing" in report(main, 2)


def test_an_error_of_the_program_is_still_raised(checked):
    def main(world):
        arrays = world.zeros(1, "int32"), world.zeros(1, "uint64"), st.empty(4, "int32")
        if world.rank == 1:
            raise KeyError("its own")
        pass_on[1](*arrays, 2)

    with pytest.raises(KeyError, match="its own"):
        checked(main, 2)


@st.jit
def slide(source, out):
    sl.store(out + sl.program_id(0), sl.load(source + sl.program_id(0)))


def test_two_arguments_that_overlap(checked, report):
    data = np.zeros(16, "int32")
    checked(lambda world: slide[8](data[:8], data[8:]), 1)
    checked(lambda world: slide[8](data, data), 1)
    assert "nothing orders their blocks" in report(lambda world: slide[8](data, data[1:]), 1)


@st.jit
def place(order, out):
    sl.store(out + sl.load(order + sl.program_id(0) * 256 + sl.arange(0, 256)), 1)


@pytest.mark.parametrize("seed", range(4))
def test_one_shared_element_among_scattered_ones(checked, report, seed):
    order = np.random.default_rng(seed).permutation(100_000)[:1024].astype("int32")
    checked(lambda world: place[4](order, np.zeros(100_000, "int8")), 1)
    order[900] = order[17]
    text = report(lambda world: place[4](order, np.zeros(100_000, "int8")), 1)
    assert f"block 3 of rank 0 writes out[{order[17]}] " in text


@st.jit
def unacknowledged(slot, ready, out):
    step = 1
    while step <= 4:
        if sl.rank() == 0:
            sl.fence()
            sl.put(slot, step, 1)
            sl.signal(ready, step, 1)
        else:
            sl.wait(ready, step)
            sl.store(out + step, sl.load(slot))
        step += 1


def test_a_load_in_a_while_loop_is_data_unless_it_ends_the_loop(report):
    def main(world):
        unacknowledged[1](world.zeros(1, "int32"), world.zeros(1, "uint64"), st.empty(5, "int32"))

    assert "slot[0]" in report(main, 2)


@st.jit
def crowd(table, count, out, wanted):
    if sl.rank() == 0:
        sl.put(table + sl.program_id(0), 1, 1)
        sl.signal(count, 1, 1, op="add")
    else:
        sl.wait(count, wanted)
        sl.store(out, sl.load(table))


def test_a_wait_for_too_few_of_many_adds(checked, report):
    def main(world, wanted):
        arrays = world.zeros(500, "int32"), world.zeros(1, "uint64"), st.empty(1, "int32")
        crowd[1 if world.rank else 500](*arrays, wanted)

    checked(main, 2, 500)
    assert "table[0]" in report(main, 2, 2)


@st.jit
def rivals(data, word, out):
    if sl.rank() == 0:
        sl.put(data, 1, 2)
    if sl.rank() < 2:
        sl.signal(word, 1, 2)
    else:
        sl.wait(word, 1)
        sl.store(out, sl.load(data))


def test_a_wait_that_another_ranks_signal_could_have_ended(report):
    def main(world):
        arrays = world.zeros(1, "int32"), world.zeros(1, "uint64"), st.empty(1, "int32")
        rivals.prepare(*arrays)
        world.barrier()
        time.sleep(0.1 * world.rank)
        rivals[1](*arrays)

    assert "data[0]" in report(main, 3)


@st.jit
def count_in(data, values, bins, out, SEM: sl.constexpr, THEN: sl.constexpr):
    """The last block, which starts last, follows the others only if it acquires from them."""
    block, blocks = sl.program_id(0), sl.num_programs(0) - 1
    if block < blocks:
        sl.store(data + block, block)
        for part in range(2):
            at = (2 * block + part) * 128 + sl.arange(0, 128)
            sl.atomic_add(bins + sl.load(values + at), 1, sem=SEM)
    elif THEN == "load":
        sl.store(out, sl.load(bins + 7))
    elif THEN == "store":
        sl.store(bins + 7, 0)
    else:
        sl.store(out, sl.atomic_add(bins + THEN, 0, sem="acquire"))
        sl.store(out + 1, sl.sum(sl.load(data + sl.arange(0, 128))))


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_atomics_of_a_histogram_race_and_release_as_any_do(checked, report, symmetric):
    # Every block adds to bin 0, and all but block 90 to bin 1.
    values = np.random.default_rng(0).integers(2, 200, (128, 256), np.int32)
    values[:, 0], values[:, 200], values[90, 200] = 0, 1, 0

    def main(world, sem, then):
        bins = world.zeros(200, "int32") if symmetric else np.zeros(200, "int32")
        out = np.zeros(2, "int32")
        count_in[129](np.zeros(128, "int32"), values, bins, out, sem, then)
        assert_array_equal(np.asarray(bins), np.bincount(values.ravel()))
        return out.tolist()

    assert checked(main, 1, "acq_rel", 0) == [[129, sum(range(128))]]
    assert "reads data[90] " in report(main, 1, "acq_rel", 1)
    assert "data[0:128]" in report(main, 1, "relaxed", 0)
    for then in "load", "store":
        text = report(main, 1, "acq_rel", then)
        assert "bins[7]" in text
        assert "may still be updating" in text


@st.jit
def write_words(words, HOW: sl.constexpr):
    if HOW == "one word":
        sl.put(words, 1 << 32, 1)
    elif HOW == "signal":
        sl.signal(words, 1 << 32, 1)
    else:
        sl.put(words + sl.arange(0, 2), 1 << 32, 1, word=8 if HOW == "flagged" else None)


@st.jit
def read_words(words, out, HOW: sl.constexpr):
    seen = sl.load(words + sl.arange(0, 2), volatile=HOW != "load")
    if HOW == "volatile load, then wait":
        sl.wait(words, 0)
    sl.store(out + sl.arange(0, 2), seen)


def in_turn(first, write, read):
    """Rank 0 writes and rank 1 reads, one after the other, by means that the checker cannot see."""
    done = threading.Event()

    def main(world):
        words = world.zeros(2, "int64")
        if world.rank != first:
            done.wait()
        try:
            read(words) if world.rank else write(words)
        finally:
            done.set()

    return main


@pytest.mark.parametrize("first", [0, 1], ids=["write first", "read first"])
@pytest.mark.parametrize("reads", ["load", "volatile load", "volatile load, then wait", "numpy"])
@pytest.mark.parametrize("writes", ["tile", "one word", "flagged", "signal"])
def test_it_does_not_matter_which_access_came_first(checked, report, writes, reads, first):
    def read(words):
        words.numpy() if reads == "numpy" else read_words[1](words, st.empty(2, "int64"), reads)

    main = in_turn(first, lambda words: write_words[1](words, writes), read)
    if writes == "signal" and reads != "load":
        assert checked(main, 2) == [None, None]
    else:
        assert re.match(r"rank \d \w+ words\[0.* while rank \d may still be", report(main, 2))


@st.jit
def insist(words):
    sl.require(sl.load(words + sl.arange(0, 2), volatile=True) != 0, "nothing has come")


@pytest.mark.parametrize(("late", "seed"), [(0, None), (1, None), *((None, n) for n in range(8))])
def test_a_race_is_reported_in_place_of_the_require_that_it_fails(report, line, late, seed):
    def main(world):
        words = world.zeros(2, "int64")
        write_words.prepare(words, "flagged")
        insist.prepare(words)
        world.barrier()
        time.sleep(0.05 * (world.rank == late))
        insist[1](words) if world.rank else write_words[1](words, "flagged")
        world.synchronize()

    text = report(main, 2, seed=seed)
    assert text.startswith(f"rank 1 reads words[0:2] at {line(insist, 'sl.load')} while rank 0")
