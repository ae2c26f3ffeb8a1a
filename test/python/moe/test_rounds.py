"""Rounds that follow each other with no barrier, and rounds with nothing in them."""

import time

import numpy as np
import pytest

import symtile as st


def batch(values, ids, weights=None, hidden=8):
    ids = np.array(ids, np.int32).reshape(len(values), -1 if len(values) else 2)
    weights = np.ones(ids.shape) if weights is None else np.array(weights).reshape(ids.shape)
    x = np.repeat(np.array(values, np.float32)[:, None], hidden, 1)
    return [st.to_device(each) for each in (x, ids, weights.astype(np.float32))]


def answer(ex, rank, got, factor):
    """Each expert e of this rank adds weight * factor(e) * token. Also returns its loads."""
    count = got.count.numpy().item()
    tokens, ids, weights = (each.numpy()[:count] for each in (got.tokens, got.ids, got.weights))
    mine = (ids >= 0) & (ids // ex.experts_per_rank == rank)
    scale = np.where(mine, weights * factor(ids), 0).sum(1, keepdims=True, dtype=np.float32)
    return ex.combine(st.to_device(tokens * scale), got).numpy(), ids[mine].tolist()


@pytest.mark.parametrize("slow", ["before-combine", "after-combine"])
def test_a_rank_that_runs_ahead_disturbs_nothing(target, proxy, timeout, slow):
    rounds = 200 if target == "cpu" and not proxy else 12

    def main(world):
        ex = st.moe.Exchange(world, 8, 2, 1, 1, "float32")
        inputs = [batch([10 * i + world.rank], [1 - world.rank]) for i in range(rounds)]
        outs = []
        for each in inputs:
            got = ex.dispatch(*each)
            if world.rank == 1 and slow == "before-combine":
                time.sleep(0.005)
            outs.append(ex.combine(got.tokens, got))
            if world.rank == 1 and slow == "after-combine":
                time.sleep(0.005)
        return np.array([out.numpy() for out in outs])

    for rank, outs in enumerate(st.spawn(main, 2, proxy=proxy, timeout=timeout)):
        assert outs.tolist() == [[[10.0 * i + rank] * 8] for i in range(rounds)]


def test_a_held_rank_still_reads_what_it_was_sent(target, proxy, timeout):
    def main(world):
        ex = st.moe.Exchange(world, 8, 4, 1, 1, "float32")
        got = ex.dispatch(*batch([1.0 + world.rank], [(3, 0)[world.rank]]))
        time.sleep(0.2 * world.rank)
        out, loads = answer(ex, world.rank, got, lambda _: 10)
        return out.tolist(), loads

    results = st.spawn(main, 2, proxy=proxy, timeout=timeout)
    assert results == [([[10.0] * 8], [0]), ([[20.0] * 8], [3])]


def test_buffers_may_be_overwritten_once_combine_has_run(target, timeout):
    """Rank 1 has nothing to fetch, so only the closing handshake holds it back."""
    tokens, hidden = 64, 1024

    def main(world):
        ex = st.moe.Exchange(world, hidden, 2, 2, tokens, "float32")
        count = 0 if world.rank else tokens
        totals = []
        for _ in range(5):
            got = ex.dispatch(*batch([1.0] * count, [[1, 1]] * count, hidden=hidden))
            out = ex.combine(got.tokens, got)
            got.tokens.copy_from(np.zeros(got.tokens.shape, np.float32))
            totals.append(out.numpy().sum())
        return totals

    assert st.spawn(main, 2, timeout=timeout)[0] == [tokens * hidden] * 5


def test_two_batches_in_flight_need_two_exchanges(target, timeout):
    def main(world):
        first, second = (st.moe.Exchange(world, 8, 2, 1, 1, "float32") for _ in range(2))
        a = first.dispatch(*batch([1.0], [1 - world.rank]))
        with pytest.raises(st.UsageError, match="has not been combined"):
            first.dispatch(*batch([2.0], [1 - world.rank]))
        b = second.dispatch(*batch([2.0], [1 - world.rank]))
        with pytest.raises(st.UsageError, match="this Exchange's last dispatch"):
            first.combine(b.tokens, b)
        outs = first.combine(a.tokens, a), second.combine(b.tokens, b)
        with pytest.raises(st.UsageError, match="takes it once"):
            first.combine(a.tokens, a)
        return [out.numpy().tolist() for out in outs]

    assert st.spawn(main, 2, timeout=timeout) == [[[[1.0] * 8], [[2.0] * 8]]] * 2


def test_a_rank_with_nothing_to_send_still_receives(target, proxy, timeout):
    def main(world):
        ex = st.moe.Exchange(world, 8, 2, 2, 2, "float32")
        got = ex.dispatch(*(batch([1.0, 2.0], [[0, -1]] * 2) if world.rank else batch([], [])))
        return answer(ex, world.rank, got, lambda _: 2)

    (empty, loads), (doubled, _) = st.spawn(main, 2, proxy=proxy, timeout=timeout)
    assert (empty.shape, loads) == ((0, 8), [0, 0])
    assert doubled.tolist() == [[2.0] * 8, [4.0] * 8]


def test_empty_tensors_at_address_zero(timeout):
    import torch

    def main(world):
        ex = st.moe.Exchange(world, 8, 2, 2, 1, "float32")
        nothing = torch.empty(0, 8), torch.empty(0, 2, dtype=torch.int64), torch.empty(0, 2)
        assert [each.data_ptr() for each in nothing] == [0, 0, 0]
        got = ex.dispatch(*nothing)
        assert got.count.numpy().tolist() == [0]
        out = ex.combine(nothing[0], got).numpy()
        assert (out.shape, out.dtype) == ((0, 8), np.float32)
        got = ex.dispatch(*batch([3.0], [0, 1], [0.5, 0.5]))
        return answer(ex, world.rank, got, lambda _: 1)[0].tolist()

    assert st.spawn(main, 2, "cpu", timeout=timeout) == [[[3.0] * 8]] * 2


def test_minus_one_is_no_expert(target, timeout):
    def main(world):
        ex = st.moe.Exchange(world, 8, 4, 2, 2, "float32")
        sent = batch([], []) if world.rank else batch([1.0] * 2, [0, -1, -1, 2], [0.5] * 4)
        return answer(ex, world.rank, ex.dispatch(*sent), lambda e: e + 1)

    (out, first), (_, second) = st.spawn(main, 2, timeout=timeout)
    assert (out.tolist(), first, second) == ([[0.5] * 8, [1.5] * 8], [0], [2])


def test_a_repeated_expert_counts_twice_and_travels_once(target, timeout):
    def main(world):
        before = world.full(256, 0xEE, "uint8")
        ex = st.moe.Exchange(world, 8, 4, 2, 2, "float32")
        after = world.full(256, 0xEE, "uint8")
        got = ex.dispatch(*batch([4.0] * 2, [0] * 4, [0.25, 0.5] * 2))
        count = got.count.numpy().item()
        out, _ = answer(ex, world.rank, got, lambda _: 2)
        return count, out.tolist(), {*before.numpy().tolist(), *after.numpy().tolist()}

    results = st.spawn(main, 2, timeout=timeout)
    assert results == [(count, [[6.0] * 8] * 2, {0xEE}) for count in (4, 0)]


def test_rounds_go_on_past_two_to_the_32(target, timeout):
    from symtile.moe.kernels import ROUND

    def main(world):
        ex = st.moe.Exchange(world, 8, 2, 1, 1, "float32")
        epoch = 2**32 - 3
        for words, finished, epochs in (ex._dispatch_control, ex._combine_control):
            words.copy_from(np.full(words.shape, epoch << 32, np.uint64))
            finished.copy_from(np.full(2, epoch * ROUND, np.uint64))
            epochs.copy_from(np.array([epoch], np.uint64))
        world.barrier()
        outs = []
        for i in range(6):
            time.sleep(0.005 * world.rank)
            got = ex.dispatch(*batch([i], [1 - world.rank]))
            outs.append(ex.combine(got.tokens, got).numpy()[0, 0])
        return outs

    assert st.spawn(main, 2, timeout=timeout) == [list(range(6))] * 2
